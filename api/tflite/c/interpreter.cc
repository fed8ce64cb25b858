// The C API's interpreters.
#include "api/tflite/c/handles.h"
#include "heddle/tflite.h"

using heddle::Status;
using heddle::tflite::Interpreter;

namespace {

constexpr uintptr_t kCustomAllocationAlignment = 64;

/// -1 if there is no such position.
int indexAt(const std::vector<int>& indices, int32_t position) {
  return static_cast<size_t>(position) < indices.size() ? indices[position] : -1;
}

}  // namespace

TfLiteStatus TfLiteInterpreter::resize(Entry& entry, int tensor, const int* dims, int rank,
                                       bool strict) const {
  return reporter.run([&] {
    if (rank < 0 || (rank > 0 && !dims)) return heddle::invalidArgument("the shape is missing");
    return impl->resize(entry, tensor, heddle::Shape(dims, dims + rank), strict);
  });
}

TfLiteStatus TfLiteInterpreter::allocate(Entry& entry) const {
  Status status;
  const TfLiteStatus result = reporter.run([&] { return status = impl->allocate(entry); });
  if (status.ok()) return result;
  // Programs look for this status to learn that they have not registered an operator.
  for (const heddle::SubgraphInfo& subgraph : impl->model().subgraphs()) {
    for (const heddle::OperatorInfo& op : subgraph.operators) {
      if (op.code == kTfLiteBuiltinCustom && status.code() == heddle::StatusCode::kUnsupported &&
          status.message().find(op.name) != std::string_view::npos) {
        return kTfLiteUnresolvedOps;
      }
    }
  }
  return result;
}

TfLiteInterpreter* TfLiteInterpreterCreate(const TfLiteModel* model,
                                           const TfLiteInterpreterOptions* given) {
  const TfLiteInterpreterOptions defaults;
  const TfLiteInterpreterOptions& options = given ? *given : defaults;
  std::unique_ptr<TfLiteInterpreter> handle;
  const TfLiteStatus status = options.reporter.run([&]() -> Status {
    if (!model) return heddle::invalidArgument("the model is null");
    heddle::tflite::InterpreterConfig config{.threads = options.threads,
                                             .preserveAllTensors = options.preserveAllTensors,
                                             .operators = options.operators};
    HEDDLE_ASSIGN(config.options, heddle::loader::Options::resolve(options.settings));
    HEDDLE_ASSIGN(auto impl, Interpreter::create(model->model, std::move(config)));
    Interpreter::Entry* main = &impl->main();
    for (const int index : model->blankTensors) {
      for (TfLiteTensor* blank : {main->tensors->find(index), &impl->context(0)->tensors[index]}) {
        TfLiteTensorFree(blank);
        *blank = {.buffer_handle = kTfLiteNullBufferHandle};
      }
    }
    handle = std::make_unique<TfLiteInterpreter>(std::move(impl), main, options.reporter,
                                                 options.telemetry, options.cancellable);
    handle->fallsBack = options.fallsBack;
    return handle->connectTelemetry();
  });
  if (status != kTfLiteOk) return nullptr;
  for (TfLiteDelegate* delegate : options.delegates) {
    if (TfLiteInterpreterModifyGraphWithDelegate(handle.get(), delegate) != kTfLiteOk)
      return nullptr;
  }
  return handle.release();
}

// Selecting operators keeps LiteRT's binaries small. Heddle compiles only those that a model uses.
TfLiteInterpreter* TfLiteInterpreterCreateWithSelectedOps(const TfLiteModel* model,
                                                          const TfLiteInterpreterOptions* options) {
  return TfLiteInterpreterCreate(model, options);
}

void TfLiteInterpreterDelete(TfLiteInterpreter* interpreter) { delete interpreter; }

TfLiteTensor* TfLiteInterpreterGetTensor(const TfLiteInterpreter* interpreter, int index) {
  return interpreter->main->tensors->find(index);
}

int32_t TfLiteInterpreterGetInputTensorCount(const TfLiteInterpreter* interpreter) {
  return interpreter->main->inputs.size();
}

const int* TfLiteInterpreterInputTensorIndices(const TfLiteInterpreter* interpreter) {
  return interpreter->main->inputs.data();
}

