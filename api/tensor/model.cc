// A model file as a function of tensors.
#include "api/loader/model.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <set>

#include "api/tensor/function.h"
#include "api/tensor/internal/operation.h"
#include "api/tensor/internal/plan.h"
#include "api/tensor/operations.h"
#include "core/flat/model_call.h"

namespace heddle::tensor {
namespace internal {

/// The session that holds a model's state, for all of its signatures. Only touched inside
/// Scheduler::exclusively.
struct SharedState {
  std::shared_ptr<Session> session;
  std::optional<Mesh> mesh;
  std::map<size_t, std::vector<Shape>> shapes;  ///< Of the entry points that have been called.
};

struct ModelState {
  ~ModelState() { engine->forget(prefix); }
  const EntryPoint& ports() const { return source->reflection().entries[entry]; }

  std::shared_ptr<Engine> engine;
  std::string prefix = uniqueKeyPrefix();
  std::shared_ptr<loader::Model> source;
  size_t entry = 0;
  std::vector<Model::Port> inputs;
  std::vector<Model::Port> outputs;
  std::vector<Model::Port> weights;
  std::vector<const TensorInfo*> storedWeights;

  std::shared_ptr<SharedState> shared = std::make_shared<SharedState>();
  /// It has state, or external calls such as random draws. Known once it has been compiled.
  std::atomic<bool> hasEffects = false;
  const bool isLoadedInFunction = Trace::staging() != nullptr;

  /// A model with state has one executable.
  std::mutex mutex;
  std::shared_ptr<Executable> stateful;
  std::string statefulKey;
};

namespace {

Status keepsFirstCall(const ModelState& model) {
  return invalidArgument("{} has state, so it keeps the mesh and the shapes of its first call",
                         model.source->name());
}

/// Gives `model` the state of its file's other signatures, unless its own is among them.
Status shareState(const std::shared_ptr<ModelState>& model, const std::string& path) {
  if (model->source->reflection().entries.size() < 2) return {};
  std::error_code ignored;
  HEDDLE_ASSIGN(const Digest contents, model->source->contentHash());
  const auto file =
      std::tuple(model->engine.get(), std::filesystem::canonical(path, ignored), contents);

  static std::mutex mutex;
  static std::map<std::remove_const_t<decltype(file)>, std::vector<std::weak_ptr<ModelState>>>
      latest;
  std::vector<std::shared_ptr<ModelState>> others;  // Outlives the lock, as it may free one.
  const std::lock_guard lock(mutex);
  std::erase_if(latest, [](auto& entry) {
    return std::ranges::all_of(entry.second, &std::weak_ptr<ModelState>::expired);
  });
  for (const auto& earlier : std::exchange(latest[file], {model})) {
    if (auto other = earlier.lock()) others.push_back(std::move(other));
  }
  if (others.empty() || std::ranges::count(others, model->entry, &ModelState::entry) != 0)
    return {};
  model->shared = others.front()->shared;
  latest[file].insert(latest[file].end(), others.begin(), others.end());
  return {};
}

}  // namespace

Result<std::shared_ptr<Executable>> specialize(ModelState& model, const Mesh& mesh,
                                               const Specs& inputs) {
  const EntryPoint& ports = model.ports();
  std::string shapesKey;
  addToKey(shapesKey, stateOf(mesh).number);
  std::string layoutsKey;
  std::vector<Shape> shapes;
  std::vector<std::string> shards;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = shapes.emplace_back(inputs[i]->type.shape);
    const Layout layout = inputs[i]->layout.value_or(Layout::replicated(mesh, shape.size()));
    shards.push_back(fmt::format("{}={}", ports.inputs[i].name, coreOf(layout).spec()));
    shapesKey += formatShape(shape);
    layoutsKey += Access::state(layout)->key;
  }
  if (const std::lock_guard lock(model.mutex); model.stateful) {
    if (shapesKey == model.statefulKey) return model.stateful;
    return keepsFirstCall(model);
  }
  Engine& engine = engineOf(mesh);
  std::string key = model.prefix + shapesKey + layoutsKey;
  if (const CallablePointer found = engine.find(key))
    return std::static_pointer_cast<Executable>(found);

  if (stateOf(mesh).isPrivate || model.source->isModule()) shards.clear();
  HEDDLE_ASSIGN(const auto session, engine.load(model.source, mesh, model.entry, shapes, shards));
  const Program& program = session->module().program();
  const bool hasState = !program.variables.empty();
  model.hasEffects = hasState || !program.calls.empty();
  std::shared_ptr<Executable> executable;
  HEDDLE_TRY(engine.scheduler().exclusively([&]() -> Status {
    SharedState own;
    SharedState& state = hasState ? *model.shared : own;
    if (!state.session) state = {session, mesh};
    if (state.mesh != mesh) return keepsFirstCall(model);
    if (!state.shapes.contains(model.entry)) {
      HEDDLE_TRY(state.session->resize(model.entry, shapes));
      state.shapes[model.entry] = shapes;
    }
    if (state.shapes[model.entry] != shapes) return keepsFirstCall(model);
    HEDDLE_ASSIGN(executable, Executable::adopt(model.source->name(), mesh, ports, model.entry,
                                                inputs, state.session));
    return {};
  }));
  if (stateOf(mesh).isShared) {
    HEDDLE_ASSIGN(const Digest hash, model.source->contentHash());
    executable->identify(hash.low + model.entry, hasState);
  }
  engine.insert(std::move(key), executable);
  if (hasState) {
    const std::lock_guard lock(model.mutex);
    model.stateful = executable;
    model.statefulKey = shapesKey;
  }
  return executable;
}

}  // namespace internal

