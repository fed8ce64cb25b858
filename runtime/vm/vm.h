// A module on one device: its buffers, its state, and a run that can be suspended.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "runtime/vm/interpreter.h"
#include "runtime/vm/port.h"
#include "runtime/vm/staging.h"

namespace heddle::runtime {

using VariableFilter = FunctionRef<bool(const Variable&)>;

/// Methods do for one device what Instance's of the same name do for all. On a mesh the ports hold
/// blocks, although their views have the shapes of global tensors.
class Vm {
 public:
  static Result<std::unique_ptr<Vm>> create(std::shared_ptr<ThreadPool> pool,
                                            std::shared_ptr<const Module> module,
                                            const CallResolver& resolver,
                                            const DeviceAssignment& assignment);

  Status resize(size_t entry, std::span<const Shape> shapes);
  TensorView input(size_t entry, size_t position) const;
  TensorView output(size_t entry, size_t position) const;
  void bindInput(size_t entry, size_t position, std::span<std::byte> memory);
  void bindOutput(size_t entry, size_t position, std::span<std::byte> memory);

  /// For a program with no collectives.
  Status invoke(size_t entry);

  enum class Progress : uint8_t { kStuck, kSuspended, kDone };
  /// Any other run is a begin, then resumes until one is done or fails, and then an end, which
  /// waits for the queue. kStuck says that the program is at the same kAwait as before.
  Status begin(size_t entry);
  Result<Progress> resume();
  Status end(const Status& status);
  /// Whether the run has neither ended nor stopped at a collective. For any thread.
  bool isComputing() const;

  Status resetVariables(VariableFilter isChosen);
  void resetCalls();
  std::span<std::byte> variable(size_t index) const;
  /// Either side may be the host's memory or the device's.
  Status copy(std::byte* to, Bytes from);

  /// These describe the last run. The cost is that of its dispatches.
  int64_t cost() const { return interpreter_->cost(); }
  /// Null if the module has no collectives.
  const Communicator* communicator() const { return communicator_.get(); }

  void setProfiler(Profiler* profiler) {
    interpreter_->setProfiler(profiler, pool_->threadCount());
  }

 private:
  /// An entry point's state between invocations.
  struct Entry {
    const EntryPoint* ports = nullptr;
    const Variant* variant = nullptr;  ///< Null until a resize has succeeded.
    Frame frame;
    std::vector<Port> inputs;
    std::vector<Port> outputs;
    Staging staging;
    bool hasMoved =
        true;  ///< Whether a port's memory may have changed since `staging` was planned.
    std::vector<Shape> inputShapes;
    std::vector<ShapeView> outputShapes;  ///< Into frame.outputDims.
    // What users see of strings, for each position. The slots hold ids.
    std::vector<std::span<std::byte>> inputStrings;
    std::vector<std::vector<std::byte>> outputStrings;
  };

  const Program& program() const { return module_->program(); }
  Device& device() const { return module_->device(); }
  std::span<std::byte> constants() const {
    return {module_->constants(), module_->constantBytes()};
  }
  bool isOnOwnMesh(const Layout& layout) const {
    return layout.mesh == program().meshes[assignment_.mesh];
  }

  Status initialize(const CallResolver& resolver);
  Status resolveCalls(const CallResolver& resolver);
  void initializeEntry(size_t index);
  Result<Frame> runShapeCode(const Variant& variant, bytecode::SlotLayout layout,
                             std::span<const Shape> shapes);
  Status allocate(Entry& entry, const Variant& variant);
  static Status stageOutputs(Entry& entry);
  Status takeInputs(Entry& entry);
  Status upload(const Entry& entry);
  Status download(Entry& entry);

  std::shared_ptr<ThreadPool> pool_;
  std::shared_ptr<const Module> module_;
  DeviceAssignment assignment_;
  size_t constantsIndex_ = 0;  ///< Among the devices whose constants the module holds.
  std::unique_ptr<Queue> queue_;
  std::unique_ptr<Communicator> communicator_;
  StringPool strings_;
  std::vector<Caller> callers_;
  std::optional<Interpreter> interpreter_;
  std::vector<Slot> variables_;
  std::map<size_t, Port> visibleVariables_;  ///< Those that the host cannot reach, by index.
  Slot arena_;                               ///< One entry point runs at a time, so they share it.
  std::vector<Entry> entries_;
  Entry* running_ = nullptr;
  std::atomic<bool> hasReturned_ = true;
};

/// The first variant for the mesh at `mesh` that takes these shapes.
Result<const Variant*> selectVariant(const Module& module, size_t entry,
                                     std::span<const Shape> shapes, uint32_t mesh);

/// For a port whose memory is not backed.
Status bufferTooSmall(std::string_view side, size_t position, const Slot& memory);

}  // namespace heddle::runtime
