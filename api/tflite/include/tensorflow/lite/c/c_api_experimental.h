/* The rest of the TFLite C API: variables, registrations, custom allocations and telemetry. */
#ifndef HEDDLE_TENSORFLOW_LITE_C_C_API_EXPERIMENTAL_H_
#define HEDDLE_TENSORFLOW_LITE_C_C_API_EXPERIMENTAL_H_

#include "tensorflow/lite/builtin_ops.h"
#include "tensorflow/lite/c/c_api.h"
#include "tensorflow/lite/c/common.h"

/* Resets variable tensors, and leaves resource variables alone. See HeddleInterpreterReset. */
TFL_CAPI_EXPORT TfLiteStatus TfLiteInterpreterResetVariableTensors(TfLiteInterpreter*);
TFL_CAPI_EXPORT int32_t TfLiteInterpreterGetVariableTensorCount(const TfLiteInterpreter*);
TFL_CAPI_EXPORT TfLiteTensor* TfLiteInterpreterGetVariableTensor(const TfLiteInterpreter*,
                                                                 int32_t variable);

TFL_CAPI_EXPORT int32_t TfLiteInterpreterGetInputTensorIndex(const TfLiteInterpreter*,
                                                             int32_t input);
TFL_CAPI_EXPORT int32_t TfLiteInterpreterGetOutputTensorIndex(const TfLiteInterpreter*,
                                                              int32_t output);

/* Puts a tensor in the caller's memory, from the next AllocateTensors on. */
TFL_CAPI_EXPORT TfLiteStatus TfLiteInterpreterSetCustomAllocationForTensor(
    TfLiteInterpreter*, int tensor, const TfLiteCustomAllocation* allocation, int64_t flags);

TFL_CAPI_EXPORT TfLiteStatus TfLiteSignatureRunnerCancel(TfLiteSignatureRunner*);

struct TfLiteTelemetryProfilerStruct;
TFL_CAPI_EXPORT void TfLiteInterpreterOptionsSetTelemetryProfiler(
    TfLiteInterpreterOptions*, struct TfLiteTelemetryProfilerStruct* profiler);

/* Operators */

TFL_CAPI_EXPORT void TfLiteInterpreterOptionsAddCustomOp(TfLiteInterpreterOptions*,
                                                         const char* name,
                                                         const TfLiteRegistration* registration,
                                                         int32_t min_version, int32_t max_version);
TFL_CAPI_EXPORT void TfLiteInterpreterOptionsAddBuiltinOp(TfLiteInterpreterOptions*,
                                                          TfLiteBuiltinOperator op,
                                                          const TfLiteRegistration* registration,
                                                          int32_t min_version, int32_t max_version);
TFL_CAPI_EXPORT TfLiteInterpreter* TfLiteInterpreterCreateWithSelectedOps(
    const TfLiteModel*, const TfLiteInterpreterOptions*);

/* A resolver replaces the one set before, and the operators that were added one by one. A built-in
 * for which it gives null is Heddle's own. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define HEDDLE_TFLITE_FINDERS(Result, Code, suffix)                             \
  const Result* (*find_builtin##suffix)(void* user_data, Code op, int version), \
      const Result* (*find_custom##suffix)(void* user_data, const char* name, int version)
/* NOLINTEND(bugprone-macro-parentheses) */

TFL_CAPI_EXPORT void TfLiteInterpreterOptionsSetOpResolver(
    TfLiteInterpreterOptions*,
    HEDDLE_TFLITE_FINDERS(TfLiteRegistration, TfLiteBuiltinOperator, _op), void* user_data);
TFL_CAPI_EXPORT void TfLiteInterpreterOptionsSetOpResolverV1(
    TfLiteInterpreterOptions*,
    HEDDLE_TFLITE_FINDERS(TfLiteRegistration_V1, TfLiteBuiltinOperator, _op), void* user_data);
TFL_CAPI_EXPORT void TfLiteInterpreterOptionsSetOpResolverV2(
    TfLiteInterpreterOptions*,
    HEDDLE_TFLITE_FINDERS(TfLiteRegistration_V2, TfLiteBuiltinOperator, _op), void* user_data);
TFL_CAPI_EXPORT void TfLiteInterpreterOptionsSetOpResolverV3(
    TfLiteInterpreterOptions*,
    HEDDLE_TFLITE_FINDERS(TfLiteRegistration_V3, TfLiteBuiltinOperator, _op), void* user_data);
TFL_CAPI_EXPORT void TfLiteInterpreterOptionsSetOpResolverExternal(
    TfLiteInterpreterOptions*, HEDDLE_TFLITE_FINDERS(TfLiteOperator, int, _op), void* user_data);
TFL_CAPI_EXPORT void TfLiteInterpreterOptionsSetOpResolverExternalWithFallback(
    TfLiteInterpreterOptions*, HEDDLE_TFLITE_FINDERS(TfLiteOperator, int, _op),
    HEDDLE_TFLITE_FINDERS(TfLiteRegistration, TfLiteBuiltinOperator, _fallback), void* user_data);

/* Delegates and their buffers. Asking for NNAPI has no effect. */

TFL_CAPI_EXPORT void TfLiteInterpreterOptionsSetUseNNAPI(TfLiteInterpreterOptions*, bool enable);
TFL_CAPI_EXPORT void TfLiteInterpreterOptionsSetEnableDelegateFallback(TfLiteInterpreterOptions*,
                                                                       bool enable);
TFL_CAPI_EXPORT TfLiteStatus TfLiteInterpreterModifyGraphWithDelegate(const TfLiteInterpreter*,
                                                                      TfLiteDelegate* delegate);
TFL_CAPI_EXPORT TfLiteStatus TfLiteInterpreterSetBufferHandle(TfLiteInterpreter*, TfLiteTensor*,
                                                              TfLiteBufferHandle handle,
                                                              TfLiteOpaqueDelegate* delegate);
TFL_CAPI_EXPORT TfLiteStatus TfLiteInterpreterGetBufferHandle(TfLiteInterpreter*, int tensor,
                                                              TfLiteBufferHandle* handle,
                                                              TfLiteOpaqueDelegate** delegate);
TFL_CAPI_EXPORT void TfLiteSetAllowBufferHandleOutput(const TfLiteInterpreter*, bool allow);
TFL_CAPI_EXPORT TfLiteStatus TfLiteInterpreterEnsureTensorDataIsReadable(TfLiteInterpreter*,
                                                                         int tensor);

#endif
