/* What Heddle adds to the TFLite C API. A program that must also run on LiteRT can look these
 * functions up with dlsym. */
#ifndef HEDDLE_TFLITE_H_
#define HEDDLE_TFLITE_H_

#include "tensorflow/lite/c/c_api_experimental.h"

TFL_CAPI_EXPORT const char* HeddleVersion(void);

/* Sets one of Heddle's options, named as on the command line without the dashes ("exact",
 * "cache-dir"), for the interpreters made from `options`. It overrides the HEDDLE_* variable. */
TFL_CAPI_EXPORT TfLiteStatus HeddleInterpreterOptionsSet(TfLiteInterpreterOptions* options,
                                                         const char* name, const char* value);

/* Gives the interpreter the state of a new one: variable tensors, resource variables, hash tables
 * and custom operators start again, and one-time initializers run again. Shapes stay. */
TFL_CAPI_EXPORT TfLiteStatus HeddleInterpreterReset(TfLiteInterpreter* interpreter);

/* The library is also an external delegate for LiteRT. The keys are Heddle's options. */
TFL_CAPI_EXPORT TfLiteDelegate* tflite_plugin_create_delegate(const char* const* keys,
                                                              const char* const* values,
                                                              size_t count,
                                                              void (*report_error)(const char*));
TFL_CAPI_EXPORT void tflite_plugin_destroy_delegate(TfLiteDelegate* delegate);

/* The rest is what the C++ classes are written with. */

typedef struct HeddleGraph {
  const TfLiteTensor* tensors;
  size_t tensor_count;
  const TfLiteNode* nodes;
  const TfLiteRegistration* registrations; /* One for each node. */
  size_t node_count;
  const int* inputs;
  size_t input_count;
  const int* outputs;
  size_t output_count;
  const char* name; /* Or null. */
} HeddleGraph;

/* Copies the graph and its constants. Errors go to the reporter of `options`, which may be null. */
TFL_CAPI_EXPORT TfLiteModel* HeddleModelCreateFromGraph(const HeddleGraph* graph,
                                                        const TfLiteInterpreterOptions* options);
TFL_CAPI_EXPORT const void* HeddleModelGetData(const TfLiteModel*, size_t* size);
typedef void (*HeddleMetadataVisitor)(void* user_data, const char* name, const char* data,
                                      size_t size);
TFL_CAPI_EXPORT TfLiteStatus HeddleModelVisitMetadata(const TfLiteModel*,
                                                      HeddleMetadataVisitor visit, void* user_data);

TFL_CAPI_EXPORT void HeddleInterpreterOptionsPreserveAllTensors(TfLiteInterpreterOptions*,
                                                                bool preserve);
TFL_CAPI_EXPORT TfLiteStatus HeddleInterpreterSetNumThreads(TfLiteInterpreter*, int threads);
TFL_CAPI_EXPORT TfLiteStatus HeddleInterpreterResizeTensor(TfLiteInterpreter*, int tensor,
                                                           const int* dims, size_t rank,
                                                           bool strict);
TFL_CAPI_EXPORT size_t HeddleInterpreterGetSubgraphCount(const TfLiteInterpreter*);
/* Says whether there is such a node. */
TFL_CAPI_EXPORT bool HeddleInterpreterGetNode(const TfLiteInterpreter*, int subgraph, int index,
                                              const TfLiteNode**, const TfLiteRegistration**);

/* Hears of each kernel that has run, with the first node that it was made from, or -1. It takes the
 * place of a telemetry profiler's ReportOpInvokeEvent. */
typedef void (*HeddleKernelListener)(void* user_data, const char* name, uint64_t microseconds,
                                     int subgraph, int node);
TFL_CAPI_EXPORT TfLiteStatus HeddleInterpreterSetKernelListener(TfLiteInterpreter*,
                                                                HeddleKernelListener listener,
                                                                void* user_data);

/* `tensor` is one of the runner's, or null, which gives -1. */
TFL_CAPI_EXPORT int HeddleSignatureRunnerGetTensorIndex(const TfLiteSignatureRunner*,
                                                        const TfLiteTensor* tensor);
/* Any dimension may change. */
TFL_CAPI_EXPORT TfLiteStatus HeddleSignatureRunnerResizeTensor(TfLiteSignatureRunner*, int tensor,
                                                               const int* dims, int rank);
TFL_CAPI_EXPORT TfLiteStatus HeddleSignatureRunnerSetCustomAllocation(
    TfLiteSignatureRunner*, int tensor, const TfLiteCustomAllocation* allocation, int64_t flags);

#endif
