// The C API's signature runners, which reach an entry point's tensors by name.
#include <algorithm>

#include "api/tflite/c/handles.h"
#include "heddle/tflite.h"

using heddle::Status;

struct TfLiteSignatureRunner {
  struct Port {
    const char* name;  ///< The model's, so it outlives the runner.
    int tensor;
  };
  /// Sorted by name, as LiteRT lists them.
  using Ports = std::vector<Port>;

  const TfLiteInterpreter& interpreter;
  TfLiteInterpreter::Entry& entry;
  Ports inputs;
  Ports outputs;

  /// Reports a name that is not there, and gives -1.
  int find(const Ports& ports, const char* name) const {
    for (const Port& port : ports) {
      if (name && std::string_view(port.name) == name) return port.tensor;
    }
    interpreter.reporter.run([&] {
      return heddle::invalidArgument("the signature has no {} '{}'",
                                     &ports == &inputs ? "input" : "output", name ? name : "");
    });
    return -1;
  }
};

namespace {

using Ports = TfLiteSignatureRunner::Ports;

Ports sorted(Ports ports) {
  std::ranges::sort(ports, {}, [](const auto& port) { return std::string_view(port.name); });
  return ports;
}

Ports namedBySignature(const std::vector<heddle::SignaturePort>& names,
                       const std::vector<int>& tensors) {
  Ports ports;
  for (const heddle::SignaturePort& port : names) {
    ports.push_back({port.name.c_str(), tensors[port.position]});
  }
  return sorted(std::move(ports));
}

Ports namedByTensors(heddle::tflite::TensorTable& table, const std::vector<int>& tensors) {
  Ports ports;
  for (const int tensor : tensors) ports.push_back({table[tensor].name, tensor});
  return sorted(std::move(ports));
}

const char* nameAt(const Ports& ports, int32_t position) {
  return static_cast<size_t>(position) < ports.size() ? ports[position].name : nullptr;
}

const std::vector<heddle::Signature>& signaturesOf(const TfLiteInterpreter* interpreter) {
  return interpreter->impl->model().reflection().signatures;
}

}  // namespace

int32_t TfLiteInterpreterGetSignatureCount(const TfLiteInterpreter* interpreter) {
  return signaturesOf(interpreter).size();
}

const char* TfLiteInterpreterGetSignatureKey(const TfLiteInterpreter* interpreter,
                                             int32_t signature) {
  const auto& signatures = signaturesOf(interpreter);
  return static_cast<size_t>(signature) < signatures.size() ? signatures[signature].key.c_str()
                                                            : nullptr;
}

TfLiteSignatureRunner* TfLiteInterpreterGetSignatureRunner(const TfLiteInterpreter* interpreter,
                                                           const char* key) {
  TfLiteSignatureRunner* runner = nullptr;
  interpreter->reporter.run([&]() -> Status {
    for (const heddle::Signature& signature : signaturesOf(interpreter)) {
      if (key && signature.key != key) continue;
      TfLiteInterpreter::Entry& entry = interpreter->impl->entries()[signature.entry];
      runner = new TfLiteSignatureRunner{*interpreter, entry,
                                         namedBySignature(signature.inputs, entry.inputs),
                                         namedBySignature(signature.outputs, entry.results)};
      return {};
    }
    if (key) return heddle::invalidArgument("the model has no signature '{}'", key);
    TfLiteInterpreter::Entry& main = *interpreter->main;
    runner =
        new TfLiteSignatureRunner{*interpreter, main, namedByTensors(*main.tensors, main.inputs),
                                  namedByTensors(*main.tensors, main.outputs)};
    return {};
  });
  return runner;
}

void TfLiteSignatureRunnerDelete(TfLiteSignatureRunner* runner) { delete runner; }

size_t TfLiteSignatureRunnerGetInputCount(const TfLiteSignatureRunner* runner) {
  return runner->inputs.size();
}

const char* TfLiteSignatureRunnerGetInputName(const TfLiteSignatureRunner* runner, int32_t input) {
  return nameAt(runner->inputs, input);
}

TfLiteTensor* TfLiteSignatureRunnerGetInputTensor(TfLiteSignatureRunner* runner, const char* name) {
  return runner->entry.tensors->find(runner->find(runner->inputs, name));
}

size_t TfLiteSignatureRunnerGetOutputCount(const TfLiteSignatureRunner* runner) {
  return runner->outputs.size();
}

const char* TfLiteSignatureRunnerGetOutputName(const TfLiteSignatureRunner* runner,
                                               int32_t output) {
  return nameAt(runner->outputs, output);
}

const TfLiteTensor* TfLiteSignatureRunnerGetOutputTensor(const TfLiteSignatureRunner* runner,
                                                         const char* name) {
  return runner->entry.tensors->find(runner->find(runner->outputs, name));
}

TfLiteStatus TfLiteSignatureRunnerResizeInputTensor(TfLiteSignatureRunner* runner, const char* name,
                                                    const int* dims, int32_t rank) {
  const int tensor = runner->find(runner->inputs, name);
  if (tensor < 0) return kTfLiteError;
  return runner->interpreter.resize(runner->entry, tensor, dims, rank, /*strict=*/true);
}

TfLiteStatus TfLiteSignatureRunnerAllocateTensors(TfLiteSignatureRunner* runner) {
  return runner->interpreter.allocate(runner->entry);
}

TfLiteStatus TfLiteSignatureRunnerInvoke(TfLiteSignatureRunner* runner) {
  return runner->interpreter.invoke(runner->entry);
}

TfLiteStatus TfLiteSignatureRunnerCancel(TfLiteSignatureRunner* runner) {
  return TfLiteInterpreterCancel(&runner->interpreter);
}

int HeddleSignatureRunnerGetTensorIndex(const TfLiteSignatureRunner* runner,
                                        const TfLiteTensor* tensor) {
  return tensor ? tensor - runner->entry.tensors->all().data() : -1;
}

TfLiteStatus HeddleSignatureRunnerResizeTensor(TfLiteSignatureRunner* runner, int tensor,
                                               const int* dims, int rank) {
  return runner->interpreter.resize(runner->entry, tensor, dims, rank, /*strict=*/false);
}

TfLiteStatus HeddleSignatureRunnerSetCustomAllocation(TfLiteSignatureRunner* runner, int tensor,
                                                      const TfLiteCustomAllocation* allocation,
                                                      int64_t flags) {
  return runner->interpreter.place(runner->entry, tensor, allocation, flags);
}
