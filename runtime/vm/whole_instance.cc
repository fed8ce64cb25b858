#include "runtime/vm/whole_instance.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "core/base/hash.h"
#include "core/base/text.h"
#include "runtime/collectives/post.h"
#include "runtime/devices/cpu_device.h"
#include "runtime/vm/mesh_runner.h"
#include "runtime/vm/staging.h"

namespace heddle::runtime {
namespace {

using LocalDevice = MeshRunner::LocalDevice;

/// The topics of the packets that carry the shards of outputs and variables.
constexpr uint32_t kOutputTopic = Address::kBytes - 1;
constexpr uint32_t kVariableTopic = Address::kBytes - 2;

bool isKnown(ShapeView shape) { return std::ranges::count(shape, kDynamicDim) == 0; }

/// One of a tensor's distinct shards, and how it reaches every rank.
struct Route {
  int32_t position = 0;                 ///< Of some device that holds it.
  const LocalDevice* source = nullptr;  ///< One of this rank's that does, if any.
  int32_t fromRank = 0;                 ///< Who sends it here otherwise.
  std::vector<int32_t> toRanks;
  Region region;
};

/// A whole tensor in host memory, and its layout.
struct Whole {
  MeshRunner::Port port;
  ElementType type = ElementType::kUInt8;
  Shape shape;
  Shape blockShape;
  Slot memory;
  std::vector<Route> routes;
  /// Of an input or a variable: what each local device of its mesh holds.
  std::vector<Region> shards;
  /// If not, a block is the whole, and moves as bytes.
  bool isSplit = false;
  bool isSizedByData = false;

  size_t elementBytes() const { return bitsOf(type) / 8; }

  void setShape(ShapeView newShape) {
    shape.assign(newShape.begin(), newShape.end());
    blockShape = port.layout.blockShape(shape);
    shards.clear();
    if (!isKnown(shape)) return;
    for (Route& route : routes) route.region = port.layout.shard(shape, route.position);
    for (const int32_t position : port.layout.mesh.localPositions()) {
      shards.push_back(port.layout.shard(shape, position));
    }
  }

  /// The whole's own memory for a shard, if that is a full block that lies in one piece.
  std::span<std::byte> inPlace(const Region& shard) const {
    if (!isSplit) return {memory.data(), memory.size()};
    if (shard.extents != blockShape) return {};
    std::span<std::byte> run;
    int runs = 0;
    forEachRun(shard.extents, {shape, shard.start}, {blockShape},
               [&](int64_t at, int64_t, int64_t count) {
                 run = {memory.data() + at * elementBytes(), count * elementBytes()};
                 ++runs;
               });
    return runs == 1 ? run : std::span<std::byte>();
  }

  void copyToBlock(size_t local, std::byte* block) const {
    if (!isSplit) {
      std::copy_n(memory.data(), memory.size(), block);
      return;
    }
    copyBox(shards[local].extents, elementBytes(), block, {blockShape}, memory.data(),
            {shape, shards[local].start});
  }
};

/// Devices report from their own threads, and a profiler expects one step at a time.
class SerialProfiler final : public Profiler {
 public:
  Profiler* profiler = nullptr;

  void onStep(uint32_t step, int64_t start, int64_t end) override {
    const std::lock_guard lock(mutex_);
    profiler->onStep(step, start, end);
  }
  void onShare(uint32_t step, int thread, int64_t start, int64_t end) override {
    profiler->onShare(step, thread, start, end);
  }

 private:
  std::mutex mutex_;
};

class WholeInstance final : public Instance {
 public:
  explicit WholeInstance(std::unique_ptr<MeshRunner> runner)
      : runner_(std::move(runner)), entries_(module().program().functions.size()) {
    for (size_t i = 0; i < entries_.size(); ++i) {
      entries_[i].inputs.resize(module().reflection().entries[i].inputs.size());
      entries_[i].outputs.resize(module().reflection().entries[i].outputs.size());
    }
  }

