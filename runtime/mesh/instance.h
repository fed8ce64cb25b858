// One module on this process's devices: its buffers, its state, and the shapes that it runs at.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "runtime/mesh/global_tensor.h"

namespace heddle::runtime {

/// Whether it has collectives, or checks of which each device may see only its own part.
bool needsEveryRank(const Program& program);

/// What a port holds on a mesh. One device is a mesh of one, where the two are the same.
enum class Ports : uint8_t {
  /// Every rank passes the same global tensors in host memory, and gets the same ones back. All
  /// ranks of the world make each call that creates, resizes, invokes, resets or copies state, and
  /// all fail if one does.
  kGlobal,
  /// A block for each local device of the one mesh, in its memory. Only run() talks to other ranks:
  /// those of the mesh, if the module needsEveryRank().
  kBlocks,
  /// As kGlobal, but a *state*, an input that its signature also gives under the same name, is not
  /// gathered. Its port holds the local devices' blocks, along a new first dimension.
  kResidentStates,
};

/// For one thread at a time; World::cancel ends a run. `entry` indexes Reflection::entries, and
/// `position` that entry point's inputs or outputs. Shapes are always those of global tensors.
class Instance {
 public:
  /// `module` is loaded on World::deviceFor its first mesh, and holds the constants of this rank's
  /// devices. One with no mesh runs on its own device, in this process alone. Fails if `resolver`
  /// leaves a call site unresolved, and names them all.
  static Result<std::unique_ptr<Instance>> create(std::shared_ptr<World> world,
                                                  std::shared_ptr<const Module> module,
                                                  const CallResolver& resolver = nullptr,
                                                  Ports ports = Ports::kGlobal);

  const Module& module() const { return runner_->module(); }

  /// Picks the variant for these input shapes, works out the output shapes and allocates. An
  /// entry point needs this once before any of the methods below. A buffer moves only if it must
  /// grow. Gives kNotFound if no variant takes such shapes and kInvalidArgument if they break a
  /// constraint of the model; in both cases the earlier shapes stay in force.
  Status resize(size_t entry, std::span<const Shape> inputShapes);
  /// Null until a resize has succeeded.
  const Variant* variant(size_t entry) const { return entries_[entry].variant; }
  std::span<const Shape> inputShapes(size_t entry) const { return entries_[entry].shapes; }

  /// Views last until the next resize, bind or invoke of that entry point; so does the data of an
  /// output whose size depends on data. Other data stays put until a resize or bind. Until invoke,
  /// an output has kDynamicDim, and no bytes, where its shape depends on data. Of blocks, they show
  /// the first; a rank with no device sees only what the variant fixes.
  TensorView input(size_t entry, size_t position) const;
  TensorView output(size_t entry, size_t position) const;

  /// Uses the caller's memory from now on, or the instance's own again if `memory.data()` is null.
  /// It must be aligned for its elements; invoke fails if it is too small. Ports may overlap: the
  /// outputs are then as if written after all inputs were read, in the order of their positions.
  /// It may be host memory, or the device's, which is used in place if it is aligned to 64 bytes.
  /// A string input gets its contents this way. A string output stays in the instance's memory.
  /// `local` numbers a port's blocks.
  void bindInput(size_t entry, size_t position, std::span<std::byte> memory, size_t local = 0);
  void bindOutput(size_t entry, size_t position, std::span<std::byte> memory, size_t local = 0);

  /// Writes to no memory of the caller's but the outputs. Once sizes have settled, it allocates
  /// nothing. Ranks fail if they give different `history`s, which stand for what their blocks are.
  /// The failure is the first that was not a cancellation, and names its device.
  Status invoke(size_t entry, uint64_t history = 0) {
    return onlyDevice_ != nullptr ? onlyDevice_->invoke(entry) : invokeOnMesh(entry, history);
  }
  /// Binds every port, and invokes. The spans hold each port's blocks in turn, which have the sizes
  /// that the views give. A null output stays in the instance's memory.
  Status run(size_t entry, std::span<const std::byte* const> inputs,
             std::span<std::byte* const> outputs, uint64_t history = 0);

  /// Gives those of Program::variables their first values.
  Status resetVariables(VariableFilter isChosen);
  /// Makes all state that of a new instance.
  Status resetState();
  /// The host memory of a variable that programs can see. It never moves.
  std::span<std::byte> variable(size_t index) const;
  /// Copies each variable of `other` that has the same name and size here: for use after the same
  /// model was compiled again.
  Status copyVariablesFrom(const Instance& other);

  /// Null stops profiling. The profiler must outlive its use.
  void setProfiler(Profiler* profiler);

  struct Traffic {
    int64_t collectives = 0;  ///< That a device ran; the most among the local ones.
    int64_t bytes = 0;        ///< That the local devices got from other devices, together.
  };
  /// Of the last invoke.
  Traffic traffic() const;

 private:
  using LocalDevice = MeshRunner::LocalDevice;

  struct Entry {
    const Variant* variant = nullptr;
    std::vector<Shape> shapes;

    // Only if `hasGlobalTensors_`.
    std::vector<GlobalTensor> inputs;
    std::vector<GlobalTensor> outputs;
    /// The blocks that are not parts of their inputs, by position.
    std::vector<std::pair<const LocalDevice*, size_t>> copiedInputs;
    bool isBound = false;
  };

  World& world() const { return runner_->world(); }
  std::span<const LocalDevice> devices() const { return runner_->devices(); }
  const std::vector<Variable>& variables() const { return module().program().variables; }

  /// Runs `work` as a round of all ranks, if they take part.
  Status round(uint64_t purpose, FunctionRef<Status()> work) const;
  Status invokeOnMesh(size_t index, uint64_t history);
  uint64_t digestOfInputs(size_t index) const;
  Result<std::vector<Shape>> shareOutputShapes(size_t index, const Variant& variant) const;
  Status describePorts(size_t index, const Variant& variant, std::span<const Shape> outputShapes);
  Status describeStates(size_t index, const Variant& variant);
  Status bindDevices(size_t index);
  Status gatherOutputs(size_t index);

  Status describeVariable(size_t index, GlobalTensor& tensor) const;
  Status gatherVariables(VariableFilter isChosen);
  Status gatherVariable(size_t index, GlobalTensor& tensor) const;
  Status scatterVariable(size_t index, const GlobalTensor& tensor) const;

  std::unique_ptr<MeshRunner> runner_;
  Vm* onlyDevice_ = nullptr;       ///< If the module has no mesh.
  bool hasGlobalTensors_ = false;  ///< If not, the ports are the devices' own.
  bool needsEveryRank_ = false;
  bool hasResidentStates_ = false;
  std::map<std::string, Layout> stateLayouts_;
  std::vector<Entry> entries_;
  Staging staging_;
  std::map<size_t, GlobalTensor> visibleVariables_;  ///< By index.
  mutable std::vector<std::byte> block_;             ///< Scratch.
};

}  // namespace heddle::runtime
