// TFLite's interpreter, on compiled modules. The C API, Python and the command line all use it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "api/loader/model.h"
#include "api/loader/options.h"
#include "api/tflite/operator_registry.h"
#include "api/tflite/tensors.h"
#include "api/tflite/turnstile.h"
#include "runtime/vm/instance.h"

namespace heddle::runtime {
class PluginSet;
class World;
}  // namespace heddle::runtime

namespace heddle::tflite {

class StepReporter;
class UserOperators;

/// Hears of a kernel or call that has run, with its times from nowNanos.
using StepListener =
    std::function<void(uint32_t id, const StepInfo& step, int64_t start, int64_t end)>;

struct InterpreterConfig {
  loader::Options options;
  /// Counts unless `options` sets the threads.
  int threads = 1;
  bool preserveAllTensors = false;
  OperatorRegistry operators;
  /// It will only describe what to compile, so it needs no GPU.
  bool neverRuns = false;
};

/// Calls for different entries wait for each other. One that overlaps another for the same entry
/// gives an error, except for cancel(). Those that name no entry count as the main one's.
class Interpreter {
 public:
  /// A subgraph that can be invoked: one of Reflection::entries.
  struct Entry {
    size_t index = 0;
    int subgraph = 0;
    std::unique_ptr<TensorTable> tensors;
    /// Indices into `tensors`.
    std::vector<int> inputs;
    std::vector<int> outputs;
    std::vector<int> variables;
    /// The outputs, then the other tensors that a signature may give.
    std::vector<int> results;

   private:
    friend class Interpreter;
    /// The input shapes that the instance was last resized to.
    std::optional<std::vector<Shape>> shapes;
    /// The shapes of its tensors that the module was compiled for, in place of the declared ones.
    std::vector<ShapeOverride> overrides;
    bool allocated = false;
    /// Whether the present instance knows its tensors' memory.
    bool bound = false;
    std::unique_ptr<std::atomic<bool>> busy = std::make_unique<std::atomic<bool>>();
    /// Whether invoking needs nothing but the instance.
    bool direct = false;
    /// Outputs whose size is known only after an invoke, as pairs of position and tensor.
    std::vector<std::pair<size_t, int>> dynamicOutputs;
    std::map<int, TfLiteCustomAllocation> customAllocations;
  };

  /// Compiles nothing yet, because the inputs may still be resized.
  static Result<std::unique_ptr<Interpreter>> create(std::shared_ptr<loader::Model> model,
                                                     InterpreterConfig config);
  ~Interpreter();

  const loader::Model& model() const { return *model_; }
  bool preservesAllTensors() const { return config_.preserveAllTensors; }
  std::span<Entry> entries() { return entries_; }
  Entry& main() { return entries_.front(); }

  /// Of an input or a variable tensor. Any other takes its shape from those when it is allocated.
  /// If `strict`, only dimensions that the model marks -1 may change.
  Status resize(Entry& entry, int tensor, ShapeView shape, bool strict = false);
  Status setCustomAllocation(Entry& entry, int tensor, TfLiteCustomAllocation allocation);
  /// Does nothing if nothing has changed. After a failure the entry can be resized and tried again.
  Status allocate(Entry& entry);

  Status invoke(Entry& entry) {
    const Turn turn(turnstile_, entry);
    if (!turn) [[unlikely]] {
      return Turn::refusal();
    }
    return entry.direct ? instance_->invoke(entry.index) : invokeWithCare(entry);
  }
  void cancel();

  Status resetVariableTensors();
  Status resetState();
  /// Has no effect if the options set the threads.
  Status suggestThreads(int threads);
  Status setStepListener(StepListener listener);

  /// These two need an entry that has been allocated.
  const runtime::Module& module() const { return instance_->module(); }
  int threadCount() const;
  /// Null unless the model runs on a mesh.
  runtime::World* world() const { return world_.get(); }

  /// What compiling the model for the present input shapes would ask for.
  loader::LoadRequest loadRequest() const;

 private:
  /// One thread's use of the interpreter.
  class Turn {
   public:
    Turn(Turnstile& turnstile, Entry& entry) : turnstile_(turnstile), busy_(*entry.busy) {
      if (busy_.exchange(true, std::memory_order_acquire)) return;
      granted_ = turnstile.enter();
      if (!granted_) busy_.store(false, std::memory_order_release);
    }
    Turn(const Turn&) = delete;
    ~Turn() {
      if (!granted_) return;
      turnstile_.leave();
      busy_.store(false, std::memory_order_release);
    }
    explicit operator bool() const { return granted_; }
    static Status refusal();

   private:
    Turnstile& turnstile_;
    std::atomic<bool>& busy_;
    bool granted_ = false;
  };

  Interpreter(std::shared_ptr<loader::Model> model, InterpreterConfig config);

  Status openDevice();
  Status joinMesh();

  /// Runs `work` as this thread's turn, and as a span of the trace.
  Status inTurn(Entry& entry, std::string_view name, FunctionRef<Status()> work);
  Status traced(std::string_view name, int64_t start, Status status);
  Status invokeWithCare(Entry& entry);
  Status runOnce(Entry& entry);

  std::vector<Shape> inputShapes(const Entry& entry) const;
  bool needsOwnCompilation(const Entry& entry) const;
  std::vector<ShapeOverride> overridesFor(const Entry& entry, bool specialize) const;
  loader::LoadRequest loadRequest(
      FunctionRef<std::vector<ShapeOverride>(const Entry&)> overrides) const;
  Status fit(Entry& entry);
  Status activate(Entry& entry, const std::vector<Shape>& shapes, bool specialize);
  Result<std::unique_ptr<runtime::Instance>> instantiate(const loader::LoadRequest& request);
  Status adopt(std::unique_ptr<runtime::Instance> instance);

  Status resetVariablesOf(const Entry& entry);

  Status bind(Entry& entry);
  void bindVariables(Entry& entry);
  Status provideMemory(Entry& entry, int tensor);
  Status watchSteps();

  // Each member may use those above it.
  std::shared_ptr<loader::Model> model_;
  InterpreterConfig config_;
  std::unique_ptr<loader::Trace> trace_;
  std::shared_ptr<const runtime::PluginSet> plugins_;
  std::shared_ptr<runtime::World> world_;
  std::optional<Mesh> placedMesh_;
  uint64_t entropy_ = 0;  ///< The same on every rank.
  std::unique_ptr<UserOperators> userOperators_;
  runtime::CallResolver resolver_;
  std::shared_ptr<runtime::Context> context_;
  std::vector<Entry> entries_;
  StepListener listener_;
  std::unique_ptr<StepReporter> reporter_;
  std::unique_ptr<runtime::Instance> instance_;
  /// The shapes that the instance's module was compiled for.
  std::vector<ShapeOverride> overrides_;
  bool invoked_ = false;                   ///< Tracked only where an entry is not direct.
  std::vector<std::string_view> strings_;  ///< Scratch, kept so that invoking does not allocate.

  Turnstile turnstile_;
  /// Keeps cancel() from an instance that is being replaced.
  std::mutex instanceMutex_;
};

}  // namespace heddle::tflite