namespace {

Model::Port portOf(const TensorInfo& info) {
  return {info.name, info.type, info.shapeSignature.empty() ? info.shape : info.shapeSignature};
}

/// Their further operands are settings, which an importer may build into the code.
constexpr std::string_view kWithSettings[] = {"OneHot", "Pow", "POW", "Resize", "Upsample"};
/// Their operands are weights even with one element, such as the bias of a single output.
constexpr std::string_view kLayers[] = {"Conv",    "ConvTranspose",  "Gemm",
                                        "CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"};

/// Tensors that share their bytes are one weight.
void findWeights(internal::ModelState& model) {
  const loader::Model& source = *model.source;
  std::vector<const TensorInfo*> found;
  std::set<uint64_t> taken;
  for (int32_t index = 0; index < std::ssize(source.subgraphs()); ++index) {
    if (index != model.ports().subgraph &&
        std::ranges::count(source.reflection().entries, index, &EntryPoint::subgraph) != 0)
      continue;
    const SubgraphInfo& subgraph = source.subgraphs()[index];
    for (const OperatorInfo& op : subgraph.operators) {
      for (const int32_t& input : op.inputs) {
        if (input < 0) continue;
        const TensorInfo& tensor = subgraph.tensors[input];
        const Result<int64_t> bytes = byteSize(tensor.type, tensor.shape);
        if (!flat::isFloat(tensor.type) || tensor.isVariable || !bytes.ok() || *bytes == 0 ||
            *bytes != std::ssize(source.constantData(tensor)))
          continue;
        const bool isScalar = *bytes * 8 == bitsOf(tensor.type);
        if ((isScalar && std::ranges::count(kLayers, op.name) == 0) ||
            (&input != op.inputs.data() && std::ranges::count(kWithSettings, op.name) != 0)) {
          taken.insert(tensor.sourceOffset);
        } else {
          found.push_back(&tensor);
        }
      }
    }
  }
  std::set<std::string> names;
  for (const TensorInfo* tensor : found) {
    if (!taken.insert(tensor->sourceOffset).second) continue;
    std::string name = tensor->name;
    while (name.empty() || !names.insert(name).second) name += fmt::format("#{}", tensor->index);
    model.weights.push_back({name, tensor->type, tensor->shape});
    model.storedWeights.push_back(tensor);
  }
}

/// The model as one operation, which the compiler replaces by its graph.
Result<Tensors> inlined(const internal::ModelState& model, Tensors operands,
                        const std::map<size_t, Tensor>& weights, const internal::Specs& outputs) {
  flat::ModelCall call = {static_cast<int32_t>(model.entry), model.ports().subgraph};
  for (const TensorInfo& input : model.ports().inputs) call.inputs.push_back(input.index);
  for (const auto& spec : outputs) call.outputs.push_back(spec->type);
  for (const auto& [position, value] : weights) {
    const auto& [name, type, shape] = model.weights[position];
    if (value.type() != type || value.shape() != shape) {
      return invalidArgument("{}: the weight '{}' must be {}, not {}", model.source->name(), name,
                             flat::toString(flat::Type{type, shape}),
                             flat::toString(internal::specOf(value).type));
    }
    call.weights.push_back(static_cast<int64_t>(model.storedWeights[position]->sourceOffset));
    operands.push_back(value);
  }
  HEDDLE_ASSIGN(const Digest hash, model.source->contentHash());
  const auto file = [source = model.source]() -> Result<Bytes> {
    HEDDLE_TRY(source->checkUnchanged());
    return source->bytes();
  };
  flat::Node node = {
      .op = flat::Op::kModel, .lists = call.lists(), .text = hash.hex(), .file = file};
  call.weights.push_back(call.entry);
  return internal::applySeveral(
      {.name = "model", .operands = operands, .attributes = call.weights, .text = hash.hex()},
      [&](flat::Builder& b, const flat::Values& in) -> Result<flat::Values> {
        for (const flat::Value value : in) node.operands.push_back(value.id());
        return b.add(std::move(node));
      });
}

}  // namespace

