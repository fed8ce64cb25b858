#include "runtime/vm/instance.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/text.h"
#include "runtime/vm/device_instance.h"
#include "runtime/vm/interpreter.h"
#include "runtime/vm/port.h"
#include "runtime/vm/staging.h"

namespace heddle::runtime {
namespace {

using bytecode::SlotLayout;

/// An entry point's state between invocations.
struct Entry {
  const EntryPoint* ports = nullptr;
  const Variant* variant = nullptr;  ///< Null until a resize has succeeded.
  Frame frame;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Staging staging;
  bool hasMoved = true;  ///< Whether a port's memory may have changed since `staging` was planned.
  std::vector<Shape> inputShapes;
  std::vector<ShapeView> outputShapes;  ///< Into frame.outputDims.
  // What users see of strings, for each position. The slots hold ids.
  std::vector<std::span<std::byte>> inputStrings;
  std::vector<std::vector<std::byte>> outputStrings;
};

bool isString(const TensorInfo& port) { return port.type == ElementType::kString; }

std::span<StringPool::Id> idsIn(const Slot& slot) {
  return TensorView{.data = slot.data(), .bytes = slot.size()}.as<StringPool::Id>();
}

Status tooSmall(std::string_view side, size_t position, const Port& port) {
  if (port.visible().isBacked()) {
    return failure(StatusCode::kUnavailable, "out of memory for {} {}", side, position);
  }
  return invalidArgument("{} {} needs {} bytes, but its buffer has {}", side, position,
                         port.visible().size(), port.visible().capacity());
}

std::string formatShapes(std::span<const Shape> shapes) {
  return joined(shapes, ", ", formatShape);
}

class VmInstance final : public DeviceInstance {
 public:
  VmInstance(std::shared_ptr<ThreadPool> pool, std::shared_ptr<const Module> module,
             const Seat& seat)
      : pool_(std::move(pool)), module_(std::move(module)), seat_(seat) {
    if (!program().meshes.empty()) {
      constantsIndex_ = program().meshes[seat.mesh].localIndexOf(seat.position).value_or(0);
    }
  }

  Status initialize(const CallResolver& resolver) {
    HEDDLE_ASSIGN(queue_, device().createQueue(*pool_));
    HEDDLE_TRY(resolveCalls(resolver));
    if (!program().collectives.empty()) {
      HEDDLE_ASSIGN(communicator_, Communicator::create(program(), seat_, device(), *queue_));
    }
    interpreter_.emplace(*module_, *queue_, callers_, seat_, communicator_.get());
    variables_.resize(program().variables.size());
    for (size_t i = 0; i < variables_.size(); ++i) {
      const Variable& variable = program().variables[i];
      const bool isHere = !variable.layout || isOnOwnMesh(*variable.layout);
      HEDDLE_TRY(variables_[i].resize(device(), isHere ? variable.bytes : 0));
      // Programs read and write these between invocations.
      if (variable.tensor < 0 || !isHere || device().sharesHostMemory()) continue;
      Port& port = variableTensors_.try_emplace(i, device(), variables_[i]).first->second;
      HEDDLE_TRY(port.resize(variable.bytes));
    }
    entries_.resize(program().functions.size());
    for (size_t i = 0; i < entries_.size(); ++i) initializeEntry(i);
    // New memory is zeroed already, and untouched pages cost nothing.
    return resetVariables([](const Variable& variable) {
      return variable.initialOffset >= 0 || !variable.deviceOffsets.empty();
    });
  }

  const Module& module() const override { return *module_; }

  Status resize(size_t index, std::span<const Shape> shapes) override {
    Entry& entry = entries_[index];
    HEDDLE_ASSIGN(const Variant* variant,
                  selectVariant(program().functions[index], *entry.ports, shapes, seat_.mesh));
    HEDDLE_ASSIGN(Frame shaped, runShapeCode(*variant, entry.frame.layout, shapes));

    entry.variant = nullptr;
    entry.hasMoved = true;
    entry.frame.registers = std::move(shaped.registers);
    entry.frame.outputDims = std::move(shaped.outputDims);
    entry.inputShapes = std::vector(shapes.begin(), shapes.end());
    ShapeView dims = entry.frame.outputDims;
    for (size_t i = 0; i < entry.outputShapes.size(); ++i) {
      entry.outputShapes[i] = dims.first(variant->outputShapes[i].size());
      dims = dims.subspan(entry.outputShapes[i].size());
    }
    HEDDLE_TRY(allocate(entry, *variant));
    entry.variant = variant;
    return {};
  }

