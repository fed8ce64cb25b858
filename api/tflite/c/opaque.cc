// The C API's opaque accessors. Each opaque type is the plain structure under another name.
#include <algorithm>

#include "api/tflite/c/handles.h"
#include "api/tflite/delegate_host.h"
#include "core/types/string_tensor.h"
#include "tensorflow/lite/c/c_api_opaque.h"

using heddle::Status;
using heddle::tflite::OperatorContext;
using heddle::tflite::refuseDelegateCall;
using heddle::tflite::Reporter;

struct TfLiteOpaqueTensorBuilder {
  TfLiteTensor tensor;
};

namespace {

using Tensor = TfLiteOpaqueTensor;
using Node = TfLiteOpaqueNode;
using Context = TfLiteOpaqueContext;
using Builder = TfLiteOpaqueTensorBuilder;

TfLiteTensor* plain(const Tensor* tensor) {
  return reinterpret_cast<TfLiteTensor*>(const_cast<Tensor*>(tensor));
}
TfLiteNode* plain(const Node* node) {
  return reinterpret_cast<TfLiteNode*>(const_cast<Node*>(node));
}
TfLiteContext* plain(const Context* context) {
  return reinterpret_cast<TfLiteContext*>(const_cast<Context*>(context));
}
OperatorContext& owner(const Context* context) { return OperatorContext::of(plain(context)); }

int indexAt(const TfLiteIntArray* indices, int position) {
  return position >= 0 && position < indices->size ? indices->data[position] : -1;
}

TfLiteStatus list(std::span<const int> indices, const int** tensors, int* count) {
  *tensors = indices.data();
  *count = indices.size();
  return kTfLiteOk;
}

TfLiteStatus list(const TfLiteIntArray* indices, const int** tensors, int* count) {
  return list(std::span(indices->data, indices->size), tensors, count);
}

/// Word `index` of a string tensor's header, or -1 if the tensor is too short for it.
int32_t headerWord(const Tensor* tensor, size_t index) {
  const TfLiteTensor& strings = *plain(tensor);
  return index < heddle::tflite::dataOf(strings).size() / sizeof(int32_t) ? strings.data.i32[index]
                                                                          : -1;
}

void setAllocation(Tensor* tensor, TfLiteAllocationType allocation) {
  if (plain(tensor)->allocation_type == allocation) return;
  TfLiteTensorDataFree(plain(tensor));
  plain(tensor)->allocation_type = allocation;
}

}  // namespace

TfLiteType TfLiteOpaqueTensorType(const Tensor* tensor) { return plain(tensor)->type; }
const char* TfLiteOpaqueTensorName(const Tensor* tensor) { return plain(tensor)->name; }
int32_t TfLiteOpaqueTensorNumDims(const Tensor* tensor) {
  return TfLiteTensorNumDims(plain(tensor));
}
int32_t TfLiteOpaqueTensorDim(const Tensor* tensor, int32_t axis) {
  return TfLiteTensorDim(plain(tensor), axis);
}
int TfLiteOpaqueTensorIsVariable(const Tensor* tensor) { return plain(tensor)->is_variable; }
size_t TfLiteOpaqueTensorByteSize(const Tensor* tensor) { return plain(tensor)->bytes; }
void* TfLiteOpaqueTensorData(const Tensor* tensor) {
  return tensor ? plain(tensor)->data.data : nullptr;
}

TfLiteStatus TfLiteOpaqueTensorGetNumDimsSignature(const Tensor* tensor, int32_t* rank) {
  const TfLiteIntArray* signature = TfLiteTensorGetDimsSignature(plain(tensor));
  *rank = signature ? signature->size : -1;
  return kTfLiteOk;
}

TfLiteStatus TfLiteOpaqueTensorGetDimSignature(const Tensor* tensor, int32_t axis, int32_t* size) {
  const TfLiteIntArray* signature = TfLiteTensorGetDimsSignature(plain(tensor));
  if (!signature || axis < 0 || axis >= signature->size) return kTfLiteError;
  *size = signature->data[axis];
  return kTfLiteOk;
}