  Status initialize() {
    for (size_t i = 0; i < variables().size(); ++i) {
      if (variables()[i].tensor >= 0) HEDDLE_TRY(describeVariable(i, variableTensors_[i]));
    }
    return {};
  }

  /// Makes the variable tensors' whole values those of the devices.
  Status publishVariables() {
    return variableTensors_.empty() ? Status() : round(0, [&] { return gatherVariableTensors(); });
  }

  const Module& module() const override { return runner_->module(); }

  Status resize(size_t index, std::span<const Shape> shapes) override {
    World& world = runner_->world();
    HEDDLE_TRY(world.expectSame("input shapes", joined(shapes, ", ", formatShape)));
    const MeshRunner::Entry before = runner_->entry(index);
    if (Status agreed = world.agree(runner_->resize(index, shapes)); !agreed.ok()) {
      const bool hasChanged = before.inputShapes != runner_->entry(index).inputShapes;
      if (hasChanged && before.variant != nullptr)
        HEDDLE_TRY(runner_->resize(index, before.inputShapes));
      return agreed;
    }
    Entry& entry = entries_[index];
    entry.isSized = false;
    HEDDLE_ASSIGN(const std::vector<Shape> outputShapes, poolOutputShapes(index));
    HEDDLE_TRY(world.agree(describePorts(index, outputShapes)));
    entry.isSized = true;
    entry.isBound = false;
    return {};
  }

  TensorView input(size_t entry, size_t position) const override {
    return viewOf(entries_[entry].inputs[position]);
  }
  TensorView output(size_t entry, size_t position) const override {
    return viewOf(entries_[entry].outputs[position]);
  }

  void bindInput(size_t entry, size_t position, std::span<std::byte> memory) override {
    Whole& whole = entries_[entry].inputs[position];
    if (whole.type == ElementType::kString) whole.memory.alias(memory);
    bind(entry, whole, memory);
  }

  void bindOutput(size_t entry, size_t position, std::span<std::byte> memory) override {
    Whole& whole = entries_[entry].outputs[position];
    if (whole.type != ElementType::kString) bind(entry, whole, memory);
  }

  Status invoke(size_t index) override {
    return round(index + 1 + digestOfInputs(index), [&]() -> Status {
      Entry& entry = entries_[index];
      if (!entry.isSized) return invalidArgument("the inputs have no shapes yet");
      if (!entry.isBound) HEDDLE_TRY(bindDevices(index));
      for (const auto& [device, position] : entry.copiedInputs) {
        entry.inputs[position].copyToBlock(device->local,
                                           device->instance->input(index, position).data);
      }
      for (const auto& [variable, whole] : variableTensors_)
        HEDDLE_TRY(scatterVariable(variable, whole));
      HEDDLE_TRY(runner_->run(index));
      HEDDLE_TRY(gatherOutputs(index));
      return gatherVariableTensors();
    });
  }

  void cancel() override { runner_->world().cancel(); }

  Status resetVariableTensors() override { return reset(&Instance::resetVariableTensors); }
  Status resetState() override { return reset(&Instance::resetState); }

  std::span<std::byte> variable(size_t index) const override {
    const auto found = variableTensors_.find(index);
    if (found == variableTensors_.end()) return {};
    return {found->second.memory.data(), found->second.memory.size()};
  }

