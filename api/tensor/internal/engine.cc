#include "api/tensor/internal/engine.h"

#include <algorithm>

#include "api/tensor/internal/history.h"
#include "api/tensor/internal/operation.h"
#include "api/tensor/internal/trace.h"
#include "api/tensor/internal/work.h"
#include "core/flat/complex.h"
#include "core/targets/gpu_target.h"
#include "runtime/cluster/messenger.h"
#include "runtime/plugins/plugin_set.h"

namespace heddle::tensor::internal {
namespace {

constexpr std::string_view kPrivateMeshName = "local";

/// Whether a run ends soon, so that it need not be cancelled, and whether all of `devices` fail a
/// check together, as they do one that concerns scalars alone.
bool failsAsAWhole(const flat::Function& function, int32_t devices) {
  std::vector<bool> isScalar(function.types.size());
  for (const flat::Node& node : function.nodes) {
    const bool onScalars =
        std::ranges::all_of(node.operands, [&](int32_t v) { return isScalar[v]; });
    if (node.mayLoop() || (node.op == flat::Op::kCheck && devices > 1 && !onScalars)) return false;
    for (int32_t value = node.firstValue; value < node.firstValue + node.valueCount; ++value)
      isScalar[value] = onScalars && function.types[value].shape.empty();
  }
  return true;
}

/// `layouts` are a variant's, and so empty for one device.
Result<SpecPointer> specOfPort(const flat::Type& type, const Mesh& mesh,
                               const std::vector<heddle::Layout>& layouts, size_t position) {
  if (layouts.empty()) return specOf(type, Layout::replicated(mesh, type.shape.size()));
  heddle::Layout layout = layouts[position];
  layout.dims.resize(type.shape.size());  // Without the axis of a complex number's parts.
  return specOf(type, layoutOn(mesh, std::move(layout)));
}

/// A private device is no mesh to the compiler.
flat::Function withoutLayouts(flat::Function function) {
  for (flat::Node& node : function.nodes) {
    node.layout = -1;
    if (node.op != flat::Op::kReshard) continue;
    node.op = flat::Op::kIdentity;
    node.lists = {{/*passes gradients*/ 1}};
  }
  for (auto* ports : {&function.arguments, &function.results}) {
    for (flat::Port& port : *ports) port.layout = -1;
  }
  function.layouts.clear();
  return function;
}

}  // namespace

Result<std::shared_ptr<Executable>> Executable::compile(std::string name, flat::Function function,
                                                        const Mesh& mesh) {
  HEDDLE_ASSIGN(ModuleChoice choice,
                engineOf(mesh).symbolicCache().moduleFor(name, function, mesh));
  return of(std::move(name), std::move(function), mesh, std::move(choice));
}

Result<std::shared_ptr<Executable>> Executable::of(std::string name, flat::Function function,
                                                   const Mesh& mesh, ModuleChoice choice) {
  const MeshState& state = stateOf(mesh);
  auto self = std::make_shared<Executable>(std::move(name), mesh);
  self->session_ = std::move(choice.loaded);
  self->reusesModule_ = choice.wasLoaded;
  for (const flat::Port& port : function.arguments) {
    const flat::Type type = function.types[port.value].constant();
    HEDDLE_ASSIGN(self->inputs_.emplace_back(),
                  specOf(type, layoutOn(mesh, function.layouts[port.layout])));
    self->inputShapes_.push_back(flat::storedShapeOf(type));
  }
  if (choice.binding) {
    for (auto& [type, elements] : choice.binding->arguments) {
      HEDDLE_ASSIGN(const SpecPointer spec, specOf(type, std::nullopt));
      HEDDLE_ASSIGN(self->boundArguments_.emplace_back(),
                    replicate(tensorOf({.spec = spec, .elements = std::move(elements)}), mesh));
      self->inputShapes_.push_back(flat::storedShapeOf(type));
    }
    self->binding_ = std::move(choice.binding);
    self->callsUntilStatic_ = std::move(choice.callsUntilStatic);
  }
  const Program& program = self->session_->module().program();
  // Only a user's own kernel is theirs to change.
  if (std::ranges::count(function.nodes, flat::Op::kKernel, &flat::Node::op) != 0) {
    for (const std::string& note : self->session_->module().reflection().notes)
      std::fprintf(stderr, "heddle: note: %s\n", note.c_str());
  }
  const std::vector<heddle::Layout>& chosen = program.functions[0].variants[0].outputLayouts;
  for (size_t i = 0; i < function.results.size(); ++i) {
    const flat::Type type = function.types[function.results[i].value].constant();
    HEDDLE_ASSIGN(self->outputs_.emplace_back(), specOfPort(type, mesh, chosen, i));
  }
  self->isBrief_ = isBrief(function) && (state.isAllLocal() || !runtime::needsEveryRank(program));
  self->communicates_ = state.isShared || !program.collectives.empty();
  if (state.isShared) self->identity_ = historyOf(function);
  // Ranks learn only after a run whether they agreed on it.
  if (!state.isShared && failsAsAWhole(function, state.core.size())) {
    std::ranges::copy_if(program.functions[0].variants[0].aliases,
                         std::back_inserter(self->aliases_), &Alias::checksFirst);
  }
  self->function_ = std::move(function);
  return self;
}

Result<std::shared_ptr<Executable>> Executable::adopt(std::string name, const Mesh& mesh,
                                                      const EntryPoint& ports, size_t entry,
                                                      const Specs& inputs,
                                                      std::shared_ptr<Session> session) {
  const Variant& variant = session->variant(entry);
  auto self = std::make_shared<Executable>(std::move(name), mesh);
  for (size_t i = 0; i < inputs.size(); ++i) {
    HEDDLE_ASSIGN(self->inputs_.emplace_back(),
                  specOfPort(inputs[i]->type, mesh, variant.inputLayouts, i));
  }
  for (size_t i = 0; i < ports.outputs.size(); ++i) {
    const ShapeView shape = session->output(entry, i).shape;
    if (std::ranges::count(shape, kDynamicDim) != 0) {
      return unsupported(
          "the shape of the output '{}' depends on data, which a tensor's cannot: run this model "
          "with an interpreter",
          ports.outputs[i].name);
    }
    HEDDLE_ASSIGN(self->outputs_.emplace_back(),
                  specOfPort({ports.outputs[i].type, Shape(shape.begin(), shape.end())}, mesh,
                             variant.outputLayouts, i));
  }
  self->entry_ = entry;
  if (!session->module().program().calls.empty()) self->streams_ |= kSerialStream;
  self->session_ = std::move(session);
  return self;
}

Result<std::shared_ptr<Storage>> storageAs(const Tensor& x, const Spec& spec) {
  const TensorState& state = stateOf(x);
  if (state.storage && state.spec->layout == spec.layout) return state.storage;
  if (state.elements && spec.layout->isReplicated()) return replicate(x, spec.layout->mesh());
  const Trace::Pause untraced;
  const Tensor moved = relayout(x, *spec.layout);
  HEDDLE_TRY(moved.status());
  return stateOf(moved).storage;
}

Executable* Executable::specialized() {
  if (hasStatic_) return static_.get();
  if ((*callsUntilStatic_)-- > 0 || isSpecializing_.exchange(true)) return nullptr;
  // If this fails, the symbolic module goes on serving.
  Engine& engine = engineOf(mesh_);
  const auto loaded = engine.compile(name_, *function_, mesh_);
  if (!loaded.ok()) return nullptr;
  engine.countMiss();
  const auto own = of(name_, *function_, mesh_, {*loaded});
  if (!own.ok() || !std::ranges::equal((*own)->outputs_, outputs_, {}, &Spec::key, &Spec::key))
    return nullptr;
  static_ = *own;
  hasStatic_ = true;
  return static_.get();
}

Result<Tensors> Executable::call(const Tensors& operands, const std::shared_ptr<Storage>& first) {
  if (Executable* own = binding_ ? specialized() : nullptr) return own->call(operands, first);
  Trace* tape = Trace::tapeOf(operands);
  if (tape != nullptr && !function_) return noGradientThrough(name_);

  Task task{.isBrief = isBrief_, .streams = streams_, .name = name_};
  if (name_ == "relayout") task.category = "reshard";
  if (first) task.line = first->deferred->line;
  task.inputs.reserve(operands.size() + boundArguments_.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    HEDDLE_ASSIGN(task.inputs.emplace_back(), storageAs(operands[i], *inputs_[i]));
  }
  task.inputs.insert(task.inputs.end(), boundArguments_.begin(), boundArguments_.end());
  Tensors results;
  results.reserve(outputs_.size());
  task.outputs.reserve(outputs_.size());
  for (const SpecPointer& spec : outputs_) {
    task.outputs.push_back(first && results.empty() ? first : std::make_shared<Storage>());
    results.push_back(placed(spec, task.outputs.back()));
  }
  std::vector<Alias> donated;
  for (const Alias& alias : aliases_) {
    const std::shared_ptr<Storage>& input = task.inputs[alias.input];
    if (tape == nullptr && input->isDonated && std::ranges::count(task.inputs, input) == 1)
      donated.push_back(alias);
  }
  task.work = [self = shared_from_this(), donated = std::move(donated)](const Task& own) {
    Status status = self->run(own, donated);
    if (!status.ok() && self->binding_) status = self->binding_->reworded(status);
    // The message of a failed check names its operation already.
    return status.ok() || status.message().find(self->name_ + ": ") != std::string_view::npos
               ? status
               : status.within(self->name_);
  };
  HEDDLE_TRY(engineOf(mesh_).scheduler().submit(std::move(task)));
  if (tape != nullptr) return tape->record(*function_, operands, results, mesh_);
  return results;
}

Status Executable::run(const Task& task, std::span<const Alias> donated) {
  const MeshState& mesh = stateOf(mesh_);
  uint64_t history = identity_;
  if (mesh.isShared) {
    for (const auto& input : task.inputs) history = extended(history, input->history);
    for (size_t i = 0; i < outputs_.size(); ++i) task.outputs[i]->history = extended(history, i);
  }
  if (mesh.memories.empty()) {
    if (hasState_) identity_ = history;
    return {};
  }
  if (function_ && !session_->isSizedFor(entry_, inputShapes_))
    HEDDLE_TRY(session_->resize(entry_, inputShapes_));
  inputBlocks_.clear();
  for (const auto& input : task.inputs) {
    for (const runtime::Buffer& block : input->blocks) inputBlocks_.push_back(block.get());
  }
  // A view of a block, such as a NumPy array, shares its ownership.
  const auto donorOf = [&](size_t output, size_t local) -> runtime::Buffer {
    const auto alias = std::ranges::find(donated, output, &Alias::output);
    if (alias == donated.end() || task.inputs[alias->input]->isBorrowed) return {};
    const runtime::Buffer& block = task.inputs[alias->input]->blocks[local];
    return block.use_count() == 1 ? block : nullptr;
  };
  outputBlocks_.clear();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    std::vector<runtime::Buffer>& blocks = task.outputs[i]->blocks;
    blocks.reserve(mesh.memories.size());
    for (size_t local = 0; local < mesh.memories.size(); ++local) {
      Result<runtime::Buffer> block = donorOf(i, local);
      if (!*block) block = mesh.memories[local]->allocate(outputs_[i]->blockBytes);
      if (!block.ok()) {
        return block.status().within(mesh.core.describeDevice(mesh.core.localPositions()[local]));
      }
      outputBlocks_.push_back(blocks.emplace_back(*std::move(block)).get());
    }
  }
  const auto shield =
      donated.empty() ? std::unique_lock<std::mutex>() : mesh.engine->shieldRun(mesh);
  if (!task.line.empty()) session_->setTraceNote(", called at " + task.line);
  const Status status = session_->run(entry_, inputBlocks_, outputBlocks_, history);
  if (hasState_ && status.ok()) identity_ = history;
  mesh.engine->countCollectives(session_->traffic());
  return status;
}

