#include "api/tflite/operator_context.h"

#include <cstdio>

namespace heddle::tflite {
namespace {

/// Operators keep pointers to tensors while they add a few temporaries, which LiteRT allows.
constexpr size_t kSpareTensors = 16;

void reportError(TfLiteContext* context, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  OperatorContext::of(context).report(format, arguments);
  va_end(arguments);
}

template <typename... Args>
TfLiteStatus forDelegates(TfLiteContext* context, Args...) {
  return refuseDelegateCall(context);
}

}  // namespace

TfLiteStatus refuseDelegateCall(const TfLiteContext* context) {
  return OperatorContext::of(context).report(unsupported("only a delegate may call this function"));
}

OperatorContext::OperatorContext(const loader::Model& model, int subgraph, int threads)
    : model_(model), subgraph_(subgraph), tensors_(model, subgraph) {
  for (const EntryPoint& entry : model.reflection().entries) {
    if (entry.subgraph != subgraph) continue;
    for (const TensorInfo& input : entry.inputs) inputs_.push_back(input.index);
    for (const TensorInfo& output : entry.outputs) outputs_.push_back(output.index);
  }
  for (const TensorInfo& tensor : model.subgraphs()[subgraph].tensors) {
    if (tensor.isVariable) variables_.push_back(tensor.index);
  }

  context_.impl_ = this;
  context_.recommended_num_threads = threads;
  context_.ReportError = reportError;
  context_.ResizeTensor = [](TfLiteContext* context, TfLiteTensor* tensor, TfLiteIntArray* dims) {
    return of(context).report(of(context).resize(*tensor, dims));
  };
  context_.AddTensors = [](TfLiteContext* context, int count, int* first) {
    TF_LITE_ENSURE(context, count >= 0);
    TensorTable& tensors = of(context).tensors_;
    const int index = tensors.add(count);
    if (first) *first = index;
    context->tensors = tensors.all().data();
    context->tensors_size = tensors.all().size();
    return kTfLiteOk;
  };
  context_.GetExternalContext = [](TfLiteContext* context, TfLiteExternalContextType type) {
    return type < kTfLiteMaxExternalContexts ? of(context).externalContexts_[type] : nullptr;
  };
  context_.SetExternalContext = [](TfLiteContext* context, TfLiteExternalContextType type,
                                   TfLiteExternalContext* external) {
    if (type < kTfLiteMaxExternalContexts) of(context).externalContexts_[type] = external;
  };
  context_.GetModelMetadata = [](const TfLiteContext* context, const char* name, const char** data,
                                 size_t* bytes) {
    const std::optional<Bytes> found = of(context).model_.metadata(name);
    *data = found ? textOf(*found).data() : nullptr;
    *bytes = found ? found->size() : 0;
    return found ? kTfLiteOk : kTfLiteError;
  };
  closeToDelegates();
}

void OperatorContext::closeToDelegates() {
  host = nullptr;
  context_.GetExecutionPlan = forDelegates;
  context_.GetNodeAndRegistration = forDelegates;
  context_.ReplaceNodeSubsetsWithDelegateKernels = forDelegates;
  context_.PreviewDelegatePartitioning = forDelegates;
  context_.AcquireSubgraphContext = forDelegates;
  context_.ReleaseSubgraphContext = forDelegates;
}

TfLiteContext* OperatorContext::enter() {
  reports_.clear();
  tensors_.reserveSpare(kSpareTensors);
  context_.tensors = tensors_.all().data();
  context_.tensors_size = tensors_.all().size();
  return &context_;
}

Status OperatorContext::failureIn(std::string_view step) {
  return invalidArgument("its {} failed{}", step, reports_);
}

std::string formatted(const char* format, va_list arguments) {
  char* text = nullptr;
  if (vasprintf(&text, format, arguments) < 0) return format;
  return std::unique_ptr<char, void (*)(void*)>(text, std::free).get();
}

void OperatorContext::report(const char* format, va_list arguments) {
  reports_.append(": ").append(formatted(format, arguments));
}

TfLiteStatus OperatorContext::report(const Status& status) {
  if (status.ok()) return kTfLiteOk;
  reports_.append(": ").append(status.message());
  return kTfLiteError;
}

Status OperatorContext::resize(TfLiteTensor& tensor, TfLiteIntArray* dims) {
  const Shape shape = shapeOf(dims);
  if (dims != tensor.dims) TfLiteIntArrayFree(dims);
  if (tensor.allocation_type == kTfLiteMmapRo)
    return invalidArgument("a constant cannot be resized");
  HEDDLE_TRY(setDims(tensor, shape));
  if (tensor.type == kTfLiteString) return {};
  HEDDLE_ASSIGN(const size_t bytes, denseBytes(tensor));
  if (TfLiteTensorGetAllocationStrategy(&tensor) == kTfLiteAllocationStrategyMalloc) {
    if (TfLiteTensorRealloc(bytes, &tensor) == kTfLiteOk) return {};
    return failure(StatusCode::kUnavailable, "no memory for {} bytes", bytes);
  }
  if (tensor.data.data && bytes != tensor.bytes) {
    return invalidArgument("a tensor that is resized in invoke must be made dynamic in prepare");
  }
  tensor.bytes = bytes;
  return {};
}

}  // namespace heddle::tflite