TfLiteQuantization TfLiteOpaqueTensorGetQuantization(const Tensor* tensor) {
  return plain(tensor)->quantization;
}
TfLiteQuantizationParams TfLiteOpaqueTensorGetQuantizationParams(const Tensor* tensor) {
  return plain(tensor)->params;
}
TfLiteStatus TfLiteOpaqueTensorCopyFromBuffer(Tensor* tensor, const void* data, size_t size) {
  return TfLiteTensorCopyFromBuffer(plain(tensor), data, size);
}
TfLiteStatus TfLiteOpaqueTensorCopyToBuffer(const Tensor* tensor, void* data, size_t size) {
  return TfLiteTensorCopyToBuffer(plain(tensor), data, size);
}

TfLiteAllocationType TfLiteOpaqueTensorGetAllocationType(const Tensor* tensor) {
  return plain(tensor)->allocation_type;
}
TfLiteAllocationStrategy TfLiteOpaqueTensorGetAllocationStrategy(const Tensor* tensor) {
  return TfLiteTensorGetAllocationStrategy(plain(tensor));
}
TfLiteRunStability TfLiteOpaqueTensorGetBufferAddressStability(const Tensor* tensor) {
  return TfLiteTensorGetBufferAddressStability(plain(tensor));
}
TfLiteRunStability TfLiteOpaqueTensorGetDataStability(const Tensor* tensor) {
  return TfLiteTensorGetDataStability(plain(tensor));
}
TfLiteRunStep TfLiteOpaqueTensorGetDataKnownStep(const Tensor* tensor) {
  return TfLiteTensorGetDataKnownStep(plain(tensor));
}
TfLiteRunStep TfLiteOpaqueTensorGetShapeKnownStep(const Tensor* tensor) {
  return TfLiteTensorGetShapeKnownStep(plain(tensor));
}
void TfLiteOpaqueTensorSetAllocationTypeToDynamic(Tensor* tensor) {
  setAllocation(tensor, kTfLiteDynamic);
}
void TfLiteOpaqueTensorSetNonCpuAllocation(Tensor* tensor) { setAllocation(tensor, kTfLiteNonCpu); }

int TfLiteOpaqueTensorGetStringCount(const Tensor* tensor) {
  return std::max(headerWord(tensor, 0), 0);
}

TfLiteStatus TfLiteOpaqueTensorGetString(const Tensor* tensor, int index, const char** text,
                                         int* length) {
  if (index < 0 || index >= TfLiteOpaqueTensorGetStringCount(tensor)) return kTfLiteError;
  const int32_t begin = headerWord(tensor, size_t{1} + index);
  const int32_t end = headerWord(tensor, size_t{2} + index);
  if (begin < 0 || end < begin || static_cast<size_t>(end) > plain(tensor)->bytes)
    return kTfLiteError;
  *text = plain(tensor)->data.raw + begin;
  *length = end - begin;
  return kTfLiteOk;
}

TfLiteStatus TfLiteOpaqueTensorWriteStrings(Tensor* tensor, const char* const* texts, int count,
                                            const int* lengths) {
  return Reporter().run([&]() -> Status {
    std::vector<std::string_view> strings;
    for (int i = 0; i < count; ++i) {
      if (lengths[i] < 0) return heddle::invalidArgument("string {} has a negative length", i);
      strings.emplace_back(texts[i], lengths[i]);
    }
    HEDDLE_TRY(heddle::tflite::setStrings(*plain(tensor), strings));
    return heddle::tflite::setDims(*plain(tensor), heddle::Shape{std::ssize(strings)});
  });
}

TfLiteStatus TfLiteOpaqueTensorWriteString(Tensor* tensor, const char* text, int length) {
  return TfLiteOpaqueTensorWriteStrings(tensor, &text, 1, &length);
}

Builder* TfLiteOpaqueTensorBuilderCreate() {
  return new (std::nothrow) Builder{{.buffer_handle = kTfLiteNullBufferHandle}};
}
void TfLiteOpaqueTensorBuilderDelete(Builder* builder) { delete builder; }

Builder* TfLiteOpaqueTensorBuilderSetType(Builder* builder, TfLiteType type) {
  builder->tensor.type = type;
  return builder;
}

Builder* TfLiteOpaqueTensorBuilderSetData(Builder* builder, void* data) {
  builder->tensor.data.data = data;
  return builder;
}

