// TFLite's C++ interpreter, over the C API. It needs C++17.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "heddle/graph_draft.h"
#include "tensorflow/lite/error_reporter.h"
#include "tensorflow/lite/kernels/kernel_util.h"
#include "tensorflow/lite/profiling/profiler.h"
#include "tensorflow/lite/signature_runner.h"
#include "tensorflow/lite/string_util.h"

namespace tflite {

inline constexpr int kDefaultTensorAlignment = 64;

/// The nodes of a subgraph, as the file has them, and then the delegates' kernels.
class Subgraph {
 public:
  using NodeAndRegistration = std::pair<TfLiteNode, TfLiteRegistration>;

  size_t nodes_size() const { return nodes_.size(); }
  const std::vector<int>& execution_plan() const { return plan_; }
  const NodeAndRegistration* node_and_registration(int index) const {
    return static_cast<size_t>(index) < nodes_.size() ? &nodes_[index] : nullptr;
  }
  /// Names a graph that is being built, for its delegates.
  void SetName(const char* name) { name_ = name ? name : ""; }

 private:
  friend class Interpreter;

  void Add(const TfLiteNode& node, const TfLiteRegistration& registration) {
    const int index = static_cast<int>(nodes_.size());
    nodes_.emplace_back(node, registration);
    if (!node.delegate || registration.builtin_code != kTfLiteBuiltinDelegate) {
      plan_.push_back(index);
      return;
    }
    // A kernel runs in the place of its last node.
    const TfLiteIntArray& taken =
        *static_cast<const TfLiteDelegateParams*>(node.builtin_data)->nodes_to_replace;
    std::replace(plan_.begin(), plan_.end(), taken.data[taken.size - 1], index);
    for (int i = 0; i < taken.size; ++i)
      plan_.erase(std::remove(plan_.begin(), plan_.end(), taken.data[i]), plan_.end());
  }

  void Read(const TfLiteInterpreter* interpreter, int index) {
    nodes_.clear();
    plan_.clear();
    const TfLiteNode* node = nullptr;
    const TfLiteRegistration* registration = nullptr;
    for (int i = 0; HeddleInterpreterGetNode(interpreter, index, i, &node, &registration); ++i)
      Add(*node, *registration);
  }

  std::vector<NodeAndRegistration> nodes_;
  std::vector<int> plan_;
  std::string name_;
};

class Interpreter {
 public:
  using TfLiteDelegatePtr = std::unique_ptr<TfLiteDelegate, void (*)(TfLiteDelegate*)>;

  /// An empty graph, to be built with the functions below. InterpreterBuilder loads a model.
  explicit Interpreter(ErrorReporter* reporter = nullptr)
      : reporter_(reporter ? reporter : DefaultErrorReporter()) {
    TfLiteInterpreterOptionsSetErrorReporter(options_.get(), ErrorReporter::Forward, reporter_);
    TfLiteInterpreterOptionsEnableCancellation(options_.get(), true);
  }

  // Building a graph, which ends when it is resized, allocated or delegated.

  TfLiteStatus AddTensors(int count, int* first = nullptr) {
    if (!IsDraft(count >= 0)) return kTfLiteError;
    if (first) *first = static_cast<int>(draft_.tensors.size());
    draft_.tensors.resize(draft_.tensors.size() + count);
    return kTfLiteOk;
  }
  TfLiteStatus SetInputs(std::vector<int> inputs) {
    if (!IsDraft()) return kTfLiteError;
    inputs_ = std::move(inputs);
    return kTfLiteOk;
  }
  TfLiteStatus SetOutputs(std::vector<int> outputs) {
    if (!IsDraft()) return kTfLiteError;
    outputs_ = std::move(outputs);
    return kTfLiteOk;
  }
  TfLiteStatus SetTensorParametersReadWrite(int index, TfLiteType type, const char* name,
                                            const std::vector<int>& dims,
                                            TfLiteQuantizationParams scale,
                                            bool is_variable = false,
                                            const std::vector<int>* signature = nullptr) {
    if (!IsDraft(tensor(index) != nullptr)) return kTfLiteError;
    draft_.describe(*tensor(index), type, name, dims, scale, nullptr, 0, is_variable);
    if (signature) tensor(index)->dims_signature = heddle::GraphDraft::intArray(*signature);
    return kTfLiteOk;
  }
  TfLiteStatus SetTensorParametersReadOnly(int index, TfLiteType type, const char* name,
                                           const std::vector<int>& dims,
                                           TfLiteQuantizationParams scale, const char* data,
                                           size_t bytes) {
    if (!IsDraft(tensor(index) != nullptr)) return kTfLiteError;
    draft_.describe(*tensor(index), type, name, dims, scale, data, bytes, /*isVariable=*/false);
    return kTfLiteOk;
  }
  /// Takes `builtin_data`, which is from malloc.
  TfLiteStatus AddNodeWithParameters(const std::vector<int>& inputs,
                                     const std::vector<int>& outputs, const char* options,
                                     size_t size, void* builtin_data,
                                     const TfLiteRegistration* registration, int* index = nullptr) {
    if (!IsDraft(registration != nullptr)) {
      std::free(builtin_data);
      return kTfLiteError;
    }
    const int added = draft_.addNode(inputs, outputs, options, size, builtin_data, *registration);
    subgraph(0)->Add(draft_.nodes().back(), draft_.registrations().back());
    if (index) *index = added;
    return kTfLiteOk;
  }

