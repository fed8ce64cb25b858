#include "api/tflite/interpreter.h"

#include <algorithm>
#include <set>

#include "api/tflite/delegate_host.h"
#include "core/module/rank_outputs.h"
#include "core/types/string_tensor.h"

namespace heddle::tflite {
namespace {

bool contains(const std::vector<int>& indices, int index) {
  return std::ranges::find(indices, index) != indices.end();
}

}  // namespace

Status Interpreter::Guard::refusal() {
  return invalidArgument(
      "the interpreter is in another call: give each thread its own interpreter");
}

Interpreter::Interpreter() = default;
Interpreter::~Interpreter() = default;

Result<std::unique_ptr<Interpreter>> Interpreter::create(std::shared_ptr<loader::Model> model,
                                                         InterpreterConfig config) {
  std::unique_ptr<Interpreter> self(new Interpreter);
  self->model_ = model;
  self->preservesAllTensors_ = config.preserveAllTensors;
  for (const EntryPoint& point : model->reflection().entries) {
    Entry& entry = self->entries_.emplace_back();
    entry.index = self->entries_.size() - 1;
    entry.subgraph = point.subgraph;
    entry.tensors = std::make_unique<TensorTable>(*model, point.subgraph);
    for (const TensorInfo& input : point.inputs) entry.inputs.push_back(input.index);
    for (const TensorInfo& output : point.outputs) entry.results.push_back(output.index);
    entry.outputs.assign(entry.results.begin(), entry.results.end() - point.preservedCount);
    std::erase_if(entry.results, [](int index) { return index < -1; });  // A module's ranks.
    for (const TensorInfo& tensor : model->subgraphs()[point.subgraph].tensors) {
      if (tensor.isVariable) entry.variables.push_back(tensor.index);
    }
    HEDDLE_TRY(entry.tensors->detach(*model, entry.results));
  }
  HEDDLE_ASSIGN(Environment environment,
                Environment::open(*model, std::move(config.options), config.threads));
  HEDDLE_ASSIGN(self->userOperators_,
                UserOperators::create(*model, config.operators, environment.world->threadCount()));
  UserOperators* user = self->userOperators_.get();
  self->session_ = std::make_unique<Session>(
      std::move(model), std::move(environment),
      SessionConfig{
          .calls = {user->names(), user->resolver(), [user] { return user->rankOverrides(); }},
          .preserveAllTensors = config.preserveAllTensors});
  return self;
}

Status Interpreter::locked(Entry& entry, std::string_view name, FunctionRef<Status()> work) {
  const Guard guard(lock_, entry);
  return guard ? session_->environment().traced(name, work) : Guard::refusal();
}

Status Interpreter::resize(Entry& entry, int index, ShapeView shape, bool strict) {
  return locked(entry, "ResizeInputTensor", [&]() -> Status {
    if (!entry.tensors->find(index)) return invalidArgument("there is no tensor {}", index);
    const TensorInfo& declared = model_->subgraphs()[entry.subgraph].tensors[index];
    if (strict && !admits(declared, shape)) {
      return invalidArgument(
          "'{}' cannot be resized to {}: a strict resize may change only the -1 dimensions of {}",
          declared.name, formatShape(shape),
          formatShape(declared.shapeSignature.empty() ? declared.shape : declared.shapeSignature));
    }
    TfLiteTensor& tensor = (*entry.tensors)[index];
    if (hasShape(tensor, shape)) return {};
    if (declared.sourceBytes != 0 && !contains(entry.inputs, index)) {
      return invalidArgument("'{}' is a constant, which cannot be resized", declared.name);
    }
    if (declared.isVariable && model_->isModule()) {
      return unsupported("a module cannot be compiled for another shape of '{}'", declared.name);
    }
    const Result<int64_t> bytes = byteSize(declared.type, shape);
    HEDDLE_TRY(bytes.status().within(fmt::format("cannot resize '{}'", declared.name)));
    HEDDLE_TRY(setDims(tensor, shape));
    entry.allocated = entry.direct = false;
    if (entry.lendable) entry.customAllocations.clear();
    if (tensor.type == kTfLiteString) return {};
    // A program that forgets to allocate must not write past the old memory.
    if (static_cast<size_t>(*bytes) > tensor.bytes) TfLiteTensorDataFree(&tensor);
    tensor.bytes = *bytes;
    return {};
  });
}

Status Interpreter::follow(Entry& entry, int index, ShapeView shape) {
  const TfLiteTensor& tensor = (*entry.tensors)[index];
  if (hasShape(tensor, shape)) return {};
  if (!admits(model_->subgraphs()[entry.subgraph].tensors[index], shape)) {
    HEDDLE_ASSIGN(const int64_t given, elementCount(shape));
    HEDDLE_ASSIGN(const int64_t present, elementCount(shapeOf(tensor.dims)));
    if (given == present) return {};
  }
  return resize(entry, index, shape, /*strict=*/true);
}

Status Interpreter::setCustomAllocation(Entry& entry, int index, TfLiteCustomAllocation memory) {
  return locked(entry, "SetCustomAllocationForTensor", [&]() -> Status {
    if (!entry.tensors->find(index)) return invalidArgument("there is no tensor {}", index);
    TfLiteTensor& tensor = (*entry.tensors)[index];
    if (tensor.allocation_type == kTfLiteMmapRo || tensor.allocation_type == kTfLiteDynamic) {
      return invalidArgument("'{}' is constant, or sized by its data", tensor.name);
    }
    const bool isIntermediate =
        !tensor.is_variable && !contains(entry.inputs, index) && !contains(entry.results, index);
    if (isIntermediate && model_->isModule()) {
      return unsupported("a module does not keep the intermediate tensor '{}'", tensor.name);
    }
    HEDDLE_ASSIGN(const ElementType type, elementTypeOf(tensor.type));
    const size_t alignment = std::clamp(bitsOf(type) / 8, 1, 8);
    if (!memory.data || reinterpret_cast<uintptr_t>(memory.data) % alignment != 0) {
      return invalidArgument("the memory for '{}' is null, or not aligned for its elements",
                             tensor.name);
    }
    entry.customAllocations[index] = memory;
    if (isIntermediate && !std::exchange(preservesAllTensors_, true)) {
      session_->preserveAllTensors();
      entry.allocated = entry.direct = false;
    }
    // Programs swap buffers between invokes. One that is too small is an error when allocating.
    if (memory.bytes < tensor.bytes) {
      entry.allocated = entry.direct = false;
      return {};
    }
    return entry.allocated ? bind(entry) : provideMemory(entry, index);
  });
}

Status Interpreter::load() {
  return locked(main(), "Load", [&] { return session_->load(); });
}

Status Interpreter::allocate(Entry& entry) {
  return locked(entry, "AllocateTensors", [&]() -> Status {
    if (entry.allocated && inputShapes(entry) == entry.shapes) return {};
    HEDDLE_TRY(fit(entry));
    // As in LiteRT, where a new memory plan loses their values.
    if (entry.variables.empty()) return {};
    return session_->resetVariables([&](const Variable& variable) {
      return variable.tensor >= 0 &&
             (variable.subgraph == entry.subgraph ||
              std::ranges::count(entries_, variable.subgraph, &Entry::subgraph) == 0);
    });
  });
}

std::vector<Shape> Interpreter::inputShapes(const Entry& entry) const {
  std::vector<Shape> shapes;
  shapes.reserve(entry.inputs.size());
  for (const int input : entry.inputs) shapes.push_back(shapeOf((*entry.tensors)[input].dims));
  return shapes;
}

Status Interpreter::fit(Entry& entry) {
  entry.allocated = entry.direct = false;
  entry.dynamicOutputs.clear();
  std::vector<ShapeOverride> variables;
  const std::vector<TensorInfo>& declared = model_->subgraphs()[entry.subgraph].tensors;
  for (const int index : entry.variables) {
    const TfLiteTensor& tensor = (*entry.tensors)[index];
    if (hasShape(tensor, declared[index].shape)) continue;
    variables.push_back({entry.subgraph, index, shapeOf(tensor.dims)});
  }
  std::vector<Shape> shapes = inputShapes(entry);
  if (userOperators_->needsShapes(entry.subgraph)) HEDDLE_TRY(tellDelegates(entry, shapes));
  HEDDLE_TRY(session_->resize(entry.index, shapes, variables));
  entry.shapes = std::move(shapes);
  bindVariables();
  return bind(entry);
}

std::span<std::byte> Interpreter::stateOf(const Entry& entry, int index) const {
  const std::vector<Variable>& variables = session_->module().program().variables;
  const auto found = std::ranges::find_if(variables, [&](const Variable& variable) {
    return variable.subgraph == entry.subgraph && variable.tensor == index;
  });
  if (found == variables.end()) return {};
  return session_->variable(found - variables.begin());
}

/// They move with the module. One that was resized has no memory until there is one for its shape.
void Interpreter::bindVariables() {
  for (Entry& entry : entries_) {
    for (const int index : entry.variables) {
      if (entry.customAllocations.contains(index)) continue;
      const std::span<std::byte> memory = stateOf(entry, index);
      TfLiteTensor& tensor = (*entry.tensors)[index];
      void* data = tensor.bytes <= memory.size() ? memory.data() : nullptr;
      // Another thread may be reading this entry's tensors.
      if (tensor.data.data != data) tensor.data.data = data;
    }
  }
}

/// Gives the inputs and outputs their shapes and memory, and the session their addresses. The
/// memory is the interpreter's, so that it stays put when another entry needs a new module.
Status Interpreter::bind(Entry& entry) {
  entry.allocated = entry.direct = false;
  // After a run, their shapes look as known as any other.
  const auto wereDynamic = std::exchange(entry.dynamicOutputs, {});
  TensorTable& tensors = *entry.tensors;
  bool hasStrings = false;
  for (size_t position = 0; position < entry.inputs.size(); ++position) {
    const int index = entry.inputs[position];
    if (tensors[index].type == kTfLiteString) {
      hasStrings = true;
      continue;
    }
    // An input starts with the value that the file has for it. A sparse one stays a constant.
    const bool isStored = tensors[index].allocation_type == kTfLiteMmapRo;
    const Bytes stored = isStored ? dataOf(tensors[index]) : Bytes();
    HEDDLE_ASSIGN(const size_t bytes, denseBytes(tensors[index]));
    if (!stored.empty() && stored.size() < bytes) continue;
    if (!stored.empty()) HEDDLE_TRY(model_->checkUnchanged());
    HEDDLE_TRY(provideMemory(entry, index));
    std::copy_n(stored.begin(), std::min(stored.size(), bytes), dataOf(tensors[index]).begin());
    session_->bindInput(entry.index, position, dataOf(tensors[index]));
  }

  bool hasOwnState = false;
  for (const int index : entry.variables) {
    if (!entry.customAllocations.contains(index)) continue;
    HEDDLE_TRY(provideMemory(entry, index));
    hasOwnState = true;
  }

  std::set<int> bound(entry.inputs.begin(), entry.inputs.end());
  const std::vector<TensorInfo>& outputs =
      session_->module().reflection().entries[entry.index].outputs;
  for (size_t position = 0; position < outputs.size() && !isRankOutput(outputs[position]);
       ++position) {
    const bool preserved = position >= entry.outputs.size();
    const int index = preserved ? outputs[position].index : entry.outputs[position];
    TfLiteTensor& tensor = tensors[index];
    // An output may also be an input, an earlier output, a constant or a variable.
    if (!bound.insert(index).second || tensor.allocation_type == kTfLiteMmapRo ||
        (tensor.is_variable && tensor.data.data)) {
      continue;
    }
    const runtime::TensorView view = session_->output(entry.index, position);
    const bool shapeKnown = std::ranges::find(view.shape, kDynamicDim) == view.shape.end() &&
                            std::ranges::count(wereDynamic, std::pair(position, index)) == 0;
    if (shapeKnown) HEDDLE_TRY(setDims(tensor, view.shape));
    if (shapeKnown && tensor.type != kTfLiteString) {
      HEDDLE_TRY(provideMemory(entry, index));
      session_->bindOutput(entry.index, position, dataOf(tensor));
      continue;
    }
    if (entry.customAllocations.contains(index)) {
      return invalidArgument("'{}' is sized by its data, so it cannot have a custom allocation",
                             tensor.name);
    }
    session_->bindOutput(entry.index, position, {});
    if (tensor.allocation_type != kTfLiteDynamic) TfLiteTensorDataFree(&tensor);
    tensor.allocation_type = kTfLiteDynamic;
    entry.dynamicOutputs.emplace_back(position, index);
  }
  entry.allocated = true;
  entry.direct = !session_->environment().trace && userOperators_->empty() && !hasStrings &&
                 !hasOwnState && entry.dynamicOutputs.empty();
  return {};
}

Status Interpreter::provideMemory(Entry& entry, int index) {
  TfLiteTensor& tensor = (*entry.tensors)[index];
  HEDDLE_ASSIGN(tensor.bytes, denseBytes(tensor));
  const auto custom = entry.customAllocations.find(index);
  if (custom == entry.customAllocations.end()) return entry.tensors->allocate(index);
  TfLiteTensorDataFree(&tensor);
  tensor.allocation_type = kTfLiteCustom;
  if (custom->second.bytes < tensor.bytes) {
    return invalidArgument("the custom allocation for '{}' has {} bytes, but {} are needed",
                           tensor.name, custom->second.bytes, tensor.bytes);
  }
  tensor.data.data = custom->second.data;
  return {};
}

Status Interpreter::invokeSlowPath(Entry& entry) {
  if (!entry.allocated) {
    return invalidArgument("the tensors are not allocated: allocate them after each resize");
  }
  return session_->environment().traced("Invoke", [&] { return runOnce(entry); });
}

Status Interpreter::runOnce(Entry& entry) {
  TensorTable& tensors = *entry.tensors;
  for (size_t position = 0; position < entry.inputs.size(); ++position) {
    // Writing strings sets a tensor's dims, with no call to resize.
    if (!hasShape(tensors[entry.inputs[position]], entry.shapes[position])) HEDDLE_TRY(fit(entry));
  }
  for (size_t position = 0; position < entry.inputs.size(); ++position) {
    TfLiteTensor& input = tensors[entry.inputs[position]];
    if (input.type != kTfLiteString) continue;
    HEDDLE_TRY(unpackStrings(dataOf(input), strings_).within(input.name));
    HEDDLE_ASSIGN(const int64_t count, elementCount(entry.shapes[position]));
    if (std::ssize(strings_) != count) {
      return invalidArgument("input '{}' holds {} strings, but its shape is {}", input.name,
                             strings_.size(), formatShape(entry.shapes[position]));
    }
    session_->bindInput(entry.index, position, dataOf(input));
  }
  const std::vector<ShapeOverride> ranks = userOperators_->rankOverrides();
  const bool pristine = !std::exchange(invoked_, true) && entry.variables.empty();
  // A variable in the program's memory passes through the module's.
  const auto copyState = [&](bool inward) {
    for (const int index : entry.variables) {
      if (!entry.customAllocations.contains(index)) continue;
      const std::span<std::byte> theirs = dataOf(tensors[index]);
      const std::span<std::byte> ours = stateOf(entry, index);
      std::copy_n((inward ? theirs : ours).begin(), std::min(theirs.size(), ours.size()),
                  (inward ? ours : theirs).begin());
    }
  };
  copyState(/*inward=*/true);
  if (Status status = session_->invoke(entry.index); !status.ok()) {
    if (ranks == userOperators_->rankOverrides()) return status;
    // A dynamic result had another rank than the model declares, so this needs another module. The
    // part that has run can be undone only if nothing came before it.
    HEDDLE_TRY(fit(entry));
    if (!pristine) return status;
    HEDDLE_TRY(session_->resetState());
    invoked_ = false;
    return runOnce(entry);
  }
  copyState(/*inward=*/false);
  for (const auto& [position, index] : entry.dynamicOutputs) {
    const runtime::TensorView view = session_->output(entry.index, position);
    HEDDLE_TRY(setDims(tensors[index], view.shape));
    HEDDLE_TRY(setDynamicData(tensors[index], {view.data, view.bytes}));
  }
  return {};
}

/// Makes a port use `memory` if it can, and its own otherwise. Says whether that is a change.
bool Interpreter::lend(Entry& entry, int index, std::span<std::byte> memory) {
  const TfLiteTensor& tensor = (*entry.tensors)[index];
  const bool isLent = tensor.allocation_type == kTfLiteCustom;
  if (isLent && tensor.data.data == memory.data() && tensor.bytes <= memory.size()) return false;
  if ((!isLent && tensor.allocation_type != kTfLiteArenaRw) || !entry.lendable->contains(index) ||
      memory.empty() || memory.size() < tensor.bytes ||
      reinterpret_cast<uintptr_t>(memory.data()) % alignof(int64_t) != 0) {
    return entry.customAllocations.erase(index) != 0;
  }
  entry.customAllocations[index] = {memory.data(), memory.size()};
  return true;
}

Status Interpreter::invokeOn(Entry& entry, Buffers inputs, Buffers outputs) {
  const Guard guard(lock_, entry);
  if (!guard) return Guard::refusal();
  if (!entry.allocated) return invokeSlowPath(entry);
  if (inputs.size() != entry.inputs.size() || outputs.size() != entry.results.size()) {
    return invalidArgument("the model takes {} input and {} output buffers, not {} and {}",
                           entry.inputs.size(), entry.results.size(), inputs.size(),
                           outputs.size());
  }
  if (!entry.lendable) {
    std::multiset ports(entry.inputs.begin(), entry.inputs.end());
    ports.insert(entry.results.begin(), entry.results.end());
    entry.lendable.emplace(ports.begin(), ports.end());
    std::erase_if(*entry.lendable, [&](int index) { return ports.count(index) != 1; });
  }
  bool moved = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].data()) moved |= lend(entry, entry.inputs[i], inputs[i]);
  }
  for (size_t i = 0; i < outputs.size(); ++i) moved |= lend(entry, entry.results[i], outputs[i]);
  if (moved) HEDDLE_TRY(bind(entry));

  const auto checkSize = [](const TfLiteTensor& tensor, Bytes buffer) {
    if (buffer.size() >= tensor.bytes) return Status();
    return invalidArgument("the buffer for '{}' has {} bytes, but {} are needed", tensor.name,
                           buffer.size(), tensor.bytes);
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    TfLiteTensor& input = (*entry.tensors)[entry.inputs[i]];
    if (!inputs[i].data() || input.allocation_type == kTfLiteMmapRo) continue;
    if (input.type == kTfLiteString) {
      HEDDLE_TRY(setDynamicData(input, inputs[i]));
    } else if (input.data.data != inputs[i].data()) {
      HEDDLE_TRY(checkSize(input, inputs[i]));
      std::copy_n(inputs[i].begin(), input.bytes, dataOf(input).begin());
    }
  }
  HEDDLE_TRY(entry.direct ? session_->invoke(entry.index) : invokeSlowPath(entry));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TfLiteTensor& output = (*entry.tensors)[entry.results[i]];
    if (!outputs[i].data() || output.data.data == outputs[i].data()) continue;
    HEDDLE_TRY(checkSize(output, outputs[i]));
    std::ranges::copy(dataOf(output), outputs[i].begin());
  }
  return {};
}