Builder* TfLiteOpaqueTensorBuilderSetAllocationType(Builder* builder, TfLiteAllocationType type) {
  builder->tensor.allocation_type = type;
  return builder;
}

Builder* TfLiteOpaqueTensorBuilderSetQuantizationParams(Builder* builder,
                                                        TfLiteQuantizationParams params) {
  builder->tensor.params = params;
  return builder;
}

Builder* TfLiteOpaqueTensorBuilderSetQuantization(Builder* builder,
                                                  TfLiteQuantization quantization) {
  builder->tensor.quantization = quantization;
  return builder;
}

int TfLiteOpaqueNodeNumberOfInputs(const Node* node) { return plain(node)->inputs->size; }
int TfLiteOpaqueNodeNumberOfOutputs(const Node* node) { return plain(node)->outputs->size; }
int TfLiteOpaqueNodeGetInputTensorIndex(const Node* node, int input) {
  return indexAt(plain(node)->inputs, input);
}
int TfLiteOpaqueNodeGetOutputTensorIndex(const Node* node, int output) {
  return indexAt(plain(node)->outputs, output);
}
const Tensor* TfLiteOpaqueNodeGetInput(const Context* context, const Node* node, int input) {
  return TfLiteOpaqueContextGetOpaqueTensor(context, indexAt(plain(node)->inputs, input));
}
Tensor* TfLiteOpaqueNodeGetOutput(Context* context, const Node* node, int output) {
  return TfLiteOpaqueContextGetOpaqueTensor(context, indexAt(plain(node)->outputs, output));
}
TfLiteStatus TfLiteOpaqueNodeInputs(const Node* node, const int** tensors, int* count) {
  return list(plain(node)->inputs, tensors, count);
}
TfLiteStatus TfLiteOpaqueNodeOutputs(const Node* node, const int** tensors, int* count) {
  return list(plain(node)->outputs, tensors, count);
}
TfLiteStatus TfLiteOpaqueNodeTemporaries(const Node* node, const int** tensors, int* count) {
  return list(plain(node)->temporaries, tensors, count);
}
void* TfLiteOpaqueNodeGetUserData(const Node* node) { return plain(node)->user_data; }
void* TfLiteOpaqueNodeGetBuiltinData(const Node* node) { return plain(node)->builtin_data; }

TfLiteStatus TfLiteOpaqueNodeSetTemporaries(Node* node, const int* tensors, int count) {
  TfLiteIntArray* temporaries = TfLiteIntArrayCreate(count);
  if (!temporaries) return kTfLiteError;
  std::copy_n(tensors, count, temporaries->data);
  TfLiteIntArrayFree(std::exchange(plain(node)->temporaries, temporaries));
  return kTfLiteOk;
}

TfLiteStatus TfLiteOpaqueNodeGetCustomInitialData(const Node* node, const void** options,
                                                  int* size) {
  *options = plain(node)->custom_initial_data;
  *size = plain(node)->custom_initial_data_size;
  return kTfLiteOk;
}

const char* TfLiteOpaqueContextGetName(const Context* context) {
  return owner(context).subgraph().name.c_str();
}
size_t TfLiteOpaqueContextGetNumNodes(const Context* context) {
  const OperatorContext& self = owner(context);
  return self.host ? self.host->nodeCount(self.index()) : self.subgraph().operators.size();
}
size_t TfLiteOpaqueContextGetNumTensors(const Context* context) {
  return plain(context)->tensors_size;
}
Tensor* TfLiteOpaqueContextGetOpaqueTensor(const Context* context, int index) {
  return reinterpret_cast<Tensor*>(owner(context).tensors().find(index));
}
TfLiteStatus TfLiteOpaqueContextGetInputs(const Context* context, const int** tensors, int* count) {
  return list(owner(context).inputs(), tensors, count);
}
TfLiteStatus TfLiteOpaqueContextGetOutputs(const Context* context, const int** tensors,
                                           int* count) {
  return list(owner(context).outputs(), tensors, count);
}
TfLiteStatus TfLiteOpaqueContextGetVariables(const Context* context, const int** tensors,
                                             int* count) {
  return list(owner(context).variables(), tensors, count);
}
TfLiteStatus TfLiteOpaqueContextResizeTensor(Context* context, Tensor* tensor,
                                             TfLiteIntArray* taken_dims) {
  return plain(context)->ResizeTensor(plain(context), plain(tensor), taken_dims);
}

