#include "api/tflite/interpreter.h"

#include <algorithm>
#include <random>
#include <set>

#include "api/loader/world.h"
#include "api/tflite/step_reporter.h"
#include "api/tflite/user_operators.h"
#include "core/base/text.h"
#include "core/types/string_tensor.h"
#include "runtime/calls/builtin_calls.h"
#include "runtime/plugins/plugin_set.h"
#include "runtime/vm/whole_instance.h"

namespace heddle::tflite {
namespace {

/// Whether `shape` differs from the declared one only where the model says that it may.
bool admits(const TensorInfo& declared, ShapeView shape) {
  if (shape.size() != declared.shape.size()) return false;
  const bool marked = declared.shapeSignature.size() == shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool resizable = marked && declared.shapeSignature[axis] == kDynamicDim;
    if (!resizable && shape[axis] != declared.shape[axis]) return false;
  }
  return true;
}

bool sameOverrides(std::span<const ShapeOverride> a, std::span<const ShapeOverride> b) {
  return std::ranges::equal(a, b, [](const ShapeOverride& x, const ShapeOverride& y) {
    return x.subgraph == y.subgraph && x.tensor == y.tensor && x.shape == y.shape;
  });
}

bool contains(const std::vector<int>& indices, int index) {
  return std::ranges::find(indices, index) != indices.end();
}

/// The mesh that has the highest device id, among those of a module or the one in the options.
Result<Mesh> meshToRunOn(const loader::Model& model, const loader::Options& options) {
  const auto lastId = [](const Mesh& mesh) { return std::ranges::max(mesh.ids()); };
  const std::vector<Mesh>& compiled = model.meshes();
  if (compiled.empty()) {
    const Mesh mesh = options.mesh.value_or(Mesh());
    if (!model.isModule() || mesh.size() == 1) return mesh;
    return invalidArgument("{} was compiled for one device, not for the mesh {}", model.name(),
                           mesh.str());
  }
  const Mesh widest = std::ranges::max(compiled, {}, lastId);
  // The stages of a pipeline are meshes of their own.
  if (!options.mesh || std::ranges::count(compiled, *options.mesh) != 0 ||
      (compiled.size() > 1 && lastId(*options.mesh) == lastId(widest))) {
    return widest;
  }
  return invalidArgument("{} was compiled for the mesh {}, not for {}", model.name(),
                         joined(compiled, " and ", std::mem_fn(&Mesh::str)), options.mesh->str());
}

}  // namespace

Status Interpreter::Turn::refusal() {
  return invalidArgument(
      "the interpreter is in another call: give each thread its own interpreter");
}

Interpreter::Interpreter(std::shared_ptr<loader::Model> model, InterpreterConfig config)
    : model_(std::move(model)), config_(std::move(config)) {
  for (const EntryPoint& point : model_->reflection().entries) {
    Entry& entry = entries_.emplace_back();
    entry.index = entries_.size() - 1;
    entry.subgraph = point.subgraph;
    entry.tensors = std::make_unique<TensorTable>(*model_, point.subgraph);
    for (const TensorInfo& input : point.inputs) entry.inputs.push_back(input.index);
    for (const TensorInfo& output : point.outputs) entry.results.push_back(output.index);
    entry.outputs.assign(entry.results.begin(), entry.results.end() - point.preservedCount);
    for (const TensorInfo& tensor : model_->subgraphs()[point.subgraph].tensors) {
      if (tensor.isVariable) entry.variables.push_back(tensor.index);
    }
  }
}

Interpreter::~Interpreter() = default;