  // Tensors.

  const std::vector<int>& inputs() const { return inputs_; }
  const std::vector<int>& outputs() const { return outputs_; }
  const std::vector<int>& variables() const { return variables_; }
  size_t tensors_size() const { return tensors_ ? tensor_count_ : draft_.tensors.size(); }
  const char* GetInputName(int i) const { return input_tensor(i)->name; }
  const char* GetOutputName(int i) const { return output_tensor(i)->name; }

  /// Null if there is no such tensor.
  TfLiteTensor* tensor(int index) const {
    if (static_cast<size_t>(index) >= tensors_size()) return nullptr;
    return tensors_ ? &tensors_[index] : const_cast<TfLiteTensor*>(&draft_.tensors[index]);
  }
  TfLiteTensor* input_tensor(size_t i) const {
    return i < inputs_.size() ? tensor(inputs_[i]) : nullptr;
  }
  TfLiteTensor* output_tensor(size_t i) const {
    return i < outputs_.size() ? tensor(outputs_[i]) : nullptr;
  }

  /// Null if the tensor has another type.
  template <typename T>
  T* typed_tensor(int index) const {
    return Typed<T>(tensor(index));
  }
  template <typename T>
  T* typed_input_tensor(int i) const {
    return Typed<T>(input_tensor(i));
  }
  template <typename T>
  T* typed_output_tensor(int i) const {
    return Typed<T>(output_tensor(i));
  }

  // Nodes.

  size_t subgraphs_size() const { return handle_ ? HeddleInterpreterGetSubgraphCount(get()) : 1; }
  Subgraph* subgraph(int index) const {
    if (static_cast<size_t>(index) >= subgraphs_size()) return nullptr;
    const auto [place, is_new] = subgraphs_.try_emplace(index);
    if (is_new) place->second.Read(get(), index);
    return &place->second;
  }
  Subgraph& primary_subgraph() const { return *subgraph(0); }
  size_t nodes_size() const { return subgraph(0)->nodes_size(); }
  const std::vector<int>& execution_plan() const { return subgraph(0)->execution_plan(); }
  const Subgraph::NodeAndRegistration* node_and_registration(int index) const {
    return subgraph(0)->node_and_registration(index);
  }

  // Signatures.

  std::vector<const std::string*> signature_keys() const {
    std::vector<const std::string*> keys;
    keys.reserve(keys_.size());
    for (const std::string& key : keys_) keys.push_back(&key);
    return keys;
  }
  /// A null key names the first signature, or the first subgraph of a model that has none.
  SignatureRunner* GetSignatureRunner(const char* key) const {
    const Signature* found = FindSignature(key);
    return found ? found->runner.get() : nullptr;
  }
  const std::map<std::string, uint32_t>& signature_inputs(const char* key) const {
    const Signature* found = FindSignature(key);
    return (found ? *found : no_signature_).inputs;
  }
  const std::map<std::string, uint32_t>& signature_outputs(const char* key) const {
    const Signature* found = FindSignature(key);
    return (found ? *found : no_signature_).outputs;
  }
  TfLiteTensor* input_tensor_by_signature(const char* name, const char* key) const {
    SignatureRunner* runner = GetSignatureRunner(key);
    return runner ? runner->input_tensor(name) : nullptr;
  }
  const TfLiteTensor* output_tensor_by_signature(const char* name, const char* key) const {
    const SignatureRunner* runner = GetSignatureRunner(key);
    return runner ? runner->output_tensor(name) : nullptr;
  }

  // Running.