Result<Model> Model::load(Context& context, const std::string& path, const std::string& signature) {
  auto state = std::make_shared<internal::ModelState>();
  state->engine = internal::Access::engine(context);
  // Whoever names a module knows that it is code. One that is named like a model is a surprise.
  HEDDLE_ASSIGN(const bool allowed, loader::modulesAllowed());
  HEDDLE_ASSIGN(state->source, loader::Model::open(path, allowed || path.ends_with(".heddle")));
  HEDDLE_ASSIGN(const Signature* named, state->source->signature(signature));
  if (named != nullptr) state->entry = named->entry;
  for (const TensorInfo& info : state->ports().inputs) state->inputs.push_back(portOf(info));
  for (const TensorInfo& info : state->ports().outputs) state->outputs.push_back(portOf(info));
  if (named != nullptr) {
    for (const auto& [name, position] : named->inputs) state->inputs[position].name = name;
    for (const auto& [name, position] : named->outputs) state->outputs[position].name = name;
  }
  for (const auto* ports : {&state->inputs, &state->outputs}) {
    for (const Port& port : *ports) {
      HEDDLE_TRY(internal::specOf({port.type, {}}, std::nullopt)
                     .status()
                     .within(fmt::format("{}: '{}'", path, port.name)));
    }
  }
  findWeights(*state);
  HEDDLE_TRY(internal::shareState(state, path));
  return Model(std::move(state));
}

const std::vector<Model::Port>& Model::inputs() const { return state_->inputs; }
const std::vector<Model::Port>& Model::outputs() const { return state_->outputs; }
const std::vector<Model::Port>& Model::weights() const { return state_->weights; }

Tensor Model::readWeight(size_t position, const std::optional<Layout>& layout) const {
  if (position >= weights().size()) return invalidArgument("there is no weight {}", position);
  HEDDLE_TRY(state_->source->checkUnchanged());
  const TensorInfo& stored = *state_->storedWeights[position];
  return distribute({stored.type, stored.shape, state_->source->constantData(stored).data()},
                    layout);
}

Result<Tensors> Model::callWith(const Tensors& arguments,
                                const std::map<size_t, Tensor>& weights) const {
  const std::string& name = state_->source->name();
  if (arguments.size() != inputs().size()) {
    return invalidArgument("{} takes {} arguments, not {}", name, inputs().size(),
                           arguments.size());
  }
  Tensors all = arguments;
  for (const auto& [position, value] : weights) {
    if (position >= state_->weights.size())
      return invalidArgument("there is no weight {}", position);
    all.push_back(value);
  }
  for (const Tensor& x : all) HEDDLE_TRY(x.status());
  const std::optional<Mesh> common = internal::commonMesh(all);
  HEDDLE_ASSIGN(const Mesh mesh, common ? *common : internal::defaultMesh());
  internal::Trace* trace = internal::Trace::staging();
  Tensors operands;
  internal::Specs specs;
  for (const Port& port : inputs()) {
    Tensor x = arguments[operands.size()];
    if (trace == nullptr && x.isSymbolic()) return x.wait();
    if (internal::isNumber(x)) x = full({}, x, {port.type, Layout::replicated(mesh, 0)});
    if (x.mesh() != mesh && (!x.mesh() || internal::specOf(x).isPortable())) {
      x = relayout(x, Layout::replicated(mesh, x.rank()));
    }
    HEDDLE_TRY(x.status());
    if (x.type() != port.type || x.mesh() != mesh) {
      return invalidArgument("{}: the input '{}' must be {} on {}, not {} on {}", name, port.name,
                             nameOf(port.type), mesh.str(), nameOf(x.type()), x.mesh()->str());
    }
    specs.push_back(internal::stateOf(x).spec);
    operands.push_back(std::move(x));
  }
  HEDDLE_ASSIGN(const auto executable, internal::specialize(*state_, mesh, specs));
  const bool hasEffects = state_->hasEffects;
  if (hasEffects && !weights.empty())
    return unsupported("{} has state or external calls, so its weights cannot be replaced", name);
  const bool isTraced = trace != nullptr || internal::Trace::tapeOf(operands) != nullptr;
  if (!hasEffects && !state_->source->isModule() && (isTraced || !weights.empty()))
    return inlined(*state_, std::move(operands), weights, executable->outputs());
  if (trace == nullptr) return executable->call(operands);
  if (hasEffects && trace->isInRegion()) {
    return unsupported(
        "{} has state or external calls, so a function cannot call it inside a branch or a loop: "
        "use Python's, or call it outside the function",
        name);
  }
  if (hasEffects && state_->isLoadedInFunction) {
    return unsupported("{} has state or external calls, so load it outside the function", name);
  }
  // A trace knows a call by its first output, so one that only changes the state gets a stand-in.
  internal::Specs results = executable->outputs();
  if (results.empty()) {
    HEDDLE_ASSIGN(results.emplace_back(), internal::specOf({}, Layout::replicated(mesh, 0)));
  }
  HEDDLE_ASSIGN(Tensors given,
                trace->breakGraph({.mesh = mesh, .model = state_, .hasEffects = hasEffects},
                                  operands, results));
  given.resize(outputs().size());
  return given;
}

}  // namespace heddle::tensor
