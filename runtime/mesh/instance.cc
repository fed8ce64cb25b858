#include "runtime/mesh/instance.h"

#include <algorithm>
#include <cstring>

#include "core/base/hash.h"
#include "core/base/text.h"
#include "runtime/cluster/messenger.h"

namespace heddle::runtime {
namespace {

/// The topics of the packets that carry the blocks of outputs and variables.

constexpr auto kEveryVariable = [](const Variable&) { return true; };

Status noShapes() { return invalidArgument("the inputs have no shapes yet"); }

}  // namespace

bool needsEveryRank(const Program& program) {
  const auto splits = [](const Variant& variant) {
    return !std::ranges::all_of(variant.inputLayouts, &Layout::isReplicated) ||
           !std::ranges::all_of(variant.outputLayouts, &Layout::isReplicated);
  };
  return !program.collectives.empty() ||
         (!program.messages.empty() &&
          std::ranges::any_of(program.functions, [&](const Function& function) {
            return std::ranges::any_of(function.variants, splits);
          }));
}

Result<std::unique_ptr<Instance>> Instance::create(std::shared_ptr<World> world,
                                                   std::shared_ptr<const Module> module,
                                                   const CallResolver& resolver, Ports ports) {
  const Program& program = module->program();
  if (ports == Ports::kBlocks && program.meshes.size() > 1) {
    return unsupported("the stages of a pipeline cannot be passed blocks");
  }
  auto self = std::make_unique<Instance>();
  self->hasGlobalTensors_ = ports != Ports::kBlocks && !program.meshes.empty();
  self->hasResidentStates_ = ports == Ports::kResidentStates;
  self->needsEveryRank_ = needsEveryRank(program);
  self->entries_.resize(program.functions.size());
  const Status made = [&]() -> Status {
    HEDDLE_ASSIGN(self->runner_, MeshRunner::create(world, module, resolver));
    const std::span<const LocalDevice> devices = self->devices();
    if (program.meshes.empty()) self->onlyDevice_ = devices.front().vm.get();
    for (size_t i = 0; self->hasGlobalTensors_ && i < program.variables.size(); ++i) {
      if (program.variables[i].tensor < 0) continue;
      HEDDLE_TRY(self->describeVariable(i, self->visibleVariables_[i]));
    }
    return {};
  }();
  HEDDLE_TRY(self->hasGlobalTensors_ ? world->agree(made) : made);
  if (self->visibleVariables_.empty()) return self;
  HEDDLE_TRY(self->round(0, [&] { return self->gatherVariables(kEveryVariable); }));
  return self;
}

Status Instance::round(uint64_t purpose, FunctionRef<Status()> work) const {
  if (!hasGlobalTensors_) return work();
  Messenger& messenger = world().messenger();
  return messenger.round(messenger.otherRanks(), ~(runner_->fingerprint() + purpose),
                         Messenger::Ending::kAgreed, work);
}

Status Instance::resize(size_t index, std::span<const Shape> shapes) {
  if (hasGlobalTensors_) {
    HEDDLE_TRY(world().expectSame("input shapes", joined(shapes, ", ", formatShape)));
  }
  Entry& entry = entries_[index];
  const Result<const Variant*> variant = selectVariant(module(), index, shapes, 0);
  const Status own = variant.ok() ? runner_->resize(index, shapes) : variant.status();
  if (Status status = hasGlobalTensors_ ? world().agree(own) : own; !status.ok()) {
    // A device that refuses shapes keeps its old ones, but the others may have taken them.
    const bool isIntact =
        !variant.ok() || (onlyDevice_ != nullptr && status.code() != StatusCode::kUnavailable);
    if (!isIntact && entry.variant != nullptr && !runner_->resize(index, entry.shapes).ok()) {
      entry.variant = nullptr;
    }
    return status;
  }
  entry.variant = nullptr;
  entry.shapes.assign(shapes.begin(), shapes.end());
  if (hasGlobalTensors_) {
    HEDDLE_ASSIGN(const std::vector<Shape> outputShapes, shareOutputShapes(index, **variant));
    HEDDLE_TRY(world().agree(describePorts(index, **variant, outputShapes)));
  }
  entry.variant = *variant;
  return {};
}

/// A rank knows the shapes of the outputs that its own devices make.
Result<std::vector<Shape>> Instance::shareOutputShapes(size_t index, const Variant& variant) const {
  std::vector<Shape> shapes;
  std::string own;
  for (size_t i = 0; i < variant.outputShapes.size(); ++i) {
    const std::span<const LocalDevice> makers = runner_->devicesOn(variant.outputLayouts[i].mesh);
    const ShapeView shape =
        makers.empty() ? variant.outputShapes[i] : makers.front().vm->output(index, i).shape;
    shapes.emplace_back(shape.begin(), shape.end());
    own += textOf(std::as_bytes(shape));
  }
  HEDDLE_ASSIGN(const std::vector<std::string> texts, world().allGather(own));
  for (const std::string& theirs : texts) {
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

Status Instance::describePorts(size_t index, const Variant& variant,
                               std::span<const Shape> outputShapes) {
  const auto describe =
      [&](std::vector<GlobalTensor>& tensors, const std::vector<TensorInfo>& infos,
          const std::vector<Layout>& layouts, std::span<const Shape> shapes) -> Status {
    tensors.resize(infos.size());
    for (size_t i = 0; i < infos.size(); ++i) {
      HEDDLE_TRY(tensors[i]
                     .describe(*runner_, layouts[i], infos[i].type, shapes[i])
                     .within(infos[i].name));
    }
    return {};
  };
  Entry& entry = entries_[index];
  const EntryPoint& ports = module().reflection().entries[index];
  entry.isBound = false;
  HEDDLE_TRY(describe(entry.inputs, ports.inputs, variant.inputLayouts, entry.shapes));
  HEDDLE_TRY(describe(entry.outputs, ports.outputs, variant.outputLayouts, outputShapes));
  return hasResidentStates_ ? describeStates(index, variant) : Status();
}

Status Instance::describeStates(size_t index, const Variant& variant) {
  for (const Signature& signature : module().reflection().signatures) {
    if (signature.entry != index) continue;
    for (const auto& [name, position] : signature.inputs) {
      const auto output = std::ranges::find(signature.outputs, name, &SignaturePort::name);
      if (output == signature.outputs.end()) continue;
      const Layout& own = variant.inputLayouts[position];
      const Layout& layout = stateLayouts_.try_emplace(name, own).first->second;
      if (own != layout || variant.outputLayouts[output->position] != layout)
        return unsupported("the module has the state '{}' in several layouts", name);
      HEDDLE_TRY(entries_[index].inputs[position].makeResident());
      HEDDLE_TRY(entries_[index].outputs[output->position].makeResident());
    }
  }
  return {};
}

TensorView Instance::input(size_t entry, size_t position) const {
  if (hasGlobalTensors_) return entries_[entry].inputs[position].view();
  if (!devices().empty()) return devices().front().vm->input(entry, position);
  return {module().reflection().entries[entry].inputs[position].type, inputShapes(entry)[position]};
}

TensorView Instance::output(size_t entry, size_t position) const {
  if (hasGlobalTensors_) return entries_[entry].outputs[position].view();
  if (!devices().empty()) return devices().front().vm->output(entry, position);
  return {module().reflection().entries[entry].outputs[position].type,
          variant(entry)->outputShapes[position]};
}

void Instance::bindInput(size_t entry, size_t position, std::span<std::byte> memory, size_t local) {
  if (!hasGlobalTensors_) return devices()[local].vm->bindInput(entry, position, memory);
  entries_[entry].inputs[position].bind(memory);
  entries_[entry].isBound = false;
}

void Instance::bindOutput(size_t entry, size_t position, std::span<std::byte> memory,
                          size_t local) {
  if (!hasGlobalTensors_) return devices()[local].vm->bindOutput(entry, position, memory);
  GlobalTensor& output = entries_[entry].outputs[position];
  if (output.view().type != ElementType::kString) output.bind(memory);
  entries_[entry].isBound = false;
}

Status Instance::run(size_t entry, std::span<const std::byte* const> inputs,
                     std::span<std::byte* const> outputs, uint64_t history) {
  const Variant* ports = variant(entry);
  if (ports == nullptr) return noShapes();
  const size_t blocks = hasGlobalTensors_ ? 1 : devices().size();
  const size_t inputCount = ports->inputShapes.size();
  const size_t outputCount = ports->outputShapes.size();
  if (inputs.size() != inputCount * blocks || outputs.size() != outputCount * blocks) {
    return invalidArgument("expected {} input and {} output blocks, got {} and {}",
                           inputCount * blocks, outputCount * blocks, inputs.size(),
                           outputs.size());
  }
  const auto memoryOf = [](const std::byte* block, const TensorView& port) {
    return std::span(const_cast<std::byte*>(block), block != nullptr ? port.bytes : 0);
  };
  for (size_t local = 0; local < blocks; ++local) {
    for (size_t i = 0; i < inputCount; ++i)
      bindInput(entry, i, memoryOf(inputs[i * blocks + local], input(entry, i)), local);
    for (size_t i = 0; i < outputCount; ++i)
      bindOutput(entry, i, memoryOf(outputs[i * blocks + local], output(entry, i)), local);
  }
  return invoke(entry, history);
}

Status Instance::invokeOnMesh(size_t index, uint64_t history) {
  Entry& entry = entries_[index];
  if (!hasGlobalTensors_) {
    return world().messenger().round(
        needsEveryRank_ ? runner_->partners() : std::span<const int32_t>(),
        runner_->fingerprint() + index + history, Messenger::Ending::kAgreed,
        [&] { return entry.variant != nullptr ? runner_->run(index) : noShapes(); });
  }
  return round(index + 1 + digestOfInputs(index), [&]() -> Status {
    if (entry.variant == nullptr) return noShapes();
    if (!entry.isBound) HEDDLE_TRY(bindDevices(index));
    for (const auto& [device, position] : entry.copiedInputs) {
      entry.inputs[position].copyToBlock(*device, device->vm->input(index, position).data);
    }
    for (const auto& [variable, tensor] : visibleVariables_)
      HEDDLE_TRY(scatterVariable(variable, tensor));
    HEDDLE_TRY(runner_->run(index));
    HEDDLE_TRY(gatherOutputs(index));
    return gatherVariables(kEveryVariable);
  });
}

/// Each rank reads its own part of an input, so different inputs would give a mixture.
uint64_t Instance::digestOfInputs(size_t index) const {
  if (world().rankCount() == 1) return 0;
  Hasher hasher;
  const auto add = [&](const GlobalTensor& tensor) {
    if (tensor.memory().isBacked() && !tensor.isResident())
      hasher.add(tensor.view().as<std::byte>());
  };
  std::ranges::for_each(entries_[index].inputs, add);
  for (const auto& [variable, tensor] : visibleVariables_) add(tensor);
  return hasher.digest().low;
}

/// Lets devices read and write the global tensors' own memory wherever they can.
Status Instance::bindDevices(size_t index) {
  Entry& entry = entries_[index];
  entry.copiedInputs.clear();
  for (size_t i = 0; i < entry.inputs.size(); ++i) {
    const GlobalTensor& input = entry.inputs[i];
    if (!input.memory().isBacked()) return bufferTooSmall("input", i, input.memory());
    for (const LocalDevice& device : input.devices()) {
      const std::span<std::byte> memory = input.inPlace(device);
      device.vm->bindInput(index, i, memory);
      if (memory.data() == nullptr) entry.copiedInputs.emplace_back(&device, i);
    }
  }
  // A device sees only its own blocks, and another's may overlap them.
  staging_.plan(
      entry.inputs.size(), [&](size_t i) { return entry.inputs[i].memory().extent(); },
      entry.outputs.size(), [&](size_t i) { return entry.outputs[i].memory().extent(); });
  for (size_t i = 0; i < entry.outputs.size(); ++i) {
    const GlobalTensor& output = entry.outputs[i];
    const bool isSized = !output.isSizedByData();
    if (isSized && !output.memory().isBacked()) return bufferTooSmall("output", i, output.memory());
    for (const LocalDevice& device : devices()) {
      const bool writes =
          output.isResident() || (isSized && !staging_.isStaged(i) && output.isSource(device));
      device.vm->bindOutput(index, i, writes ? output.inPlace(device) : std::span<std::byte>());
    }
  }
  entry.isBound = true;
  return {};
}

Status Instance::gatherOutputs(size_t index) {
  std::vector<GlobalTensor>& outputs = entries_[index].outputs;
  size_t i = 0;
  const auto blockOf = [&](const LocalDevice& device) -> Result<TensorView> {
    return device.vm->output(index, i);
  };
  // All sends come first, so that no rank waits for one output before it offers the next.
  for (i = 0; i < outputs.size(); ++i) HEDDLE_TRY(outputs[i].send({Address::kOutput, i}, blockOf));
  // One output is complete before the next, which may overlap it.
  for (i = 0; i < outputs.size(); ++i)
    HEDDLE_TRY(outputs[i].gather({Address::kOutput, i}, blockOf));
  return {};
}

Status Instance::resetVariables(VariableFilter isChosen) {
  return round(0, [&]() -> Status {
    for (const LocalDevice& device : devices()) HEDDLE_TRY(device.vm->resetVariables(isChosen));
    return gatherVariables(isChosen);
  });
}

Status Instance::resetState() {
  for (const LocalDevice& device : devices()) device.vm->resetCalls();
  return resetVariables(kEveryVariable);
}

std::span<std::byte> Instance::variable(size_t index) const {
  if (onlyDevice_ != nullptr) return onlyDevice_->variable(index);
  const auto found = visibleVariables_.find(index);
  if (found == visibleVariables_.end()) return {};
  return found->second.view().as<std::byte>();
}

Status Instance::copyVariablesFrom(const Instance& other) {
  if (variables().empty()) return {};
  if ((onlyDevice_ == nullptr || other.onlyDevice_ == nullptr) &&
      !(hasGlobalTensors_ && other.hasGlobalTensors_)) {
    return unsupported("a model with state keeps the shapes of its first call on a mesh");
  }
  return round(0, [&]() -> Status {
    for (size_t i = 0; i < variables().size(); ++i) {
      const auto found = std::ranges::find(other.variables(), variables()[i].name, &Variable::name);
      if (found == other.variables().end()) continue;
      const size_t theirIndex = found - other.variables().begin();
      Bytes value = other.variable(theirIndex);
      if (onlyDevice_ != nullptr) {
        if (found->bytes == variables()[i].bytes)
          HEDDLE_TRY(onlyDevice_->copy(variable(i).data(), value));
        continue;
      }
      // The other compilation may have chosen another layout.
      GlobalTensor theirs;
      GlobalTensor ours;
      HEDDLE_TRY(other.describeVariable(theirIndex, theirs));
      HEDDLE_TRY(describeVariable(i, ours));
      if (theirs.memory().size() != ours.memory().size()) continue;
      if (found->tensor < 0) {
        HEDDLE_TRY(other.gatherVariable(theirIndex, theirs));
        value = theirs.view().as<std::byte>();
      }
      std::ranges::copy(value, ours.memory().data());
      std::copy_n(value.data(), variable(i).size(), variable(i).data());
      HEDDLE_TRY(scatterVariable(i, ours));
    }
    return {};
  });
}

Status Instance::describeVariable(size_t index, GlobalTensor& tensor) const {
  const Variable& variable = variables()[index];
  if (variable.layout)
    return tensor.describe(*runner_, *variable.layout, variable.type, variable.shape);
  return tensor.describe(*runner_, Layout::replicated(runner_->meshes().front(), 1),
                         ElementType::kUInt8, Shape{static_cast<int64_t>(variable.bytes)});
}

Status Instance::gatherVariables(VariableFilter isChosen) {
  for (auto& [index, tensor] : visibleVariables_) {
    if (isChosen(variables()[index])) HEDDLE_TRY(gatherVariable(index, tensor));
  }
  return {};
}

Status Instance::gatherVariable(size_t index, GlobalTensor& tensor) const {
  block_.resize(variables()[index].bytes);
  const auto blockOf = [&](const LocalDevice& device) -> Result<TensorView> {
    HEDDLE_TRY(device.vm->copy(block_.data(), device.vm->variable(index)));
    return TensorView{tensor.view().type, tensor.view().shape, block_.data(), block_.size()};
  };
  HEDDLE_TRY(tensor.send({Address::kVariable, index}, blockOf));
  return tensor.gather({Address::kVariable, index}, blockOf);
}

Status Instance::scatterVariable(size_t index, const GlobalTensor& tensor) const {
  block_.resize(variables()[index].bytes);
  for (const LocalDevice& device : variables()[index].layout ? tensor.devices() : devices()) {
    tensor.copyToBlock(device, block_.data());
    HEDDLE_TRY(device.vm->copy(device.vm->variable(index).data(), block_));
  }
  return {};
}

void Instance::setProfiler(Profiler* profiler) {
  for (const LocalDevice& device : devices()) device.vm->setProfiler(profiler);
}

Instance::Traffic Instance::traffic() const {
  Traffic traffic;
  for (const LocalDevice& device : devices()) {
    const Communicator* communicator = device.vm->communicator();
    if (communicator == nullptr) break;
    traffic.collectives = std::max(traffic.collectives, communicator->exchangeCount());
    traffic.bytes += communicator->bytesReceived();
  }
  return traffic;
}

}  // namespace heddle::runtime