Engine::Engine(ContextOptions options, loader::Options loaderOptions, loader::Job job)
    : options_(std::move(options)),
      loaderOptions_(std::move(loaderOptions)),
      job_(std::move(job)),
      compiler_(std::make_shared<loader::CompilerProcess>()),
      scheduler_(options_, [this](Streams streams) { stopRuns(streams); }) {
  streams_[0].worldForAnyThread = streams_[0].world = world();
}

void Engine::stopRuns(Streams streams) {
  for (int i = 0; i < kStreamCount; ++i) {
    if ((streams >> i & 1) == 0) continue;
    const std::unique_lock lock(streams_[i].cancelMutex, std::try_to_lock);
    if (const auto own = streams_[i].worldForAnyThread.lock(); own && lock) own->cancel();
  }
}

std::string Engine::labelFor(std::string_view name) const {
  const std::string line = labelsHaveLines() ? sourceLine() : "";
  return line.empty() ? std::string(name) : fmt::format("{} at {}", name, line);
}

Status Engine::joinJob() {
  HEDDLE_TRY(job_.join());
  if (!world()->messenger().allowsAnyThread()) scheduler_.stayOnCallers();
  return {};
}

Result<Mesh> Engine::place(const heddle::Mesh& mesh, bool isPrivate) {
  if (!isPrivate && mesh.name() == kPrivateMeshName) {
    return invalidArgument("the mesh name '{}' stands for each process's own device", mesh.name());
  }
  const auto known = [&]() -> std::optional<Mesh> {
    const std::lock_guard lock(mutex_);
    std::erase_if(meshes_, [](const auto& earlier) { return earlier.expired(); });
    for (const auto& earlier : meshes_) {
      if (auto state = earlier.lock(); state && state->core == mesh)
        return Access::wrap<Mesh>(state);
    }
    return std::nullopt;
  };
  std::optional<Mesh> result = known();
  if (result) return *result;
  HEDDLE_TRY(scheduler_.exclusively([&]() -> Status {
    if ((result = known())) return {};  // NOLINT(bugprone-assignment-in-if-condition)
    HEDDLE_ASSIGN(result, makeMesh(mesh, isPrivate));
    return {};
  }));
  return *result;
}