  /// The other compilation may have chosen other layouts, so each variable passes through its
  /// whole.
  Status copyVariablesFrom(const Instance& instance) override {
    const auto* other = dynamic_cast<const WholeInstance*>(&instance);
    if (other == nullptr) return invalidArgument("state cannot move from one device to a mesh");
    return round(0, [&]() -> Status {
      for (size_t i = 0; i < variables().size(); ++i) {
        const auto found =
            std::ranges::find(other->variables(), variables()[i].name, &Variable::name);
        if (found == other->variables().end()) continue;
        const size_t theirIndex = found - other->variables().begin();
        Whole theirs;
        Whole ours;
        HEDDLE_TRY(other->describeVariable(theirIndex, theirs));
        HEDDLE_TRY(describeVariable(i, ours));
        if (theirs.memory.size() != ours.memory.size()) continue;
        if (found->tensor < 0) HEDDLE_TRY(other->gatherVariable(theirIndex, theirs));
        const std::byte* value =
            found->tensor < 0 ? theirs.memory.data() : other->variable(theirIndex).data();
        std::copy_n(value, ours.memory.size(), ours.memory.data());
        std::copy_n(value, variable(i).size(), variable(i).data());
        HEDDLE_TRY(scatterVariable(i, ours));
      }
      return {};
    });
  }

  void setProfiler(Profiler* profiler) override {
    profiler_.profiler = profiler;
    for (const LocalDevice& device : runner_->devices()) {
      device.instance->setProfiler(profiler != nullptr ? &profiler_ : nullptr);
    }
  }

 private:
  struct Entry {
    std::vector<Whole> inputs;
    std::vector<Whole> outputs;
    /// The blocks that are not parts of their inputs, by position.
    std::vector<std::pair<const LocalDevice*, size_t>> copiedInputs;
    bool isSized = false;
    bool isBound = false;
  };

  const std::vector<Variable>& variables() const { return module().program().variables; }
  Post& post() const { return runner_->world().post(); }

  Status round(size_t purpose, FunctionRef<Status()> work) const {
    return post().round(post().otherRanks(), ~(runner_->fingerprint() + purpose),
                        Post::Ending::kAgreed, work);
  }

  /// Each rank reads its own part of an input, so different inputs would give a mixture.
  uint64_t digestOfInputs(size_t index) const {
    if (post().otherRanks().empty()) return 0;
    Hasher hasher;
    const auto add = [&](const Slot& memory) {
      if (memory.isBacked()) hasher.add({memory.data(), memory.size()});
    };
    for (const Whole& whole : entries_[index].inputs) add(whole.memory);
    for (const auto& [variable, whole] : variableTensors_) add(whole.memory);
    return hasher.digest().low;
  }

  static TensorView viewOf(const Whole& whole) {
    return {whole.type, whole.shape, whole.memory.data(), whole.memory.size()};
  }

  void bind(size_t entry, Whole& whole, std::span<std::byte> memory) {
    whole.memory.bind(memory);
    // If there is no memory to return to, the next invoke says so.
    (void)whole.memory.resize(*host_, whole.memory.size());
    entries_[entry].isBound = false;
  }

  Status reset(Status (Instance::*method)()) {
    return round(0, [&]() -> Status {
      for (const LocalDevice& device : runner_->devices()) HEDDLE_TRY((*device.instance.*method)());
      return gatherVariableTensors();
    });
  }

  /// A rank knows the shapes of the outputs that its own devices make.
  Result<std::vector<Shape>> poolOutputShapes(size_t index) const {
    std::vector<Shape> shapes;
    std::string own;
    for (size_t i = 0; i < entries_[index].outputs.size(); ++i) {
      const ShapeView shape = runner_->outputShape(index, i);
      shapes.emplace_back(shape.begin(), shape.end());
      own += textOf(std::as_bytes(shape));
    }
    HEDDLE_ASSIGN(const std::vector<std::string> all, runner_->world().allGather(own));
    for (const std::string& theirs : all) {
      if (theirs.size() != own.size())
        return invalidArgument("the ranks' models have different outputs");
      const char* next = theirs.data();
      for (Shape& shape : shapes) {
        for (int64_t& dim : shape) {
          if (dim == kDynamicDim) std::memcpy(&dim, next, sizeof(dim));
          next += sizeof(dim);
        }
      }
    }
    return shapes;
  }