int32_t TfLiteInterpreterGetInputTensorIndex(const TfLiteInterpreter* interpreter, int32_t input) {
  return indexAt(interpreter->main->inputs, input);
}

TfLiteTensor* TfLiteInterpreterGetInputTensor(const TfLiteInterpreter* interpreter, int32_t input) {
  return TfLiteInterpreterGetTensor(interpreter, indexAt(interpreter->main->inputs, input));
}

int32_t TfLiteInterpreterGetOutputTensorCount(const TfLiteInterpreter* interpreter) {
  return interpreter->main->outputs.size();
}

const int* TfLiteInterpreterOutputTensorIndices(const TfLiteInterpreter* interpreter) {
  return interpreter->main->outputs.data();
}

int32_t TfLiteInterpreterGetOutputTensorIndex(const TfLiteInterpreter* interpreter,
                                              int32_t output) {
  return indexAt(interpreter->main->outputs, output);
}

const TfLiteTensor* TfLiteInterpreterGetOutputTensor(const TfLiteInterpreter* interpreter,
                                                     int32_t output) {
  return TfLiteInterpreterGetTensor(interpreter, indexAt(interpreter->main->outputs, output));
}

int32_t TfLiteInterpreterGetVariableTensorCount(const TfLiteInterpreter* interpreter) {
  return interpreter->main->variables.size();
}

TfLiteTensor* TfLiteInterpreterGetVariableTensor(const TfLiteInterpreter* interpreter,
                                                 int32_t variable) {
  return TfLiteInterpreterGetTensor(interpreter, indexAt(interpreter->main->variables, variable));
}

TfLiteStatus TfLiteInterpreterResizeInputTensor(TfLiteInterpreter* interpreter, int32_t input,
                                                const int* dims, int32_t rank) {
  const std::vector<int>& inputs = interpreter->main->inputs;
  if (const int tensor = indexAt(inputs, input); tensor >= 0) {
    return interpreter->resize(*interpreter->main, tensor, dims, rank, /*strict=*/false);
  }
  return interpreter->reporter.run([&] {
    return heddle::invalidArgument("there is no input {}: the model has {}", input, inputs.size());
  });
}

TfLiteStatus TfLiteInterpreterAllocateTensors(TfLiteInterpreter* interpreter) {
  return interpreter->allocate(*interpreter->main);
}

TfLiteStatus TfLiteInterpreterInvoke(TfLiteInterpreter* interpreter) {
  return interpreter->invoke(*interpreter->main);
}

TfLiteStatus TfLiteInterpreterCancel(const TfLiteInterpreter* interpreter) {
  if (!interpreter->cancellable) return kTfLiteError;
  interpreter->impl->cancel();
  return kTfLiteOk;
}

TfLiteStatus TfLiteInterpreterResetVariableTensors(TfLiteInterpreter* interpreter) {
  return interpreter->reporter.run([&] { return interpreter->impl->resetVariableTensors(); });
}

TfLiteStatus HeddleInterpreterReset(TfLiteInterpreter* interpreter) {
  return interpreter->reporter.run([&] { return interpreter->impl->resetState(); });
}

TfLiteStatus TfLiteInterpreterSetCustomAllocationForTensor(TfLiteInterpreter* interpreter,
                                                           int tensor,
                                                           const TfLiteCustomAllocation* allocation,
                                                           int64_t flags) {
  return interpreter->place(*interpreter->main, tensor, allocation, flags);
}

TfLiteStatus TfLiteInterpreter::place(Entry& entry, int tensor,
                                      const TfLiteCustomAllocation* allocation,
                                      int64_t flags) const {
  return reporter.run([&] {
    if (!allocation) return heddle::invalidArgument("the custom allocation is null");
    if (!(flags & kTfLiteCustomAllocationFlagsSkipAlignCheck) &&
        reinterpret_cast<uintptr_t>(allocation->data) % kCustomAllocationAlignment != 0) {
      return heddle::invalidArgument("a custom allocation must be aligned to {} bytes",
                                     kCustomAllocationAlignment);
    }
    return impl->setCustomAllocation(entry, tensor, *allocation);
  });
}