TfLiteContext* Interpreter::context(int subgraph) {
  return userOperators_->context(subgraph).enter();
}

Result<DelegateHost*> Interpreter::nodes() {
  if (!host_) {
    HEDDLE_ASSIGN(host_, DelegateHost::create(*model_, *userOperators_));
  }
  return host_.get();
}

Status Interpreter::applyDelegate(TfLiteDelegate& delegate) {
  return locked(main(), "ModifyGraphWithDelegate", [&]() -> Status {
    HEDDLE_ASSIGN(DelegateHost * host, nodes());
    HEDDLE_TRY(host->apply(delegate));
    return followDelegates();
  });
}

Result<bool> Interpreter::removeDelegates() {
  bool hadAny = false;
  HEDDLE_TRY(locked(main(), "RemoveDelegates", [&]() -> Status {
    hadAny = !userOperators_->kernelNames().empty();
    if (!hadAny) return {};
    host_->withdraw(nullptr);
    return followDelegates();
  }));
  return hadAny;
}

Status Interpreter::followDelegates() {
  session_->setDelegatedOperators(userOperators_->kernelNames());
  std::vector<Entry*> allocated;
  for (Entry& entry : entries_) {
    for (int i = 0; const DelegateHost::Node* shown = host_->node(entry.subgraph, i); ++i) {
      for (const int output : valuesOf(shown->node.outputs)) {
        TfLiteTensor& tensor = (*entry.tensors)[output];
        if (tensor.buffer_handle == kTfLiteNullBufferHandle) tensor.delegate = shown->node.delegate;
      }
    }
    entry.direct = false;
    if (std::exchange(entry.allocated, false)) allocated.push_back(&entry);
  }
  for (Entry* entry : allocated) HEDDLE_TRY(fit(*entry));
  return {};
}