  TfLiteStatus ResizeInputTensor(int index, const std::vector<int>& dims) {
    return Call(HeddleInterpreterResizeTensor, index, dims.data(), dims.size(), false);
  }
  TfLiteStatus ResizeInputTensorStrict(int index, const std::vector<int>& dims) {
    return Call(HeddleInterpreterResizeTensor, index, dims.data(), dims.size(), true);
  }
  TfLiteStatus SetCustomAllocationForTensor(int index, const TfLiteCustomAllocation& memory,
                                            int64_t flags = 0) {
    return Call(TfLiteInterpreterSetCustomAllocationForTensor, index, &memory, flags);
  }
  TfLiteStatus AllocateTensors() { return Call(TfLiteInterpreterAllocateTensors); }
  TfLiteStatus Invoke() {
    if (!is_cancelled_) return Call(TfLiteInterpreterInvoke);
    const bool ok =
        !is_cancelled_(cancellation_data_) && Call(TfLiteInterpreterInvoke) == kTfLiteOk;
    return ok ? kTfLiteOk : kTfLiteError;
  }
  TfLiteStatus ResetVariableTensors() { return Call(TfLiteInterpreterResetVariableTensors); }

  TfLiteStatus SetNumThreads(int threads) {
    if (threads < -1) return Fail("the number of threads must be at least -1");
    TfLiteInterpreterOptionsSetNumThreads(options_.get(), threads);
    return handle_ ? HeddleInterpreterSetNumThreads(get(), threads) : kTfLiteOk;
  }

  TfLiteStatus EnableCancellation() { return kTfLiteOk; }
  TfLiteStatus Cancel() { return handle_ ? TfLiteInterpreterCancel(get()) : kTfLiteOk; }
  /// `is_cancelled` is asked after each kernel.
  void SetCancellationFunction(void* data, bool (*is_cancelled)(void*)) {
    cancellation_data_ = data;
    is_cancelled_ = is_cancelled;
    Listen();
  }
  void SetProfiler(Profiler* profiler) {
    profiler_ = profiler;
    Listen();
  }
  Profiler* GetProfiler() const { return profiler_; }

  TfLiteStatus ModifyGraphWithDelegate(TfLiteDelegate* delegate) {
    const TfLiteStatus status = Call(TfLiteInterpreterModifyGraphWithDelegate, delegate);
    ReadNodes();
    return status;
  }
  template <typename Deleter>
  TfLiteStatus ModifyGraphWithDelegate(std::unique_ptr<TfLiteDelegate, Deleter> delegate) {
    return ModifyGraphWithDelegate(delegates_.emplace_back(std::move(delegate)).get());
  }
  TfLiteStatus SetBufferHandle(int index, TfLiteBufferHandle handle, TfLiteDelegate* delegate) {
    TF_LITE_ENSURE_STATUS(Finish());
    return TfLiteInterpreterSetBufferHandle(get(), tensor(index), handle, delegate);
  }
  TfLiteStatus EnsureTensorDataIsReadable(int index) {
    return Call(TfLiteInterpreterEnsureTensorDataIsReadable, index);
  }
  void SetAllowBufferHandleOutput(bool allow) {
    if (Finish() == kTfLiteOk) TfLiteSetAllowBufferHandleOutput(get(), allow);
  }

  /// These are permissions, which Heddle does not use.
  void SetAllowFp16PrecisionForFp32(bool allow) { allows_fp16_ = allow; }
  bool GetAllowFp16PrecisionForFp32() const { return allows_fp16_; }
  TfLiteStatus ReleaseNonPersistentMemory() { return kTfLiteOk; }

  ErrorReporter* error_reporter() const { return reporter_; }
  /// For the C API. Null while a graph is being built.
  TfLiteInterpreter* get() const { return handle_.get(); }

 private:
  friend class InterpreterBuilder;

  struct Signature {
    std::unique_ptr<SignatureRunner> runner;
    std::map<std::string, uint32_t> inputs;
    std::map<std::string, uint32_t> outputs;
  };

  template <typename T>
  static T* Typed(TfLiteTensor* tensor) {
    return tensor && tensor->type == typeToTfLiteType<T>() ? GetTensorData<T>(tensor) : nullptr;
  }

  TfLiteStatus Fail(const char* message) const {
    reporter_->Report("%s", message);
    return kTfLiteError;
  }

  bool IsDraft(bool is_valid = true) const {
    if (handle_) Fail("a graph cannot change once it is loaded, resized, allocated or delegated");
    if (!is_valid) Fail("there is no such tensor or registration");
    return !handle_ && is_valid;
  }