  TensorView input(size_t index, size_t position) const override {
    const Entry& entry = entries_[index];
    return viewOf(entry.ports->inputs[position], entry.inputShapes[position],
                  entry.inputs[position].visible(), entry.inputStrings[position]);
  }

  TensorView output(size_t index, size_t position) const override {
    const Entry& entry = entries_[index];
    return viewOf(entry.ports->outputs[position], entry.outputShapes[position],
                  entry.outputs[position].visible(), entry.outputStrings[position]);
  }

  void bindInput(size_t index, size_t position, std::span<std::byte> memory) override {
    Entry& entry = entries_[index];
    if (isString(entry.ports->inputs[position])) {
      entry.inputStrings[position] = memory;
    } else {
      entry.inputs[position].bind(memory);
    }
    entry.hasMoved = true;
  }

  void bindOutput(size_t index, size_t position, std::span<std::byte> memory) override {
    Entry& entry = entries_[index];
    if (!isString(entry.ports->outputs[position])) entry.outputs[position].bind(memory);
    entry.hasMoved = true;
  }

  Status invoke(size_t index) override {
    interpreter_->setCancelled(false);
    Status ran = begin(index);
    if (ran.ok()) ran = interpreter_->run(running_->variant->mainCode, running_->frame);
    return end(ran);
  }

  Status begin(size_t index) override {
    Entry& entry = entries_[index];
    running_ = &entry;
    interpreter_->reset();
    if (communicator_) communicator_->reset();
    if (entry.variant == nullptr) return invalidArgument("the inputs have no shapes yet");
    if (entry.hasMoved) HEDDLE_TRY(stageOutputs(entry));
    HEDDLE_TRY(takeInputs(entry));
    entry.frame.slots[SlotLayout::kArena].alias({arena_.data(), arena_.capacity()});
    entry.frame.pc = 0;
    hasReturned_.store(false, std::memory_order_relaxed);
    return upload(entry);
  }

  Result<Progress> resume() override {
    const bool wasSuspended = interpreter_->isSuspended();
    const uint64_t awaited = interpreter_->awaitCount();
    const Status ran = interpreter_->run(running_->variant->mainCode, running_->frame);
    // The thread goes on to another device.
    const Status finished = device().sharesHostMemory() ? queue_->finish() : Status();
    HEDDLE_TRY(ran);
    HEDDLE_TRY(finished);
    if (interpreter_->isSuspended()) {
      return wasSuspended && awaited == interpreter_->awaitCount() ? Progress::kStuck
                                                                   : Progress::kSuspended;
    }
    if (communicator_ && communicator_->hasUnfinished()) {
      return Status(StatusCode::kInternal, "the program ended before a collective did");
    }
    hasReturned_.store(true, std::memory_order_relaxed);
    return Progress::kDone;
  }

  bool isComputing() const override {
    return !hasReturned_.load(std::memory_order_relaxed) && !interpreter_->isSuspended();
  }

  Status end(const Status& status) override {
    Entry& entry = *running_;
    const Status ran = status.ok() ? download(entry) : status;
    const Status finished = queue_->finish();
    if (!ran.ok() || !finished.ok()) return ran.ok() ? finished : ran;
    for (size_t i = 0; i < entry.outputStrings.size(); ++i) {
      if (!isString(entry.ports->outputs[i])) continue;
      HEDDLE_TRY(strings_.pack(idsIn(entry.outputs[i].visible()), entry.outputStrings[i]));
    }
    return {};
  }

  void cancel() override { interpreter_->setCancelled(true); }

  Status resetVariableTensors() override {
    return resetVariables([](const Variable& variable) { return variable.tensor >= 0; });
  }

  Status resetState() override {
    for (Caller& caller : callers_) caller.reset();
    return resetVariables([](const Variable&) { return true; });
  }

  std::span<std::byte> variable(size_t index) const override {
    const auto port = variableTensors_.find(index);
    const Slot& slot = port != variableTensors_.end() ? port->second.visible() : variables_[index];
    return {slot.data(), slot.size()};
  }