  Status describePorts(size_t index, std::span<const Shape> outputShapes) {
    Entry& entry = entries_[index];
    const MeshRunner::Entry& ports = runner_->entry(index);
    const EntryPoint& infos = module().reflection().entries[index];
    for (size_t i = 0; i < entry.inputs.size(); ++i) {
      HEDDLE_TRY(
          describe(entry.inputs[i], ports.inputs[i], infos.inputs[i].type, ports.inputShapes[i])
              .within(infos.inputs[i].name));
    }
    for (size_t i = 0; i < entry.outputs.size(); ++i) {
      HEDDLE_TRY(
          describe(entry.outputs[i], ports.outputs[i], infos.outputs[i].type, outputShapes[i])
              .within(infos.outputs[i].name));
      entry.outputs[i].isSizedByData =
          !isKnown(outputShapes[i]) || infos.outputs[i].type == ElementType::kString;
    }
    return {};
  }

  Status describeVariable(size_t index, Whole& whole) const {
    const Variable& variable = variables()[index];
    if (variable.layout)
      return describe(whole, runner_->portOf(*variable.layout), variable.type, variable.shape);
    return describe(whole, {Layout::replicated(runner_->meshes().front(), 1)}, ElementType::kUInt8,
                    Shape{static_cast<int64_t>(variable.bytes)});
  }

  Status describe(Whole& whole, const MeshRunner::Port& port, ElementType type,
                  ShapeView shape) const {
    const Layout& layout = port.layout;
    whole.isSplit = !layout.isReplicated();
    if (layout.mesh.groupSize(layout.sumAxes) > 1 || (whole.isSplit && bitsOf(type) < 8)) {
      return unsupported("a whole tensor of {} cannot have the layout {}", nameOf(type),
                         layout.spec());
    }
    whole.port = port;
    whole.type = type;
    whole.routes = routesOf(port);
    whole.setShape(shape);
    if (type == ElementType::kString) return {};
    int64_t bytes = 0;
    if (isKnown(shape)) {
      HEDDLE_ASSIGN(bytes, byteSize(type, shape));
    }
    return whole.memory.resize(*host_, bytes);
  }

  /// A rank that holds no replica of a shard gets it from one of those that do.
  std::vector<Route> routesOf(const MeshRunner::Port& port) const {
    const World& world = runner_->world();
    const Mesh& mesh = port.layout.mesh;
    const Layout::Axes replicaAxes = port.layout.replicaAxes();
    std::vector<Route> routes;
    for (int32_t position = 0; position < mesh.size(); ++position) {
      if (mesh.memberOf(position, replicaAxes) != 0) continue;
      Route& route = routes.emplace_back(Route{position});
      std::vector<int32_t> holders;
      for (int32_t replica = 0; replica < mesh.groupSize(replicaAxes); ++replica) {
        const int32_t holder = mesh.peerOf(position, replicaAxes, replica);
        holders.push_back(world.rankOf(mesh.ids()[holder]));
        const std::optional<size_t> local = mesh.localIndexOf(holder);
        if (local && route.source == nullptr) route.source = runner_->firstOn(port.mesh) + *local;
      }
      route.fromRank = holders[world.rank() % holders.size()];
      for (int32_t rank = 0; rank < world.rankCount(); ++rank) {
        if (holders[rank % holders.size()] == world.rank() &&
            std::ranges::count(holders, rank) == 0) {
          route.toRanks.push_back(rank);
        }
      }
    }
    return routes;
  }