Result<std::unique_ptr<Interpreter>> Interpreter::create(std::shared_ptr<loader::Model> model,
                                                         InterpreterConfig config) {
  std::unique_ptr<Interpreter> self(new Interpreter(std::move(model), std::move(config)));
  for (Entry& entry : self->entries_)
    HEDDLE_TRY(entry.tensors->detach(*self->model_, entry.results));
  const loader::Options& options = self->config_.options;
  const bool onMesh = (options.mesh || !self->model_->meshes().empty()) && !self->config_.neverRuns;
  HEDDLE_TRY(onMesh ? self->joinMesh() : self->openDevice());
  if (!options.trace.empty()) {
    const int32_t rank = onMesh ? self->world_->rank() : 0;
    HEDDLE_ASSIGN(self->trace_,
                  loader::Trace::create(rank == 0 ? options.trace
                                                  : fmt::format("{}.{}", options.trace, rank)));
  }
  HEDDLE_ASSIGN(self->userOperators_,
                UserOperators::create(*self->model_, self->config_.operators, self->threadCount()));
  self->resolver_ = runtime::builtinCalls(
      [registered = self->userOperators_->resolver(),
       plugged = self->plugins_->resolver()](const CallSite& site) {
        auto call = registered(site);
        return call.ok() && !*call ? plugged(site) : std::move(call);
      },
      self->entropy_);
  return self;
}

Status Interpreter::openDevice() {
  const loader::Options& options = config_.options;
  HEDDLE_ASSIGN(plugins_, runtime::PluginSet::load(options.plugins));
  const std::string name = config_.neverRuns && options.wantsGpu() ? "cpu" : options.device;
  HEDDLE_ASSIGN(auto device, model_->device(name, plugins_->drivers()));
  context_ = std::make_shared<runtime::Context>(
      std::move(device), runtime::Context::threadsFor(options.threads.value_or(config_.threads)));
  return {};
}

Status Interpreter::joinMesh() {
  const loader::Options& options = config_.options;
  HEDDLE_ASSIGN(const Mesh mesh, meshToRunOn(*model_, options));
  HEDDLE_ASSIGN(world_, loader::openWorld(options, config_.threads));
  plugins_ = world_->plugins();
  if (world_->rankCount() > 1) {
    HEDDLE_TRY(world_->expectSame("meshes", mesh.str()));
    HEDDLE_ASSIGN(const Digest hash, model_->contentHash());
    HEDDLE_TRY(world_->expectSame("models", "hash " + hash.hex()));
    HEDDLE_TRY(world_->expectSame(
        "options",
        fmt::format(
            "shard={} micro-batches={} device-memory={} exact={:d} optimize={:d} precision={}",
            joined(options.shards, ";", std::identity()), options.microBatches,
            options.deviceMemory >> 20, options.exact, options.optimize,
            nameOf(options.precision))));
    std::random_device system;
    const uint64_t own = std::uniform_int_distribution<uint64_t>(1, INT64_MAX)(system);
    HEDDLE_ASSIGN(const std::vector<std::string> draws, world_->allGather(std::to_string(own)));
    entropy_ = std::strtoull(draws.front().c_str(), nullptr, 10);
  }
  HEDDLE_ASSIGN(const Mesh placed, world_->place(mesh));
  placedMesh_ = placed;
  Result<std::shared_ptr<runtime::Device>> device = world_->deviceFor(placed);
  HEDDLE_TRY(world_->agree(device.status()));
  context_ = std::make_shared<runtime::Context>(*std::move(device), world_->threadCount());
  return {};
}

int Interpreter::threadCount() const { return context_->pool().threadCount(); }

Status Interpreter::inTurn(Entry& entry, std::string_view name, FunctionRef<Status()> work) {
  const Turn turn(turnstile_, entry);
  if (!turn) return Turn::refusal();
  const int64_t start = trace_ ? nowNanos() : 0;
  return traced(name, start, work());
}

Status Interpreter::traced(std::string_view name, int64_t start, Status status) {
  if (!trace_) return status;
  trace_->add({"api", std::string(name), std::string(status.message()), start, nowNanos()});
  const Status written = trace_->flush();
  return status.ok() ? written : status;
}

Status Interpreter::resize(Entry& entry, int index, ShapeView shape, bool strict) {
  return inTurn(entry, "ResizeInputTensor", [&]() -> Status {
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
    if (tensor.type == kTfLiteString) return {};
    // A program that forgets to allocate must not write past the old memory.
    if (static_cast<size_t>(*bytes) > tensor.bytes) TfLiteTensorDataFree(&tensor);
    tensor.bytes = *bytes;
    return {};
  });
}