  Status copyVariablesFrom(const Instance& other) override {
    const std::vector<Variable>& theirs = other.module().program().variables;
    for (size_t i = 0; i < variables_.size(); ++i) {
      const Variable& ours = program().variables[i];
      const auto found = std::ranges::find(theirs, ours.name, &Variable::name);
      if (found == theirs.end() || found->bytes != ours.bytes) continue;
      HEDDLE_TRY(queue_->copy(variable(i).data(), other.variable(found - theirs.begin()).data(),
                              ours.bytes));
    }
    return queue_->finish();
  }

  std::span<std::byte> outputOnDevice(size_t index, size_t position) const override {
    const Frame& frame = entries_[index].frame;
    const Slot& slot = frame.slots[frame.layout.output(position)];
    return {slot.data(), slot.size()};
  }

  Status readVariable(size_t index, std::byte* host) override {
    HEDDLE_TRY(queue_->copy(host, variable(index).data(), variable(index).size()));
    return queue_->finish();
  }

  Status writeVariable(size_t index, const std::byte* host) override {
    HEDDLE_TRY(queue_->copy(variable(index).data(), host, variable(index).size()));
    return queue_->finish();
  }

  int64_t cost() const override { return interpreter_->cost(); }
  const Communicator* communicator() const override { return communicator_.get(); }

  void setProfiler(Profiler* profiler) override { interpreter_->setProfiler(profiler); }

 private:
  const Program& program() const { return module_->program(); }
  Device& device() const { return module_->device(); }
  std::span<std::byte> constants() const {
    return {module_->constants(), module_->constantBytes()};
  }

  bool isOnOwnMesh(const Layout& layout) const {
    return layout.mesh == program().meshes[seat_.mesh];
  }

  Status resolveCalls(const CallResolver& resolver) {
    std::set<std::string> missing;
    callers_.reserve(program().calls.size());
    for (const CallSite& site : program().calls) {
      Result<std::unique_ptr<ExternalCall>> callee = resolver ? resolver(site) : nullptr;
      if (!callee.ok()) return callee.status().within(site.name);
      if (*callee == nullptr) missing.insert(site.name);
      callers_.emplace_back(site, std::move(*callee), *module_, *queue_, strings_);
    }
    if (missing.empty()) return {};
    return failure(StatusCode::kNotFound, "the module calls operators that are not registered: {}",
                   joined(missing, ", ", std::identity()));
  }

  void initializeEntry(size_t index) {
    Entry& entry = entries_[index];
    entry.ports = &module_->reflection().entries[index];
    const auto inputs = static_cast<uint32_t>(entry.ports->inputs.size());
    const auto outputs = static_cast<uint32_t>(entry.ports->outputs.size());
    entry.inputShapes.resize(inputs);
    entry.inputStrings.resize(inputs);
    entry.outputShapes.resize(outputs);
    entry.outputStrings.resize(outputs);

    uint32_t buffers = 0;
    for (const Variant& variant : program().functions[index].variants) {
      buffers = std::max(buffers, variant.bufferCount);
    }
    Frame& frame = entry.frame;
    frame.layout = {static_cast<uint32_t>(variables_.size()), inputs, outputs};
    frame.slots.resize(frame.layout.buffer(buffers));
    frame.slots[SlotLayout::kConstants].alias(constants());
    for (size_t i = 0; i < variables_.size(); ++i) {
      frame.slots[SlotLayout::variable(i)].alias({variables_[i].data(), variables_[i].size()});
    }
    for (uint32_t i = 0; i < inputs; ++i) {
      entry.inputs.emplace_back(device(), frame.slots[frame.layout.input(i)]);
    }
    for (uint32_t i = 0; i < outputs; ++i) {
      entry.outputs.emplace_back(device(), frame.slots[frame.layout.output(i)]);
    }
  }

  /// Works in a frame of its own, so that a failure changes nothing.
  Result<Frame> runShapeCode(const Variant& variant, SlotLayout layout,
                             std::span<const Shape> shapes) {
    Frame frame = {.layout = layout, .registers = variant.registers};
    frame.slots.emplace_back().alias(constants());
    for (const DeviceConstant& constant : variant.deviceConstants) {
      frame.registers[constant.offsetRegister] = constant.offsets[constantsIndex_];
    }
    auto next = frame.registers.begin();
    for (const Shape& shape : shapes) next = std::ranges::copy(shape, next).out;
    for (const Shape& shape : variant.outputShapes) {
      frame.outputDims.insert(frame.outputDims.end(), shape.begin(), shape.end());
    }
    interpreter_->setCancelled(false);
    if (const Status status = interpreter_->run(variant.shapeCode, frame); !status.ok()) {
      return status.within("with inputs of shapes " + formatShapes(shapes));
    }
    return frame;
  }