  /// Lets devices read and write the whole tensors' own memory wherever they can.
  Status bindDevices(size_t index) {
    Entry& entry = entries_[index];
    entry.copiedInputs.clear();
    for (size_t i = 0; i < entry.inputs.size(); ++i) {
      const Whole& whole = entry.inputs[i];
      HEDDLE_TRY(checkBacked("input", i, whole));
      for (const LocalDevice& device : runner_->devices()) {
        if (device.mesh != whole.port.mesh) continue;
        const std::span<std::byte> memory = whole.inPlace(whole.shards[device.local]);
        device.instance->bindInput(index, i, memory);
        if (memory.data() == nullptr) entry.copiedInputs.emplace_back(&device, i);
      }
    }
    // A device sees only its own blocks, and another's may overlap them.
    staging_.plan(
        entry.inputs.size(), [&](size_t i) { return entry.inputs[i].memory.extent(); },
        entry.outputs.size(), [&](size_t i) { return entry.outputs[i].memory.extent(); });
    for (size_t i = 0; i < entry.outputs.size(); ++i) {
      const Whole& whole = entry.outputs[i];
      for (const LocalDevice& device : runner_->devices())
        device.instance->bindOutput(index, i, {});
      if (whole.isSizedByData) continue;
      HEDDLE_TRY(checkBacked("output", i, whole));
      for (const Route& route : whole.routes) {
        if (route.source != nullptr && !staging_.isStaged(i))
          route.source->instance->bindOutput(index, i, whole.inPlace(route.region));
      }
    }
    entry.isBound = true;
    return {};
  }

  static Status checkBacked(std::string_view role, size_t position, const Whole& whole) {
    if (whole.memory.isBacked()) return {};
    return invalidArgument("{} {} needs {} bytes, but its buffer has {}", role, position,
                           whole.memory.size(), whole.memory.capacity());
  }

  Status gatherOutputs(size_t index) {
    std::vector<Whole>& outputs = entries_[index].outputs;
    // All sends come first, so that no rank waits for one output before it offers the next.
    for (size_t i = 0; i < outputs.size(); ++i) {
      for (size_t route = 0; route < outputs[i].routes.size(); ++route) {
        const LocalDevice* source = outputs[i].routes[route].source;
        if (source == nullptr) continue;
        HEDDLE_TRY(offer(outputs[i], kOutputTopic, i, route, source->instance->output(index, i)));
      }
    }
    // One output is complete before the next, which may overlap it.
    for (size_t i = 0; i < outputs.size(); ++i) {
      for (size_t route = 0; route < outputs[i].routes.size(); ++route) {
        const LocalDevice* source = outputs[i].routes[route].source;
        if (source == nullptr) continue;
        HEDDLE_TRY(insert(outputs[i], i, route, source->instance->output(index, i)));
      }
      HEDDLE_TRY(collect(outputs[i], kOutputTopic, i));
    }
    return {};
  }

  Status gatherVariableTensors() {
    for (auto& [index, whole] : variableTensors_) HEDDLE_TRY(gatherVariable(index, whole));
    return {};
  }

  Status gatherVariable(size_t index, Whole& whole) const {
    block_.resize(variables()[index].bytes);
    for (size_t route = 0; route < whole.routes.size(); ++route) {
      const LocalDevice* source = whole.routes[route].source;
      if (source == nullptr) continue;
      HEDDLE_TRY(source->instance->readVariable(index, block_.data()));
      const TensorView block = {whole.type, whole.shape, block_.data(), block_.size()};
      HEDDLE_TRY(offer(whole, kVariableTopic, index, route, block));
      HEDDLE_TRY(insert(whole, index, route, block));
    }
    return collect(whole, kVariableTopic, index);
  }

  Status scatterVariable(size_t index, const Whole& whole) const {
    block_.resize(variables()[index].bytes);
    for (const LocalDevice& device : runner_->devices()) {
      if (variables()[index].layout && device.mesh != whole.port.mesh) continue;
      whole.copyToBlock(device.local, block_.data());
      HEDDLE_TRY(device.instance->writeVariable(index, block_.data()));
    }
    return {};
  }

  static Address addressOf(uint32_t topic, size_t tensor, size_t route) {
    return {topic, 0, static_cast<int32_t>(tensor), static_cast<int32_t>(route)};
  }