Status Interpreter::setCustomAllocation(Entry& entry, int index, TfLiteCustomAllocation memory) {
  return inTurn(entry, "SetCustomAllocationForTensor", [&]() -> Status {
    if (!contains(entry.inputs, index) && !contains(entry.outputs, index)) {
      return invalidArgument("tensor {} is neither an input nor an output", index);
    }
    TfLiteTensor& tensor = (*entry.tensors)[index];
    if (tensor.allocation_type != kTfLiteArenaRw && tensor.allocation_type != kTfLiteCustom) {
      return invalidArgument("'{}' is constant, variable or sized by its data", tensor.name);
    }
    HEDDLE_ASSIGN(const ElementType type, elementTypeOf(tensor.type));
    const size_t alignment = std::clamp(bitsOf(type) / 8, 1, 8);
    if (!memory.data || reinterpret_cast<uintptr_t>(memory.data) % alignment != 0) {
      return invalidArgument("the memory for '{}' is null, or not aligned for its elements",
                             tensor.name);
    }
    entry.customAllocations[index] = memory;
    // Programs swap buffers between invokes. One that is too small is an error when allocating.
    if (memory.bytes < tensor.bytes) {
      entry.allocated = entry.direct = false;
      return {};
    }
    return entry.allocated ? bind(entry) : provideMemory(entry, index);
  });
}

Status Interpreter::allocate(Entry& entry) {
  return inTurn(entry, "AllocateTensors", [&]() -> Status {
    if (entry.allocated && inputShapes(entry) == entry.shapes) return {};
    HEDDLE_TRY(fit(entry));
    // As in LiteRT, where a new memory plan loses their values.
    return entry.variables.empty() ? Status() : resetVariablesOf(entry);
  });
}

/// An instance resets all its variable tensors, so those of other entries are put back.
Status Interpreter::resetVariablesOf(const Entry& entry) {
  const std::vector<Variable>& variables = module().program().variables;
  std::map<size_t, std::vector<std::byte>> kept;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (variables[i].tensor < 0 || variables[i].subgraph == entry.subgraph ||
        std::ranges::count(entries_, variables[i].subgraph, &Entry::subgraph) == 0) {
      continue;
    }
    const std::span<std::byte> memory = instance_->variable(i);
    kept[i].assign(memory.begin(), memory.end());
  }
  HEDDLE_TRY(instance_->resetVariableTensors());
  for (const auto& [i, value] : kept) std::ranges::copy(value, instance_->variable(i).begin());
  return {};
}

std::vector<Shape> Interpreter::inputShapes(const Entry& entry) const {
  std::vector<Shape> shapes;
  shapes.reserve(entry.inputs.size());
  for (const int input : entry.inputs) shapes.push_back(shapeOf((*entry.tensors)[input].dims));
  return shapes;
}

bool Interpreter::needsOwnCompilation(const Entry& entry) const {
  const std::vector<TensorInfo>& declared = model_->reflection().entries[entry.index].inputs;
  return !std::ranges::equal(declared, inputShapes(entry), admits) ||
         !overridesFor(entry, /*specialize=*/false).empty();
}

/// The variable tensors that were resized, and if `specialize`, all the inputs.
std::vector<ShapeOverride> Interpreter::overridesFor(const Entry& entry, bool specialize) const {
  std::vector<ShapeOverride> overrides;
  const auto add = [&](int index) {
    overrides.push_back({entry.subgraph, index, shapeOf((*entry.tensors)[index].dims)});
  };
  if (specialize) std::ranges::for_each(entry.inputs, add);
  const std::vector<TensorInfo>& declared = model_->subgraphs()[entry.subgraph].tensors;
  for (const int index : entry.variables) {
    if (!hasShape((*entry.tensors)[index], declared[index].shape)) add(index);
  }
  return overrides;
}