  Status allocate(Entry& entry, const Variant& variant) {
    const auto resizePort = [&](Port& port, const TensorInfo& info, ShapeView shape,
                                const Layout* split) -> Status {
      int64_t bytes = 0;
      if (std::ranges::count(shape, kDynamicDim) == 0 &&
          (split == nullptr || isOnOwnMesh(*split))) {
        HEDDLE_ASSIGN(bytes, byteSize(storedType(info.type),
                                      split != nullptr ? split->blockShape(shape) : shape));
      }
      return port.resize(bytes);
    };
    const SlotLayout& layout = entry.frame.layout;
    const bool isSharded = !program().meshes.empty();
    for (uint32_t i = 0; i < layout.inputs; ++i) {
      HEDDLE_TRY(resizePort(entry.inputs[i], entry.ports->inputs[i], entry.inputShapes[i],
                            isSharded ? &variant.inputLayouts[i] : nullptr));
    }
    for (uint32_t i = 0; i < layout.outputs; ++i) {
      HEDDLE_TRY(resizePort(entry.outputs[i], entry.ports->outputs[i], entry.outputShapes[i],
                            isSharded ? &variant.outputLayouts[i] : nullptr));
      entry.outputStrings[i].clear();
    }
    if (arena_.data() != nullptr && variant.arenaBytes <= arena_.capacity()) return {};
    // The other entry points keep the old arena if there is no memory for a larger one.
    Slot larger;
    HEDDLE_TRY(larger.resize(device(), variant.arenaBytes));
    arena_ = std::move(larger);
    return {};
  }

  static TensorView viewOf(const TensorInfo& port, ShapeView shape, const Slot& slot,
                           Bytes strings) {
    if (!isString(port)) return {port.type, shape, slot.data(), slot.size()};
    return {port.type, shape, const_cast<std::byte*>(strings.data()), strings.size()};
  }

  static Status stageOutputs(Entry& entry) {
    entry.staging.plan(
        entry.inputs.size(), [&](size_t i) { return entry.inputs[i].visible().extent(); },
        entry.outputs.size(), [&](size_t i) { return entry.outputs[i].visible().extent(); },
        entry.variant->aliases);
    for (size_t i = 0; i < entry.outputs.size(); ++i) {
      HEDDLE_TRY(entry.outputs[i].setStaged(entry.staging.isStaged(i)));
    }
    entry.hasMoved = false;
    return {};
  }

  Status takeInputs(Entry& entry) {
    for (size_t i = 0; i < entry.inputs.size(); ++i) {
      if (!entry.inputs[i].isBacked()) return tooSmall("input", i, entry.inputs[i]);
    }
    for (size_t i = 0; i < entry.outputs.size(); ++i) {
      // Bytecode sizes the outputs that are not static, and they are checked then.
      if (!entry.outputs[i].isBacked() &&
          std::ranges::count(entry.variant->outputShapes[i], kDynamicDim) == 0) {
        return tooSmall("output", i, entry.outputs[i]);
      }
    }
    strings_.clear();
    for (size_t i = 0; i < entry.inputs.size(); ++i) {
      if (!isString(entry.ports->inputs[i])) continue;
      if (!program().meshes.empty() && !isOnOwnMesh(entry.variant->inputLayouts[i])) continue;
      HEDDLE_TRY(strings_.intern(entry.inputStrings[i], idsIn(entry.inputs[i].visible())));
    }
    return {};
  }

  Status upload(const Entry& entry) {
    for (const Port& port : entry.inputs) HEDDLE_TRY(port.upload(*queue_));
    for (const auto& [index, port] : variableTensors_) HEDDLE_TRY(port.upload(*queue_));
    return {};
  }