Result<Mesh> Engine::makeMesh(const heddle::Mesh& mesh, bool isPrivate) {
  auto state = std::make_shared<MeshState>(MeshState{shared_from_this(), mesh, isPrivate});
  state->number = ++meshCount_;
  if (!isPrivate) {
    HEDDLE_TRY(joinJob());
    HEDDLE_ASSIGN(state->core, world()->place(mesh));
    state->isShared = world()->rankCount() > 1;
  }
  const std::string& name =
      mesh.driver() == defaultDriver() ? loaderOptions_.device : mesh.driver();
  for (const int32_t position : state->core.localPositions()) {
    HEDDLE_ASSIGN(const std::shared_ptr<runtime::Device> device,
                  isPrivate ? world()->plugins()->drivers().open(name)
                            : world()->device(mesh.driver(), mesh.ids()[position]));
    std::shared_ptr<Memory>& memory = memories_[device.get()];
    if (!memory) memory = std::make_shared<Memory>(device);
    state->memories.push_back(memory);
  }
  const bool spansRanks = !state->isAllLocal() && !state->memories.empty();
  if (!spansRanks && (mesh.driver() != kCudaDriver || mesh.size() == 1))
    state->stream = 1 + static_cast<int>(state->number % (kStreamCount - 1));
  if (Stream& stream = streams_[state->stream]; !stream.world)
    stream.worldForAnyThread = stream.world = world()->sideWorld();
  const std::lock_guard lock(mutex_);
  meshes_.push_back(state);
  return Access::wrap<Mesh>(state);
}