loader::LoadRequest Interpreter::loadRequest() const {
  return loadRequest([&](const Entry& entry) {
    const std::vector<TensorInfo>& declared = model_->reflection().entries[entry.index].inputs;
    return overridesFor(entry,
                        !std::ranges::equal(declared, inputShapes(entry), {}, &TensorInfo::shape));
  });
}

loader::LoadRequest Interpreter::loadRequest(
    FunctionRef<std::vector<ShapeOverride>(const Entry&)> overrides) const {
  loader::LoadRequest request{.options = config_.options,
                              .shapes = userOperators_->rankOverrides(),
                              .userOperators = userOperators_->names(),
                              .preserveAllTensors = config_.preserveAllTensors,
                              .trace = trace_.get(),
                              .placedMesh = placedMesh_};
  for (std::string& name : plugins_->operatorNames()) {
    request.userOperators.push_back(std::move(name));
  }
  for (const Entry& entry : entries_) {
    std::ranges::move(overrides(entry), std::back_inserter(request.shapes));
  }
  return request;
}

/// Finds a module that runs `entry` at its inputs' shapes: if possible the one for the declared
/// shapes, whose -1 dimensions are symbolic, and otherwise one compiled for these very shapes.
Status Interpreter::fit(Entry& entry) {
  entry.allocated = entry.direct = false;
  const std::vector<Shape> shapes = inputShapes(entry);
  const std::vector<TensorInfo>& declared = model_->reflection().entries[entry.index].inputs;
  const bool asDeclared = std::ranges::equal(declared, shapes, {}, &TensorInfo::shape);
  const auto attempt = [&](bool specialize) {
    // Each round learns the rank of one more result of a user's operator.
    while (true) {
      const std::vector<ShapeOverride> ranks = userOperators_->rankOverrides();
      Status status = activate(entry, shapes, specialize);
      if (status.ok() || sameOverrides(ranks, userOperators_->rankOverrides())) return status;
    }
  };
  if (model_->isModule() || !needsOwnCompilation(entry)) {
    Status status = attempt(false);
    if (status.code() == StatusCode::kUnsupported && !asDeclared && !model_->isModule()) {
      // An entry that was left out of the module may have failed for its declared shapes alone.
      return attempt(true).ok() ? Status() : status;
    }
    const bool shapesAtFault =
        status.code() == StatusCode::kNotFound || status.code() == StatusCode::kInvalidArgument;
    if (status.ok() || asDeclared || !shapesAtFault) return status;
    if (model_->isModule()) return status.within("a module cannot be compiled for other shapes");
  }
  return attempt(true);
}

Status Interpreter::activate(Entry& entry, const std::vector<Shape>& shapes, bool specialize) {
  const std::vector<ShapeOverride> overrides = overridesFor(entry, specialize);
  const loader::LoadRequest request = loadRequest(
      [&](const Entry& other) { return &other == &entry ? overrides : other.overrides; });
  std::unique_ptr<runtime::Instance> fresh;
  if (!instance_ || !sameOverrides(request.shapes, overrides_)) {
    HEDDLE_ASSIGN(fresh, instantiate(request));
  }
  HEDDLE_TRY((fresh ? fresh : instance_)->resize(entry.index, shapes));
  if (fresh) {
    HEDDLE_TRY(adopt(std::move(fresh)));
    overrides_ = request.shapes;
  }
  entry.shapes = shapes;
  entry.overrides = overrides;
  return bind(entry);
}

Result<std::unique_ptr<runtime::Instance>> Interpreter::instantiate(
    const loader::LoadRequest& request) {
  Result<std::shared_ptr<const runtime::Module>> module = model_->load(request, context_->device());
  HEDDLE_TRY(world_ ? world_->agree(module.status()) : module.status());
  if (world_ && !(*module)->program().meshes.empty()) {
    return runtime::createWholeInstance(world_, *std::move(module), resolver_);
  }
  if (placedMesh_ && placedMesh_->size() > 1) {
    return unsupported("the compiler did not split the model over the mesh {}", placedMesh_->str());
  }
  return runtime::Instance::create(context_, *std::move(module), resolver_);
}