  Status download(Entry& entry) {
    for (auto& [index, port] : variableTensors_) HEDDLE_TRY(port.download(*queue_));
    for (size_t i = 0; i < entry.outputs.size(); ++i) {
      HEDDLE_TRY(entry.outputs[i].download(*queue_));
      if (!entry.outputs[i].isBacked()) return tooSmall("output", i, entry.outputs[i]);
    }
    return {};
  }

  Status resetVariables(bool (*isChosen)(const Variable&)) {
    for (size_t i = 0; i < variables_.size(); ++i) {
      const Variable& variable = program().variables[i];
      const std::span<std::byte> memory = this->variable(i);
      if (!isChosen(variable) || memory.empty()) continue;
      const int64_t first = variable.deviceOffsets.empty()
                                ? variable.initialOffset
                                : variable.deviceOffsets[constantsIndex_];
      HEDDLE_TRY(first < 0
                     ? queue_->zero(memory.data(), memory.size())
                     : queue_->copy(memory.data(), constants().data() + first, memory.size()));
    }
    return queue_->finish();
  }

  std::shared_ptr<ThreadPool> pool_;
  std::shared_ptr<const Module> module_;
  Seat seat_;
  size_t constantsIndex_ = 0;  ///< Among the devices whose constants the module holds.
  std::unique_ptr<Queue> queue_;
  std::unique_ptr<Communicator> communicator_;
  StringPool strings_;
  std::vector<Caller> callers_;
  std::optional<Interpreter> interpreter_;
  std::vector<Slot> variables_;
  std::map<size_t, Port> variableTensors_;  ///< Those that the host cannot reach, by index.
  Slot arena_;                              ///< One entry point runs at a time, so they share it.
  std::vector<Entry> entries_;
  Entry* running_ = nullptr;
  std::atomic<bool> hasReturned_ = true;
};

}  // namespace

Result<const Variant*> selectVariant(const Function& function, const EntryPoint& ports,
                                     std::span<const Shape> shapes, uint32_t mesh) {
  if (!function.refusal.empty()) return unsupported("{}", function.refusal);
  if (shapes.size() != ports.inputs.size()) {
    return invalidArgument("expected {} input shapes, got {}", ports.inputs.size(), shapes.size());
  }
  for (size_t i = 0; i < shapes.size(); ++i) {
    HEDDLE_TRY(byteSize(storedType(ports.inputs[i].type), shapes[i]).status());
    if (std::ranges::any_of(shapes[i], [](int64_t dim) { return dim > INT32_MAX; })) {
      return invalidArgument("input {} has too large a shape, {}", i, formatShape(shapes[i]));
    }
  }
  std::string accepted;
  for (const Variant& variant : function.variants) {
    if (variant.mesh != mesh) continue;
    if (std::ranges::equal(shapes, variant.inputShapes, fitsPattern)) return &variant;
    accepted += (accepted.empty() ? "" : " or ") + formatShapes(variant.inputShapes);
  }
  return failure(StatusCode::kNotFound, "the module takes inputs of shapes {}, not {}", accepted,
                 formatShapes(shapes));
}

Result<std::unique_ptr<DeviceInstance>> DeviceInstance::create(std::shared_ptr<ThreadPool> pool,
                                                               std::shared_ptr<const Module> module,
                                                               const CallResolver& resolver,
                                                               const Seat& seat) {
  const std::vector<Mesh>& meshes = module->program().meshes;
  if (!meshes.empty() && meshes[seat.mesh].driver() != module->device().driver()) {
    return invalidArgument("the mesh {} cannot run on {}", meshes[seat.mesh].str(),
                           module->device().driver());
  }
  auto instance = std::make_unique<VmInstance>(std::move(pool), std::move(module), seat);
  HEDDLE_TRY(instance->initialize(resolver));
  return instance;
}

Result<std::unique_ptr<Instance>> Instance::create(std::shared_ptr<Context> context,
                                                   std::shared_ptr<const Module> module,
                                                   const CallResolver& resolver) {
  if (const std::vector<Mesh>& meshes = module->program().meshes; !meshes.empty()) {
    return invalidArgument("the module was compiled for the mesh {}", meshes.front().str());
  }
  ThreadPool* pool = &context->pool();
  HEDDLE_ASSIGN(
      std::unique_ptr<Instance> instance,
      DeviceInstance::create({std::move(context), pool}, std::move(module), resolver, {}));
  return instance;
}

}  // namespace heddle::runtime