TfLiteStatus TfLiteOpaqueContextAddTensor(Context* context, Builder* builder, int* index) {
  const TfLiteAllocationType allocation = builder->tensor.allocation_type;
  TF_LITE_OPAQUE_ENSURE(context, allocation == kTfLiteDynamic || allocation == kTfLiteArenaRw ||
                                     allocation == kTfLiteArenaRwPersistent);
  TF_LITE_OPAQUE_ENSURE(context, allocation == kTfLiteDynamic || !builder->tensor.data.data);
  int added = 0;
  TF_LITE_ENSURE_STATUS(plain(context)->AddTensors(plain(context), 1, &added));
  owner(context).tensors()[added] = builder->tensor;
  if (index) *index = added;
  return kTfLiteOk;
}

TfLiteStatus TfLiteOpaqueContextGetSizeOfType(Context* context, TfLiteType type, size_t* bytes) {
  const heddle::Result<heddle::ElementType> element = heddle::tflite::elementTypeOf(type);
  if (!element.ok() || type == kTfLiteString) return kTfLiteError;
  *bytes = (bitsOf(*element) + 7) / 8;
  return kTfLiteOk;
}

TfLiteStatus TfLiteOpaqueContextGetMetadata(Context* context, const char* name, const char** data,
                                            size_t* bytes) {
  return plain(context)->GetModelMetadata(plain(context), name, data, bytes);
}

TfLiteStatus TfLiteOpaqueContextGetExternalContext(Context* context, void** external,
                                                   TfLiteExternalContextType type) {
  *external = plain(context)->GetExternalContext(plain(context), type);
  return kTfLiteOk;
}

void TfLiteOpaqueContextReportError(Context* context, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  owner(context).report(format, arguments);
  va_end(arguments);
}

void TfLiteOpaqueContextReportErrorVa(Context* context, const char* format, va_list args) {
  owner(context).report(format, args);
}

TfLiteStatus TfLiteOpaqueContextGetExecutionPlan(Context* context, TfLiteIntArray** plan) {
  return plain(context)->GetExecutionPlan(plain(context), plan);
}

TfLiteStatus TfLiteOpaqueContextGetNodeAndRegistration(Context* context, int index, Node** node,
                                                       TfLiteOperator** op) {
  TfLiteNode* found = nullptr;
  TfLiteRegistration* registration = nullptr;
  TF_LITE_ENSURE_STATUS(
      plain(context)->GetNodeAndRegistration(plain(context), index, &found, &registration));
  *node = reinterpret_cast<Node*>(found);
  *op = registration->registration_external;
  return kTfLiteOk;
}

TfLiteStatus TfLiteOpaqueContextReplaceNodeSubsetsWithDelegateKernels(
    Context* context, TfLiteOperator* op, const TfLiteIntArray* nodes,
    TfLiteOpaqueDelegate* delegate) {
  return plain(context)->ReplaceNodeSubsetsWithDelegateKernels(
      plain(context), heddle::tflite::OperatorRegistry::registrationOf(op), nodes, delegate);
}

TfLiteStatus TfLiteOpaqueContextAcquireSubgraphContext(Context* context, int subgraph,
                                                       Context** acquired) {
  TfLiteContext* found = nullptr;
  TF_LITE_ENSURE_STATUS(plain(context)->AcquireSubgraphContext(plain(context), subgraph, &found));
  *acquired = reinterpret_cast<Context*>(found);
  return kTfLiteOk;
}

TfLiteStatus TfLiteOpaqueContextReleaseSubgraphContext(Context* context, int subgraph) {
  return plain(context)->ReleaseSubgraphContext(plain(context), subgraph);
}

TfLiteStatus TfLiteOpaqueContextMarkSubgraphAsDelegationSkippable(Context* context, int subgraph) {
  heddle::tflite::DelegateHost* host = owner(context).host;
  return host ? host->skip(subgraph) : refuseDelegateCall(plain(context));
}

TfLiteStatus TfLiteOpaqueContextGetNodeInitDataMmapInfo(const Context* context, const Node*, int*,
                                                        int64_t*, int64_t*) {
  return owner(context).report(heddle::unsupported("a delegate is not given the model's file"));
}
