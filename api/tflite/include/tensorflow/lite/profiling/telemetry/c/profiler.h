/* Callbacks for TfLiteInterpreterOptionsSetTelemetryProfiler. */
#ifndef HEDDLE_TENSORFLOW_LITE_PROFILING_TELEMETRY_C_PROFILER_H_
#define HEDDLE_TENSORFLOW_LITE_PROFILING_TELEMETRY_C_PROFILER_H_

#include "tensorflow/lite/profiling/telemetry/c/telemetry_setting.h"

typedef struct TfLiteTelemetryProfilerStruct TfLiteTelemetryProfilerStruct;

/* A status holds its source in the upper half (1: the interpreter), and a TfLiteStatus below.
 * Heddle reports "Invoke" and "ModifyGraphWithDelegate" events and the interpreter's settings.
 * Each kernel, which may stand for several operators, is one ReportOpInvokeEvent. */
struct TfLiteTelemetryProfilerStruct {
  void* data;
  void (*ReportTelemetryEvent)(TfLiteTelemetryProfilerStruct*, const char* name, uint64_t status);
  void (*ReportTelemetryOpEvent)(TfLiteTelemetryProfilerStruct*, const char* name, int64_t op,
                                 int64_t subgraph, uint64_t status);
  void (*ReportSettings)(TfLiteTelemetryProfilerStruct*, const char* name,
                         const TfLiteTelemetrySettings* settings);
  uint32_t (*ReportBeginOpInvokeEvent)(TfLiteTelemetryProfilerStruct*, const char* name, int64_t op,
                                       int64_t subgraph);
  void (*ReportEndOpInvokeEvent)(TfLiteTelemetryProfilerStruct*, uint32_t handle);
  void (*ReportOpInvokeEvent)(TfLiteTelemetryProfilerStruct*, const char* name,
                              uint64_t microseconds, int64_t op, int64_t subgraph);
};

#endif