/// Replaces the instance, keeping its state and every entry that is allocated as it is.
Status Interpreter::adopt(std::unique_ptr<runtime::Instance> instance) {
  for (const Entry& entry : entries_) {
    if (entry.allocated) HEDDLE_TRY(instance->resize(entry.index, *entry.shapes));
  }
  if (instance_) HEDDLE_TRY(instance->copyVariablesFrom(*instance_));
  {
    const std::lock_guard lock(instanceMutex_);
    instance_.swap(instance);
  }
  for (Entry& entry : entries_) {
    bindVariables(entry);
    // Another thread may be at its inputs or outputs, so those wait for its own turn.
    entry.bound = entry.direct = false;
  }
  return watchSteps();
}

/// One that was resized has no memory until there is a module for its shape.
void Interpreter::bindVariables(Entry& entry) {
  for (const int variable : entry.variables) (*entry.tensors)[variable].data.data = nullptr;
  const std::vector<Variable>& variables = module().program().variables;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (variables[i].subgraph != entry.subgraph ||
        !contains(entry.variables, variables[i].tensor)) {
      continue;
    }
    TfLiteTensor& tensor = (*entry.tensors)[variables[i].tensor];
    if (tensor.bytes <= instance_->variable(i).size())
      tensor.data.data = instance_->variable(i).data();
  }
}

