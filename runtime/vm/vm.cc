#include "runtime/vm/vm.h"

#include <algorithm>
#include <set>

#include "core/base/text.h"

namespace heddle::runtime {
namespace {

using bytecode::SlotLayout;

bool isString(const TensorInfo& port) { return port.type == ElementType::kString; }

std::span<StringPool::Id> idsIn(const Slot& slot) {
  return TensorView{.data = slot.data(), .bytes = slot.size()}.as<StringPool::Id>();
}

TensorView viewOf(const TensorInfo& port, ShapeView shape, const Slot& slot, Bytes strings) {
  if (!isString(port)) return {port.type, shape, slot.data(), slot.size()};
  return {port.type, shape, const_cast<std::byte*>(strings.data()), strings.size()};
}

std::string formatShapes(std::span<const Shape> shapes) {
  return joined(shapes, ", ", formatShape);
}

}  // namespace

Result<std::unique_ptr<Vm>> Vm::create(std::shared_ptr<ThreadPool> pool,
                                       std::shared_ptr<const Module> module,
                                       const CallResolver& resolver,
                                       const DeviceAssignment& assignment) {
  auto self = std::make_unique<Vm>();
  if (!module->program().meshes.empty()) {
    const Mesh& mesh = module->program().meshes[assignment.mesh];
    if (mesh.driver() != module->device().driver()) {
      return invalidArgument("the mesh {} cannot run on {}", mesh.str(), module->device().driver());
    }
    self->constantsIndex_ = mesh.localIndexOf(assignment.position).value_or(0);
  }
  self->pool_ = std::move(pool);
  self->module_ = std::move(module);
  self->assignment_ = assignment;
  HEDDLE_TRY(self->initialize(resolver));
  return self;
}

Status Vm::initialize(const CallResolver& resolver) {
  HEDDLE_ASSIGN(queue_, device().createQueue(*pool_));
  HEDDLE_TRY(resolveCalls(resolver));
  if (!program().collectives.empty()) {
    HEDDLE_ASSIGN(communicator_, Communicator::create(program(), assignment_, device(), *queue_));
  }
  interpreter_.emplace(*module_, *queue_, callers_, assignment_, communicator_.get());
  variables_.resize(program().variables.size());
  for (size_t i = 0; i < variables_.size(); ++i) {
    const Variable& variable = program().variables[i];
    const bool isHere = !variable.layout || isOnOwnMesh(*variable.layout);
    HEDDLE_TRY(variables_[i].resize(device(), isHere ? variable.bytes : 0));
    // Programs read and write these between invocations.
    if (variable.tensor < 0 || !isHere || device().sharesHostMemory()) continue;
    Port& port = visibleVariables_.try_emplace(i, device(), variables_[i]).first->second;
    HEDDLE_TRY(port.resize(variable.bytes));
  }
  entries_.resize(program().functions.size());
  for (size_t i = 0; i < entries_.size(); ++i) initializeEntry(i);
  // New memory is zeroed already, and untouched pages cost nothing.
  return resetVariables([](const Variable& variable) {
    return variable.initialOffset >= 0 || !variable.deviceOffsets.empty();
  });
}

Status Vm::resize(size_t index, std::span<const Shape> shapes) {
  Entry& entry = entries_[index];
  HEDDLE_ASSIGN(const Variant* variant, selectVariant(*module_, index, shapes, assignment_.mesh));
  HEDDLE_ASSIGN(Frame shaped, runShapeCode(*variant, entry.frame.layout, shapes));

  entry.variant = nullptr;
  entry.hasMoved = true;
  entry.frame.registers = std::move(shaped.registers);
  entry.frame.outputDims = std::move(shaped.outputDims);
  entry.inputShapes.assign(shapes.begin(), shapes.end());
  ShapeView dims = entry.frame.outputDims;
  for (size_t i = 0; i < entry.outputShapes.size(); ++i) {
    entry.outputShapes[i] = dims.first(variant->outputShapes[i].size());
    dims = dims.subspan(entry.outputShapes[i].size());
  }
  HEDDLE_TRY(allocate(entry, *variant));
  entry.variant = variant;
  return {};
}

TensorView Vm::input(size_t index, size_t position) const {
  const Entry& entry = entries_[index];
  return viewOf(entry.ports->inputs[position], entry.inputShapes[position],
                entry.inputs[position].visible(), entry.inputStrings[position]);
}

TensorView Vm::output(size_t index, size_t position) const {
  const Entry& entry = entries_[index];
  return viewOf(entry.ports->outputs[position], entry.outputShapes[position],
                entry.outputs[position].visible(), entry.outputStrings[position]);
}

void Vm::bindInput(size_t index, size_t position, std::span<std::byte> memory) {
  Entry& entry = entries_[index];
  if (isString(entry.ports->inputs[position])) {
    entry.inputStrings[position] = memory;
  } else {
    entry.inputs[position].bind(memory);
  }
  entry.hasMoved = true;
}

void Vm::bindOutput(size_t index, size_t position, std::span<std::byte> memory) {
  Entry& entry = entries_[index];
  if (!isString(entry.ports->outputs[position])) entry.outputs[position].bind(memory);
  entry.hasMoved = true;
}

Status Vm::invoke(size_t index) {
  interpreter_->setCancelled(false);
  Status ran = begin(index);
  if (ran.ok()) ran = interpreter_->run(running_->variant->mainCode, running_->frame);
  return end(ran);
}

Status Vm::begin(size_t index) {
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

Result<Vm::Progress> Vm::resume() {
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

bool Vm::isComputing() const {
  return !hasReturned_.load(std::memory_order_relaxed) && !interpreter_->isSuspended();
}

Status Vm::end(const Status& status) {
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

void Vm::resetCalls() {
  for (Caller& caller : callers_) caller.reset();
}

std::span<std::byte> Vm::variable(size_t index) const {
  const auto port = visibleVariables_.find(index);
  const Slot& slot = port != visibleVariables_.end() ? port->second.visible() : variables_[index];
  return {slot.data(), slot.size()};
}

Status Vm::copy(std::byte* to, Bytes from) {
  HEDDLE_TRY(queue_->copy(to, from.data(), from.size()));
  return queue_->finish();
}

Status Vm::resolveCalls(const CallResolver& resolver) {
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

void Vm::initializeEntry(size_t index) {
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
Result<Frame> Vm::runShapeCode(const Variant& variant, SlotLayout layout,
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

Status Vm::allocate(Entry& entry, const Variant& variant) {
  const auto resizePort = [&](Port& port, const TensorInfo& info, ShapeView shape,
                              const Layout* split) -> Status {
    int64_t bytes = 0;
    if (std::ranges::count(shape, kDynamicDim) == 0 && (split == nullptr || isOnOwnMesh(*split))) {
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

/// Also checks the ports' memory, which changes only when they move.
Status Vm::stageOutputs(Entry& entry) {
  entry.staging.plan(
      entry.inputs.size(), [&](size_t i) { return entry.inputs[i].visible().extent(); },
      entry.outputs.size(), [&](size_t i) { return entry.outputs[i].visible().extent(); },
      entry.variant->aliases);
  for (size_t i = 0; i < entry.outputs.size(); ++i) {
    HEDDLE_TRY(entry.outputs[i].setStaged(entry.staging.isStaged(i)));
  }
  for (size_t i = 0; i < entry.inputs.size(); ++i) {
    if (!entry.inputs[i].isBacked()) return bufferTooSmall("input", i, entry.inputs[i].visible());
  }
  for (size_t i = 0; i < entry.outputs.size(); ++i) {
    // Bytecode sizes the outputs that are not static, and they are checked then.
    if (!entry.outputs[i].isBacked() &&
        std::ranges::count(entry.variant->outputShapes[i], kDynamicDim) == 0) {
      return bufferTooSmall("output", i, entry.outputs[i].visible());
    }
  }
  entry.hasMoved = false;
  return {};
}

inline Status Vm::takeInputs(Entry& entry) {
  strings_.clear();
  for (size_t i = 0; i < entry.inputs.size(); ++i) {
    if (!isString(entry.ports->inputs[i])) continue;
    if (!program().meshes.empty() && !isOnOwnMesh(entry.variant->inputLayouts[i])) continue;
    HEDDLE_TRY(strings_.intern(entry.inputStrings[i], idsIn(entry.inputs[i].visible())));
  }
  return {};
}

inline Status Vm::upload(const Entry& entry) {
  for (const Port& port : entry.inputs) HEDDLE_TRY(port.upload(*queue_));
  for (const auto& [index, port] : visibleVariables_) HEDDLE_TRY(port.upload(*queue_));
  return {};
}

inline Status Vm::download(Entry& entry) {
  for (auto& [index, port] : visibleVariables_) HEDDLE_TRY(port.download(*queue_));
  for (size_t i = 0; i < entry.outputs.size(); ++i) {
    HEDDLE_TRY(entry.outputs[i].download(*queue_));
    if (!entry.outputs[i].isBacked())
      return bufferTooSmall("output", i, entry.outputs[i].visible());
  }
  return {};
}

Status Vm::resetVariables(VariableFilter isChosen) {
  for (size_t i = 0; i < variables_.size(); ++i) {
    const Variable& variable = program().variables[i];
    const std::span<std::byte> memory = this->variable(i);
    if (!isChosen(variable) || memory.empty()) continue;
    const int64_t first = variable.deviceOffsets.empty() ? variable.initialOffset
                                                         : variable.deviceOffsets[constantsIndex_];
    HEDDLE_TRY(first < 0 ? queue_->zero(memory.data(), memory.size())
                         : queue_->copy(memory.data(), constants().data() + first, memory.size()));
  }
  return queue_->finish();
}

Result<const Variant*> selectVariant(const Module& module, size_t entry,
                                     std::span<const Shape> shapes, uint32_t mesh) {
  const Function& function = module.program().functions[entry];
  const EntryPoint& ports = module.reflection().entries[entry];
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
  for (const Variant& variant : function.variants) {
    if (variant.mesh == mesh && std::ranges::equal(shapes, variant.inputShapes, fitsPattern))
      return &variant;
  }
  std::string accepted;
  for (const Variant& variant : function.variants) {
    if (variant.mesh != mesh) continue;
    accepted += (accepted.empty() ? "" : " or ") + formatShapes(variant.inputShapes);
  }
  return failure(StatusCode::kNotFound, "the module takes inputs of shapes {}, not {}", accepted,
                 formatShapes(shapes));
}

Status bufferTooSmall(std::string_view side, size_t position, const Slot& memory) {
  // The caller's side of the port is sound, so the device's could not grow.
  if (memory.isBacked()) {
    return failure(StatusCode::kUnavailable, "out of memory for {} {}", side, position);
  }
  return invalidArgument("{} {} needs {} bytes, but its buffer has {}", side, position,
                         memory.size(), memory.capacity());
}

}  // namespace heddle::runtime
