// One use of a model, of any format and on any mesh. Every interface is a translation onto this.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "api/session/environment.h"
#include "runtime/mesh/instance.h"

namespace heddle {

/// Hears of a kernel or call that has run.
using StepListener =
    std::function<void(uint32_t id, const StepInfo& step, const runtime::StepTiming& timing)>;

/// The operators that a program brings, beside those of its plug-ins.
struct UserCalls {
  std::vector<std::string> names;
  runtime::CallResolver resolver;
  /// Results that have turned out to have another rank than the model declares. The call that finds
  /// one fails, and succeeds after the next resize. May be empty.
  std::function<std::vector<ShapeOverride>()> resultShapes;
};

struct SessionConfig {
  runtime::Ports ports = runtime::Ports::kGlobal;
  UserCalls calls;
  // See CompileOptions for these.
  bool preserveAllTensors = false;
  std::vector<std::string> caches;
  std::string decode;
  std::vector<int64_t> batches;
};

/// Whether `shape` differs from the declared one only where the model says that it may.
bool admits(const TensorInfo& declared, ShapeView shape);

/// Finds the module for the shapes at hand, and runs it. When it needs another module, the state
/// and every entry point's shapes and bindings carry over, but the session's own buffers do not.
/// For one thread at a time, except for cancel(). Methods with no comment are runtime::Instance's,
/// and those that name an entry point need a resize of it first.
class Session final : private runtime::Profiler {
 public:
  /// Compiles nothing yet, since the shapes are not known.
  Session(std::shared_ptr<loader::Model> model, Environment environment, SessionConfig config = {});

  loader::Model& model() const { return *model_; }
  const Environment& environment() const { return environment_; }

  /// Compiles for these very input shapes at the next load or resize, also where the model leaves
  /// them open. If any size is kDynamicDim, only those are symbolic. The declared shapes keep the
  /// model's usual module, which for some formats is symbolic, unless `evenIfDeclared`.
  void fixShapes(size_t entry, std::span<const Shape> shapes, bool evenIfDeclared = false);
  /// These two change the configuration from the next resize on. The state carries over.
  void preserveAllTensors() {
    config_.preserveAllTensors = true;
    forgetRequest();
  }
  void setDelegatedOperators(const std::vector<std::string>& names) {
    config_.calls.names.resize(config_.calls.names.size() - delegatedCount_);
    config_.calls.names.insert(config_.calls.names.end(), names.begin(), names.end());
    delegatedCount_ = names.size();
    forgetRequest();
  }
  /// What the module is compiled for, or would be by load().
  loader::LoadRequest request() const { return requestWith(nullptr, {}); }
  /// Takes the module from the cache or the compiler. Of blocks, it involves no other rank and
  /// leaves the world alone. Optional, since a resize loads too.
  Status load();
  /// Needs a load or a resize. Any thread may then read that of a model that is not specializable.
  const runtime::Module& module() const { return *module_; }
  /// Whether a resize has succeeded, and so there is state.
  bool isStarted() const { return instance_ != nullptr; }

  /// Runs an entry point at these input shapes from now on: if possible with the module for the
  /// declared shapes, whose open dimensions are symbolic; or with one that also leaves open those
  /// that have been resized; or else with one for these very shapes. `variables` are those that are
  /// to have other shapes than they declare.
  Status resize(size_t entry, std::span<const Shape> shapes,
                const std::vector<ShapeOverride>& variables = {});
  bool isSizedFor(size_t entry, std::span<const Shape> shapes) const;
  const Variant& variant(size_t entry) const { return *instance_->variant(entry); }

  runtime::TensorView input(size_t entry, size_t i) const { return instance_->input(entry, i); }
  runtime::TensorView output(size_t entry, size_t i) const;
  void bindInput(size_t entry, size_t position, std::span<std::byte> memory);
  void bindOutput(size_t entry, size_t position, std::span<std::byte> memory);
  Status invoke(size_t entry) { return instance_->invoke(entry); }
  /// Its bindings serve this call alone: bind every port before a later invoke.
  Status run(size_t entry, std::span<const std::byte* const> inputs,
             std::span<std::byte* const> outputs, uint64_t history = 0) {
    return instance_->run(entry, inputs, outputs, history);
  }
  runtime::Instance::Traffic traffic() const { return instance_->traffic(); }
  /// Makes a run that is going on now in this environment end with kCancelled, on every rank.
  void cancel() const { environment_.world->cancel(); }

  std::span<std::byte> variable(size_t index) const { return instance_->variable(index); }
  Status resetVariables(runtime::VariableFilter isChosen) {
    return instance_ ? instance_->resetVariables(isChosen) : Status();
  }
  Status resetState() { return instance_ ? instance_->resetState() : Status(); }

  int threadCount() const { return environment_.world->threadCount(); }
  /// Has no effect if the options set the threads.
  Status suggestThreads(int threads);
  /// Follows the operators in the details of the trace's steps. Between runs.
  void setTraceNote(std::string note) { traceNote_ = std::move(note); }
  /// An empty one stops the listening.
  Status setStepListener(StepListener listener);

 private:
  using ModulePointer = std::shared_ptr<const runtime::Module>;

  /// What the module assumes of an entry point, in place of what the model declares.
  struct Specialization {
    std::vector<ShapeOverride> inputs;
    std::vector<ShapeOverride> variables;

    bool operator==(const Specialization&) const = default;
  };
  struct Entry {
    Specialization specialization;
    /// The declared shapes and all later ones, with kDynamicDim where they differ.
    std::vector<Shape> seen;
    std::vector<Specialization> refused;  ///< By the compiler.
    /// The caller's memory, by position.
    std::map<size_t, std::span<std::byte>> inputs;
    std::map<size_t, std::span<std::byte>> outputs;
  };

  std::vector<ShapeOverride> overridesOf(size_t entry, std::span<const Shape> shapes) const;
  /// No request has these shapes, so the next resize loads a module.
  void forgetRequest() { moduleShapes_ = {{-1, -1}}; }
  std::vector<ShapeOverride> resultShapes() const;
  loader::LoadRequest requestWith(const Entry* changed, const Specialization& specialization) const;
  Result<ModulePointer> load(const loader::LoadRequest& request, bool isOnlyTried = false) const;
  std::vector<Specialization> generalizationsOf(size_t entry, std::span<const Shape> shapes,
                                                const std::vector<Shape>& seen);
  Status resizeWith(size_t entry, std::span<const Shape> shapes, Specialization specialization);
  Result<std::unique_ptr<runtime::Instance>> instantiate(ModulePointer module) const;
  Status adopt(std::unique_ptr<runtime::Instance> instance, std::optional<size_t> sizedEntry);

  Status watchSteps(runtime::Instance& instance);
  void onStep(uint32_t step, const runtime::StepTiming& timing) override;
  void onShare(uint32_t step, int thread, int64_t start, int64_t end) override;
  void traceStep(std::string_view category, uint32_t step, int64_t start, int64_t end) const;

  // Each member may use those above it.
  std::shared_ptr<loader::Model> model_;
  Environment environment_;
  SessionConfig config_;
  size_t delegatedCount_ = 0;  ///< The last of the calls' names.
  runtime::CallResolver resolver_;
  std::map<size_t, Entry> entries_;
  StepListener listener_;
  std::vector<StepInfo> steps_;
  std::string traceNote_;
  std::mutex listenerMutex_;  ///< Devices report from their own threads.
  ModulePointer module_;
  std::vector<ShapeOverride> moduleShapes_;  ///< Of its request.
  std::unique_ptr<runtime::Instance> instance_;
};

}  // namespace heddle