/// Gives the inputs and outputs their shapes and memory, and the instance their addresses. The
/// memory is the interpreter's, so that it stays put when another entry needs a new module.
Status Interpreter::bind(Entry& entry) {
  entry.allocated = entry.direct = false;
  entry.dynamicOutputs.clear();
  bindVariables(entry);
  TensorTable& tensors = *entry.tensors;
  bool hasStrings = false;
  for (size_t position = 0; position < entry.inputs.size(); ++position) {
    const int index = entry.inputs[position];
    if (tensors[index].type == kTfLiteString) {
      hasStrings = true;
      continue;
    }
    HEDDLE_TRY(provideMemory(entry, index));
    instance_->bindInput(entry.index, position, dataOf(tensors[index]));
  }

  std::set<int> bound(entry.inputs.begin(), entry.inputs.end());
  const std::vector<TensorInfo>& outputs = module().reflection().entries[entry.index].outputs;
  for (size_t position = 0; position < outputs.size(); ++position) {
    const bool preserved = position >= entry.outputs.size();
    const int index = preserved ? outputs[position].index : entry.outputs[position];
    TfLiteTensor& tensor = tensors[index];
    // An output may also be an input, an earlier output, a constant or a variable.
    if (!bound.insert(index).second || tensor.allocation_type == kTfLiteMmapRo ||
        (tensor.is_variable && tensor.data.data)) {
      continue;
    }
    const runtime::TensorView view = instance_->output(entry.index, position);
    const bool shapeKnown = std::ranges::find(view.shape, kDynamicDim) == view.shape.end();
    if (shapeKnown) HEDDLE_TRY(setDims(tensor, view.shape));
    if (shapeKnown && tensor.type != kTfLiteString) {
      HEDDLE_TRY(provideMemory(entry, index));
      instance_->bindOutput(entry.index, position, dataOf(tensor));
      continue;
    }
    if (entry.customAllocations.contains(index)) {
      return invalidArgument("'{}' is sized by its data, so it cannot have a custom allocation",
                             tensor.name);
    }
    instance_->bindOutput(entry.index, position, {});
    if (tensor.allocation_type != kTfLiteDynamic) TfLiteTensorDataFree(&tensor);
    tensor.allocation_type = kTfLiteDynamic;
    entry.dynamicOutputs.emplace_back(position, index);
  }
  entry.allocated = entry.bound = true;
  entry.direct = !trace_ && userOperators_->empty() && !hasStrings && entry.dynamicOutputs.empty();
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

Status Interpreter::invokeWithCare(Entry& entry) {
  if (!entry.allocated) {
    return invalidArgument("the tensors are not allocated: allocate them after each resize");
  }
  const int64_t start = trace_ ? nowNanos() : 0;
  return traced("Invoke", start, runOnce(entry));
}

Status Interpreter::runOnce(Entry& entry) {
  TensorTable& tensors = *entry.tensors;
  for (size_t position = 0; position < entry.inputs.size(); ++position) {
    // Writing strings sets a tensor's dims, with no call to resize.
    if (!hasShape(tensors[entry.inputs[position]], (*entry.shapes)[position]))
      HEDDLE_TRY(fit(entry));
  }
  if (!entry.bound) HEDDLE_TRY(bind(entry));
  for (size_t position = 0; position < entry.inputs.size(); ++position) {
    TfLiteTensor& input = tensors[entry.inputs[position]];
    if (input.type != kTfLiteString) continue;
    HEDDLE_TRY(unpackStrings(dataOf(input), strings_).within(input.name));
    HEDDLE_ASSIGN(const int64_t count, elementCount((*entry.shapes)[position]));
    if (std::ssize(strings_) != count) {
      return invalidArgument("input '{}' holds {} strings, but its shape is {}", input.name,
                             strings_.size(), formatShape((*entry.shapes)[position]));
    }
    instance_->bindInput(entry.index, position, dataOf(input));
  }
  const std::vector<ShapeOverride> ranks = userOperators_->rankOverrides();
  const bool pristine = !std::exchange(invoked_, true) && entry.variables.empty();
  if (Status status = instance_->invoke(entry.index); !status.ok()) {
    if (sameOverrides(ranks, userOperators_->rankOverrides())) return status;
    // A dynamic result had another rank than the model declares, so this needs another module. The
    // part that has run can be undone only if nothing came before it.
    HEDDLE_TRY(fit(entry));
    if (!pristine) return status;
    HEDDLE_TRY(instance_->resetState());
    invoked_ = false;
    return runOnce(entry);
  }
  for (const auto& [position, index] : entry.dynamicOutputs) {
    const runtime::TensorView view = instance_->output(entry.index, position);
    HEDDLE_TRY(setDims(tensors[index], view.shape));
    HEDDLE_TRY(setDynamicData(tensors[index], {view.data, view.bytes}));
  }
  return {};
}

void Interpreter::cancel() {
  const std::lock_guard lock(instanceMutex_);
  if (instance_) instance_->cancel();
}

Status Interpreter::resetVariableTensors() {
  return inTurn(main(), "ResetVariableTensors",
                [&] { return instance_ ? instance_->resetVariableTensors() : Status(); });
}

Status Interpreter::resetState() {
  return inTurn(main(), "Reset", [&] { return instance_ ? instance_->resetState() : Status(); });
}

Status Interpreter::suggestThreads(int threads) {
  return inTurn(main(), "SetNumThreads", [&]() -> Status {
    const int capped = runtime::Context::threadsFor(threads);
    // Ranks may have different numbers of cores, and must all come to the same decision.
    const bool isSame =
        world_ ? std::exchange(config_.threads, threads) == threads : capped == threadCount();
    if (config_.options.threads || isSame) return {};
    if (world_) world_->setThreadCount(threads);
    context_ = std::make_shared<runtime::Context>(context_->device(),
                                                  world_ ? world_->threadCount() : capped);
    if (!instance_) return {};
    HEDDLE_ASSIGN(auto instance,
                  instantiate(loadRequest([](const Entry& entry) { return entry.overrides; })));
    return adopt(std::move(instance));
  });
}

Status Interpreter::setStepListener(StepListener listener) {
  const Turn turn(turnstile_, main());
  if (!turn) return Turn::refusal();
  listener_ = std::move(listener);
  return instance_ ? watchSteps() : Status();
}

Status Interpreter::watchSteps() {
  instance_->setProfiler(nullptr);
  if (!trace_ && !listener_) return {};
  HEDDLE_ASSIGN(ModuleDetails details, module().file().details());
  reporter_ = std::make_unique<StepReporter>(std::move(details.steps), trace_.get(), listener_);
  instance_->setProfiler(reporter_.get());
  return {};
}

}  // namespace heddle::tflite