  TfLiteStatus Load(const TfLiteModel* model) {
    handle_.reset(model ? TfLiteInterpreterCreate(model, options_.get()) : nullptr);
    if (!handle_) return kTfLiteError;
    tensors_ = TfLiteInterpreterGetTensor(get(), 0);
    while (TfLiteInterpreterGetTensor(get(), static_cast<int>(tensor_count_))) {
      if (tensors_[tensor_count_].is_variable)
        variables_.push_back(static_cast<int>(tensor_count_));
      ++tensor_count_;
    }
    const int* first = TfLiteInterpreterInputTensorIndices(get());
    inputs_.assign(first, first + TfLiteInterpreterGetInputTensorCount(get()));
    first = TfLiteInterpreterOutputTensorIndices(get());
    outputs_.assign(first, first + TfLiteInterpreterGetOutputTensorCount(get()));
    for (int i = 0; i < TfLiteInterpreterGetSignatureCount(get()); ++i) {
      keys_.emplace_back(TfLiteInterpreterGetSignatureKey(get(), i));
    }
    ReadNodes();
    Listen();
    return kTfLiteOk;
  }

  void ReadNodes() {
    if (!handle_) return;
    for (auto& [index, shown] : subgraphs_) shown.Read(get(), index);
  }

  TfLiteStatus Finish() {
    if (handle_) return kTfLiteOk;
    TfLiteModel* model =
        draft_.finish(inputs_, outputs_, subgraph(0)->name_.c_str(), options_.get());
    const TfLiteStatus status = Load(model);
    TfLiteModelDelete(model);
    return status;
  }

  template <typename Function, typename... Args>
  TfLiteStatus Call(Function function, Args... args) {
    return Finish() == kTfLiteOk ? function(get(), args...) : kTfLiteError;
  }

  void Listen() {
    const HeddleKernelListener listener = [](void* data, const char* name, uint64_t microseconds,
                                             int subgraph, int node) {
      auto& self = *static_cast<Interpreter*>(data);
      if (self.profiler_ && node >= 0) {
        self.profiler_->AddEvent(name, Profiler::EventType::OPERATOR_INVOKE_EVENT, microseconds,
                                 node, subgraph);
      }
      if (self.is_cancelled_ && self.is_cancelled_(self.cancellation_data_)) self.Cancel();
    };
    if (!handle_) return;
    HeddleInterpreterSetKernelListener(get(), profiler_ || is_cancelled_ ? listener : nullptr,
                                       this);
  }

  const Signature* FindSignature(const char* key) const {
    const std::string name = key ? key : keys_.empty() ? "<placeholder signature>" : keys_.front();
    if (const auto known = signatures_.find(name); known != signatures_.end())
      return &known->second;
    TfLiteSignatureRunner* handle =
        handle_ ? TfLiteInterpreterGetSignatureRunner(get(), key) : nullptr;
    if (!handle) return nullptr;
    Signature& added = signatures_[name];
    added.runner = std::make_unique<SignatureRunner>(handle, name);
    SignatureRunner& runner = *added.runner;
    for (const char* port : runner.input_names()) {
      added.inputs[port] = runner.tensor_index(runner.input_tensor(port));
    }
    for (const char* port : runner.output_names()) {
      added.outputs[port] = runner.tensor_index(runner.output_tensor(port));
    }
    return &added;
  }

  // Each member may use those above it.
  ErrorReporter* reporter_;
  std::unique_ptr<TfLiteInterpreterOptions, void (*)(TfLiteInterpreterOptions*)> options_{
      TfLiteInterpreterOptionsCreate(), TfLiteInterpreterOptionsDelete};
  heddle::GraphDraft draft_;
  std::vector<std::shared_ptr<TfLiteDelegate>> delegates_;
  std::unique_ptr<TfLiteInterpreter, void (*)(TfLiteInterpreter*)> handle_{nullptr,
                                                                           TfLiteInterpreterDelete};
  TfLiteTensor* tensors_ = nullptr;
  size_t tensor_count_ = 0;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  std::vector<int> variables_;
  std::vector<std::string> keys_;
  mutable std::map<int, Subgraph> subgraphs_;
  mutable std::map<std::string, Signature> signatures_;
  Signature no_signature_;
  Profiler* profiler_ = nullptr;
  bool (*is_cancelled_)(void*) = nullptr;
  void* cancellation_data_ = nullptr;
  bool allows_fp16_ = false;
};

}  // namespace tflite