/// Takes every tensor's shape from a module that has no delegate and keeps them all.
Status Interpreter::tellDelegates(Entry& entry, const std::vector<Shape>& shapes) {
  const EntryPoint& declared = model_->reflection().entries[entry.index];
  if (entry.delegatedShapes ? *entry.delegatedShapes == shapes
                            : std::ranges::equal(declared.inputs, shapes, {}, &TensorInfo::shape)) {
    return {};
  }
  Session plain(
      model_, session_->environment(),
      {.calls = {userOperators_->names(), userOperators_->resolver()}, .preserveAllTensors = true});
  HEDDLE_TRY(plain.resize(entry.index, shapes));
  std::map<int, Shape> known;
  for (size_t i = 0; i < shapes.size(); ++i) known[entry.inputs[i]] = shapes[i];
  const std::vector<TensorInfo>& outputs = plain.module().reflection().entries[entry.index].outputs;
  for (size_t i = 0; i < outputs.size() && !isRankOutput(outputs[i]); ++i) {
    const ShapeView shape = plain.output(entry.index, i).shape;
    if (std::ranges::count(shape, kDynamicDim) != 0) continue;
    known[outputs[i].index].assign(shape.begin(), shape.end());
  }
  entry.delegatedShapes.emplace();
  HEDDLE_TRY(host_->reshape(entry.subgraph, known));
  entry.delegatedShapes = shapes;
  return {};
}

Status Interpreter::resetVariableTensors() {
  return locked(main(), "ResetVariableTensors", [&] {
    return session_->resetVariables([](const Variable& variable) { return variable.tensor >= 0; });
  });
}

Status Interpreter::resetState() {
  return locked(main(), "Reset", [&] { return session_->resetState(); });
}

Status Interpreter::suggestThreads(int threads) {
  return locked(main(), "SetNumThreads", [&]() -> Status {
    HEDDLE_TRY(session_->suggestThreads(threads));
    if (session_->isStarted()) bindVariables();
    return {};
  });
}

Status Interpreter::setStepListener(StepListener listener) {
  const Guard guard(lock_, main());
  return guard ? session_->setStepListener(std::move(listener)) : Guard::refusal();
}

}  // namespace heddle::tflite
