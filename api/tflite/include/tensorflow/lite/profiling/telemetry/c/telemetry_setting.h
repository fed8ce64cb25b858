/* What a telemetry profiler is told when an interpreter is made. */
#ifndef HEDDLE_TENSORFLOW_LITE_PROFILING_TELEMETRY_C_TELEMETRY_SETTING_H_
#define HEDDLE_TENSORFLOW_LITE_PROFILING_TELEMETRY_C_TELEMETRY_SETTING_H_

#include "tensorflow/lite/c/common.h"

typedef struct TfLiteTelemetrySettings {
  uint32_t source;  /* 1: the interpreter. */
  const void* data; /* Null in Heddle. */
} TfLiteTelemetrySettings;

#endif