Result<Mesh> Engine::configuredMesh() {
  {
    const std::lock_guard lock(mutex_);
    if (configuredMesh_) return *configuredMesh_;
  }
  HEDDLE_ASSIGN(const heddle::Mesh own, heddle::Mesh::create({.name = std::string(kPrivateMeshName),
                                                              .driver = defaultDriver()}));
  HEDDLE_ASSIGN(const Mesh mesh, place(loaderOptions_.mesh.value_or(own), !loaderOptions_.mesh));
  const std::lock_guard lock(mutex_);
  return configuredMesh_.emplace(mesh);
}

Status Engine::barrier() {
  HEDDLE_TRY(scheduler_.exclusively([&] { return joinJob(); }));
  // As a task, so that this thread's wait can be interrupted.
  const auto done = std::make_shared<Storage>();
  HEDDLE_TRY(scheduler_.submit({.outputs = {done},
                                .work = [this](const Task&) { return world()->barrier(); },
                                .isBrief = processCount() == 1}));
  return scheduler_.wait(*done);
}

CallablePointer Engine::find(std::string_view key) {
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end() || found->second->callable->isStale()) return nullptr;
  ++stats_.hits;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->callable;
}

void Engine::insert(std::string key, CallablePointer callable) {
  // Destroyed after the lock is given up: an entry may hold tensors that borrow memory.
  std::list<Entry> removed;
  const std::lock_guard lock(mutex_);
  // Nothing would remove the entry, which keeps its mesh, and so the engine, alive.
  if (isClosed_) return;
  const auto remove = [&](std::list<Entry>::iterator entry) {
    index_.erase(entry->key);
    removed.splice(removed.end(), entries_, entry);
  };
  ++(callable->reusesModules() ? stats_.hits : stats_.misses);
  if (const auto found = index_.find(key); found != index_.end()) remove(found->second);
  entries_.push_front({std::move(key), std::move(callable)});
  index_[entries_.front().key] = entries_.begin();
  while (entries_.size() > options_.cacheEntries) {
    remove(std::prev(entries_.end()));
    ++stats_.evictions;
  }
}