  /// Sends a local block, after the whole's shape, to those who lack it.
  Status offer(const Whole& whole, uint32_t topic, size_t tensor, size_t route,
               const TensorView& block) const {
    const Bytes dims = std::as_bytes(block.shape);
    for (const int32_t rank : whole.routes[route].toRanks) {
      HEDDLE_ASSIGN(PacketPointer packet,
                    post().pool().take(addressOf(topic, tensor, route), dims.size() + block.bytes));
      std::copy_n(block.data, block.bytes, std::ranges::copy(dims, packet->data()).out);
      HEDDLE_TRY(post().send(rank, std::move(packet)));
    }
    return {};
  }

  Status collect(Whole& whole, uint32_t topic, size_t tensor) const {
    for (size_t route = 0; route < whole.routes.size(); ++route) {
      if (whole.routes[route].source != nullptr) continue;
      HEDDLE_ASSIGN(const PacketPointer packet,
                    post().await(whole.routes[route].fromRank, addressOf(topic, tensor, route)));
      const size_t skipped = whole.shape.size() * sizeof(int64_t);
      if (packet->bytes < skipped)
        return invalidArgument("the ranks' models have different outputs");
      const ShapeView shape(reinterpret_cast<const int64_t*>(packet->data()), whole.shape.size());
      HEDDLE_TRY(insert(whole, tensor, route,
                        {whole.type, shape, packet->data() + skipped, packet->bytes - skipped}));
    }
    return {};
  }

  Status insert(Whole& whole, size_t tensor, size_t route, const TensorView& block) const {
    if (whole.isSizedByData) {
      if (!std::ranges::equal(block.shape, whole.shape)) whole.setShape(block.shape);
      HEDDLE_ASSIGN(const int64_t bytes, byteSize(whole.type, whole.shape));
      HEDDLE_TRY(
          whole.memory.resize(*host_, whole.type == ElementType::kString ? block.bytes : bytes));
      HEDDLE_TRY(checkBacked("output", tensor, whole));
    }
    const std::byte* begin = whole.memory.data();
    if (block.data >= begin && block.data < begin + whole.memory.size()) return {};
    HEDDLE_ASSIGN(const int64_t blockBytes, byteSize(whole.type, whole.blockShape));
    if (!std::ranges::equal(block.shape, whole.shape) ||
        block.bytes < static_cast<size_t>(blockBytes)) {
      return invalidArgument("devices disagree on a shape: {} or {}", formatShape(block.shape),
                             formatShape(whole.shape));
    }
    if (whole.isSplit) {
      const Region& region = whole.routes[route].region;
      copyBox(region.extents, whole.elementBytes(), whole.memory.data(),
              {whole.shape, region.start}, block.data, {whole.blockShape});
    } else {
      std::copy_n(block.data, whole.memory.size(), whole.memory.data());
    }
    return {};
  }

  std::shared_ptr<Device> host_ = openCpuDevice();
  SerialProfiler profiler_;
  std::unique_ptr<MeshRunner> runner_;
  std::vector<Entry> entries_;
  Staging staging_;
  std::map<size_t, Whole> variableTensors_;  ///< By index.
  mutable std::vector<std::byte> block_;     ///< Scratch.
};

}  // namespace

Result<std::unique_ptr<Instance>> createWholeInstance(std::shared_ptr<World> world,
                                                      std::shared_ptr<const Module> module,
                                                      const CallResolver& resolver) {
  if (module->program().meshes.empty())
    return invalidArgument("the module was not compiled for a mesh");
  std::unique_ptr<WholeInstance> instance;
  const auto create = [&]() -> Status {
    HEDDLE_ASSIGN(auto runner, MeshRunner::create(world, std::move(module), resolver));
    instance = std::make_unique<WholeInstance>(std::move(runner));
    return instance->initialize();
  };
  HEDDLE_TRY(world->agree(create()));
  HEDDLE_TRY(instance->publishVariables());
  return instance;
}

}  // namespace heddle::runtime