void Engine::forget(std::string_view prefix) {
  std::list<Entry> removed;
  const std::lock_guard lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (!entry->key.starts_with(prefix)) continue;
    index_.erase(entry->key);
    removed.splice(removed.end(), entries_, entry);
  }
}

Result<std::shared_ptr<Session>> Engine::compile(std::string_view name,
                                                 const flat::Function& function, const Mesh& mesh) {
  HEDDLE_ASSIGN(std::string source, stateOf(mesh).isPrivate
                                        ? flat::encodeWithFiles(withoutLayouts(function))
                                        : flat::encodeWithFiles(function));
  return load(loader::Model::ofProgram(SourceKind::kPrimitives, std::move(source),
                                       std::string(name), compiler_),
              mesh);
}

Result<std::shared_ptr<Session>> Engine::load(std::shared_ptr<loader::Model> model,
                                              const Mesh& mesh, size_t entry,
                                              std::span<const Shape> shapes,
                                              std::vector<std::string> shards) {
  const MeshState& state = stateOf(mesh);
  loader::Options options = loaderOptions_;
  if (mesh.driver() != defaultDriver()) {
    // These were meant for another kind of device.
    options.device = mesh.driver();
    options.target = "host";
    options.precision = Precision::kF32;
    options.tune.clear();
  }
  options.mesh.reset();
  options.shards = std::move(shards);
  Environment environment = {std::move(options), streams_[state.stream].worldForAnyThread.lock()};
  environment.trace = scheduler_.timeline();
  if (!state.isPrivate) environment.mesh = state.core;
  if (!state.memories.empty()) environment.device = state.memories.front()->device();
  // With no world the engine is closed, and its scheduler says so.
  if (!environment.device || !environment.world) {
    HEDDLE_TRY(scheduler_.exclusively([&]() -> Status {
      HEDDLE_ASSIGN(environment.device, world()->deviceFor(state.core));
      return {};
    }));
  }
  auto session = std::make_shared<Session>(std::move(model), std::move(environment),
                                           SessionConfig{.ports = runtime::Ports::kBlocks});
  session->fixShapes(entry, shapes);
  Status loaded;
  const int64_t start = nowNanos();
  scheduler_.blocking([&] {
    const std::lock_guard lock(compilerMutex_);
    loaded = session->load();
  });
  if (const auto& timeline = scheduler_.timeline())
    timeline->add({"compile", session->model().name(), sourceLine(), start, nowNanos()});
  if (!loaded.ok()) {
    const std::string line = loaderOptions_.strictSharding ? sourceLine() : "";
    return line.empty() ? loaded : loaded.within(line);
  }
  if (session->module().program().meshes.size() > 1) {
    return unsupported(
        "the mesh {} makes a pipeline, whose stages hold no tensors in common: work on its slices, "
        "and copy between them",
        mesh.str());
  }
  return session;
}

void Engine::countCollectives(runtime::Instance::Traffic traffic) {
  if (traffic.collectives == 0) return;
  const std::lock_guard lock(mutex_);
  stats_.collectives += traffic.collectives;
  stats_.collectiveBytes += traffic.bytes;
}

void Engine::countMiss() {
  const std::lock_guard lock(mutex_);
  ++stats_.misses;
}

void Engine::countTransfer(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  ++stats_.transfers;
  stats_.transferBytes += bytes;
}

Stats Engine::stats() {
  const std::lock_guard lock(mutex_);
  stats_.entries = std::ssize(entries_);
  return stats_;
}

void Engine::close() {
  // Tensors outlive their context. One that cannot be queued says so when it is read.
  static_cast<void>(deferrals_.launchAll());
  scheduler_.close();
  isClosed_ = true;
  forget({});
  memories_.clear();
  for (Stream& stream : streams_) stream.world.reset();
  job_.close();
  const std::lock_guard lock(mutex_);
  configuredMesh_.reset();
}

}  // namespace heddle::tensor::internal
