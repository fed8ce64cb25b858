// Meshes, layouts, defaults, and the handles of tensors.
#include "api/tensor/placement.h"

#include <algorithm>
#include <atomic>

#include "api/tensor/internal/engine.h"
#include "api/tensor/internal/history.h"
#include "api/tensor/internal/state.h"

namespace heddle::tensor {
namespace internal {
namespace {

std::atomic<Result<Mesh> (*)()> lastResortMesh = nullptr;

void addAxesToKey(std::string& key, const heddle::Layout::Axes& axes) {
  key += static_cast<char>(axes.size());
  for (const int axis : axes) key += static_cast<char>(axis);
}

Layout::Axes namesOf(const heddle::Mesh& mesh, const heddle::Layout::Axes& axes) {
  Layout::Axes names;
  for (const int axis : axes) names.push_back(mesh.axes()[axis].name);
  return names;
}

template <typename T>
const SpecPointer& numberSpec() {
  static const SpecPointer spec = *specOf({elementTypeOf<T>(), {}}, std::nullopt, true);
  return spec;
}

template <typename T>
Tensor numberOf(T number) {
  return tensorOf({.spec = numberSpec<T>(),
                   .elements = std::string(reinterpret_cast<const char*>(&number), sizeof(T))});
}

std::shared_ptr<const TensorState> failedState(const Status& failure) {
  static const SpecPointer spec = *specOf(flat::Type(), std::nullopt);
  return std::make_shared<const TensorState>(TensorState{
      failure.ok() ? invalidArgument("the tensor has been given no value") : failure, spec});
}

}  // namespace

Layout layoutOn(const Mesh& mesh, heddle::Layout core) {
  core.mesh = stateOf(mesh).core;
  std::string key;
  addToKey(key, stateOf(mesh).number);
  addToKey(key, static_cast<int64_t>(core.rank()));
  for (const heddle::Layout::Axes& axes : core.dims) addAxesToKey(key, axes);
  addAxesToKey(key, core.sumAxes);
  return Access::wrap<Layout>(
      std::make_shared<const LayoutState>(LayoutState{mesh, std::move(core), std::move(key)}));
}

Result<SpecPointer> specOf(flat::Type type, std::optional<Layout> layout, bool isNumber) {
  Spec spec{.type = std::move(type), .layout = std::move(layout), .isNumber = isNumber};
  const Shape& shape = spec.type.shape;
  HEDDLE_TRY(checkArray({.type = spec.type.element, .shape = shape, .data = &spec}));
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent > INT32_MAX; })) {
    return unsupported("a dimension of {} is beyond the limit of 2^31 - 1", formatShape(shape));
  }
  if (spec.layout && spec.layout->rank() != shape.size()) {
    return invalidArgument("the layout {} has rank {}, unlike the shape {}", spec.layout->str(),
                           spec.layout->rank(), formatShape(shape));
  }
  spec.size = *elementCount(shape);
  spec.block = spec.layout ? coreOf(*spec.layout).blockShape(shape) : shape;
  spec.blockBytes = *byteSize(spec.type.element, spec.block);
  spec.key = {static_cast<char>(spec.type.element), isNumber ? 'n' : spec.layout ? 'p' : 'l'};
  addToKey(spec.key, std::ssize(shape));
  for (const int64_t extent : shape) addToKey(spec.key, extent);
  if (spec.layout) spec.key += Access::state(*spec.layout)->key;
  return std::make_shared<const Spec>(std::move(spec));
}

bool Spec::isPortable() const {
  return isSmall() ||
         (!flat::isInexact(type.element) && (!layout || stateOf(layout->mesh()).isPrivate));
}

Tensor tensorOf(TensorState state) {
  struct Counted : TensorState {
    explicit Counted(TensorState own) : TensorState(std::move(own)) {
      if (storage) ++storage->tensors;
    }
    Counted(const Counted&) = delete;
    ~Counted() {
      if (storage) --storage->tensors;
    }
  };
  return Access::wrap<Tensor>(
      std::shared_ptr<const TensorState>(std::make_shared<Counted>(std::move(state))));
}

Tensor placed(SpecPointer spec, std::shared_ptr<Storage> storage) {
  Mesh mesh = spec->layout->mesh();
  return tensorOf(
      {.spec = std::move(spec), .mesh = std::move(mesh), .storage = std::move(storage)});
}

std::shared_ptr<Storage> storageOf(std::vector<runtime::Buffer> blocks, uint64_t history) {
  auto storage = std::make_shared<Storage>();
  storage->blocks = std::move(blocks);
  storage->history = history;
  storage->isReady = true;
  return storage;
}

Result<std::shared_ptr<Storage>> replicate(const Tensor& loose, const Mesh& mesh) {
  const std::string& elements = *stateOf(loose).elements;
  std::vector<runtime::Buffer> blocks;
  blocks.reserve(stateOf(mesh).memories.size());
  for (const auto& memory : stateOf(mesh).memories) {
    if (memory->isHost()) {
      blocks.emplace_back(Access::state(loose),
                          reinterpret_cast<std::byte*>(const_cast<char*>(elements.data())));
      continue;
    }
    HEDDLE_ASSIGN(blocks.emplace_back(), memory->allocate(elements.size()));
    HEDDLE_TRY(memory->copy(blocks.back().get(), elements.data(), elements.size()));
  }
  if (!stateOf(mesh).isShared) return storageOf(std::move(blocks));
  return storageOf(std::move(blocks), historyOf({loose.type(), loose.shape(), elements.data()}));
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): callers copy the result at once.
const Tensor& shownToPolicy(const Tensor& x) {
  ShapeHistory* history = Access::history();
  if (history == nullptr || !specOf(x).layout) return x;
  const auto [entry, isNew] = history->layouts.try_emplace(x.shape(), specOf(x).layout);
  if (!isNew && entry->second != specOf(x).layout) entry->second.reset();
  return x;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

std::optional<Layout> preferredLayout(const Shape& shape) {
  if (auto layout = Defaults::layout(); layout && layout->rank() == shape.size()) return layout;
  const ShapeHistory* history = Access::history();
  if (history == nullptr) return std::nullopt;
  const auto found = history->layouts.find(shape);
  if (found == history->layouts.end() || !found->second) return std::nullopt;
  const std::optional<Mesh> mesh = Defaults::mesh();
  return !mesh || *mesh == found->second->mesh() ? found->second : std::nullopt;
}

Result<Mesh> defaultMesh() {
  if (std::optional<Mesh> mesh = Defaults::mesh()) return *std::move(mesh);
  if (const auto provide = lastResortMesh.load()) return provide();
  return invalidArgument("no operand is on a mesh: give a layout, or set a default mesh");
}

Result<Layout> defaultLayout(const Shape& shape) {
  if (std::optional<Layout> layout = preferredLayout(shape)) return *std::move(layout);
  HEDDLE_ASSIGN(const Mesh mesh, defaultMesh());
  return Layout::replicated(mesh, shape.size());
}

void setLastResortMesh(Result<Mesh> (*provide)()) { lastResortMesh = provide; }

void addDefaultsToKey(std::string& key) {
  const std::optional<Mesh> mesh = Defaults::mesh();
  const std::optional<Layout> layout = Defaults::layout();
  addToKey(key, mesh ? stateOf(*mesh).number : -1);
  key += static_cast<char>((layout ? 1 : 0) + (Access::history() != nullptr ? 2 : 0));
  if (layout) key += Access::state(*layout)->key;
}

}  // namespace internal

const std::string& Mesh::name() const { return state_->core.name(); }
const std::string& Mesh::driver() const { return state_->core.driver(); }
int32_t Mesh::size() const { return state_->core.size(); }
std::string Mesh::str() const { return state_->core.str(); }

std::vector<Axis> Mesh::axes() const {
  std::vector<Axis> axes;
  for (const MeshAxis& axis : state_->core.axes()) axes.push_back({axis.name, axis.size});
  return axes;
}

std::vector<int32_t> Mesh::devices() const {
  return {state_->core.ids().begin(), state_->core.ids().end()};
}

std::vector<int32_t> Mesh::localDevices() const {
  std::vector<int32_t> ids;
  for (const int32_t position : state_->core.localPositions()) {
    ids.push_back(state_->core.ids()[position]);
  }
  return ids;
}

Result<std::vector<int32_t>> Mesh::coordinatesOf(int32_t device) const {
  const std::optional<int32_t> position = state_->core.positionOf(device);
  if (!position) return invalidArgument("the mesh {} has no device {}", str(), device);
  std::vector<int32_t> coordinates(state_->core.axes().size());
  for (int axis = 0; axis < std::ssize(coordinates); ++axis)
    coordinates[axis] = state_->core.coordinate(*position, axis);
  return coordinates;
}

Result<Mesh> Mesh::hostMesh() const {
  return state_->engine->place(state_->core.hostMesh(), state_->isPrivate);
}

Result<Mesh> Mesh::slice(std::string_view axis, int32_t index) const {
  const std::optional<int> found = state_->core.findAxis(axis);
  if (!found) return invalidArgument("the mesh {} has no axis '{}'", str(), axis);
  if (index < 0 || index >= state_->core.axes()[*found].size) {
    return invalidArgument("{} is out of range for the axis '{}' of {}", index, axis, str());
  }
  return state_->engine->place(state_->core.slice(*found, index));
}

Result<Layout> Layout::create(const Mesh& mesh, const std::vector<Axes>& dims,
                              const Axes& sumAxes) {
  HEDDLE_ASSIGN(heddle::Layout core,
                heddle::Layout::create(internal::stateOf(mesh).core, dims, sumAxes));
  return internal::layoutOn(mesh, std::move(core));
}

Result<Layout> Layout::parse(const Mesh& mesh, std::string_view text) {
  const heddle::Mesh& given = internal::stateOf(mesh).core;
  HEDDLE_ASSIGN(heddle::Layout core, heddle::Layout::parse(text, given));
  if (core.mesh == given) return internal::layoutOn(mesh, std::move(core));
  HEDDLE_ASSIGN(const Mesh named, internal::engineOf(mesh).place(core.mesh));
  return internal::layoutOn(named, std::move(core));
}

Layout Layout::replicated(const Mesh& mesh, size_t rank) {
  return internal::layoutOn(mesh, heddle::Layout::replicated(internal::stateOf(mesh).core, rank));
}

const Mesh& Layout::mesh() const { return state_->mesh; }
size_t Layout::rank() const { return state_->core.rank(); }
bool Layout::isReplicated() const { return state_->core.isReplicated(); }
std::string Layout::str() const { return state_->core.str(); }

std::vector<Layout::Axes> Layout::dims() const {
  std::vector<Axes> dims;
  for (const auto& axes : state_->core.dims) {
    dims.push_back(internal::namesOf(state_->core.mesh, axes));
  }
  return dims;
}

Layout::Axes Layout::sumAxes() const {
  return internal::namesOf(state_->core.mesh, state_->core.sumAxes);
}

Result<Box> Layout::boxOf(ShapeView shape, int32_t device) const {
  HEDDLE_TRY(internal::specOf({.shape = Shape(shape.begin(), shape.end())}, *this).status());
  const std::optional<int32_t> position = state_->core.mesh.positionOf(device);
  if (!position) return invalidArgument("the mesh {} has no device {}", mesh().str(), device);
  Region region = state_->core.shard(shape, *position);
  return Box{std::move(region.start), std::move(region.extents)};
}

bool Layout::operator==(const Layout& other) const {
  return mesh() == other.mesh() && state_->key == other.state_->key;
}

Defaults::Choices& Defaults::current() {
  thread_local Choices choices;
  return choices;
}

Defaults::Defaults(Choices choices) : outer_(std::exchange(current(), std::move(choices))) {}
Defaults::~Defaults() { current() = std::move(outer_); }

Defaults Defaults::useMesh(const Mesh& mesh) {
  const Choices& now = current();
  return Defaults({mesh, now.mesh == mesh ? now.layout : std::nullopt, now.history});
}

Defaults Defaults::useLayout(const Layout& layout) {
  return Defaults({layout.mesh(), layout, current().history});
}

Defaults Defaults::useShapePolicy() {
  return Defaults({current().mesh, current().layout, std::make_shared<internal::ShapeHistory>()});
}

std::optional<Mesh> Defaults::mesh() { return current().mesh; }
std::optional<Layout> Defaults::layout() { return current().layout; }

Tensor::Tensor() {
  static const auto unset = internal::failedState({});
  state_ = unset;
}

Tensor::Tensor(const Status& failure) : state_(internal::failedState(failure)) {}

Tensor::Tensor(std::complex<double> number) : Tensor(internal::numberOf(number)) {}

Tensor Tensor::fromNumber(bool number) { return internal::numberOf(number); }
Tensor Tensor::fromNumber(int64_t number) { return internal::numberOf(number); }
Tensor Tensor::fromNumber(double number) { return internal::numberOf(number); }
Tensor Tensor::fromNumber(uint64_t number) {
  return number <= INT64_MAX ? fromNumber(static_cast<int64_t>(number))
                             : internal::numberOf(number);
}

Tensor Tensor::loose(const Array& array) {
  HEDDLE_ASSIGN(internal::SpecPointer spec,
                internal::specOf({array.type, array.shape}, std::nullopt));
  if (!spec->isPortable()) {
    return invalidArgument(
        "a host array of {} is not copied to a mesh by itself, as only scalars and arrays of "
        "integers or bools are: call distribute() on it",
        flat::toString(spec->type));
  }
  HEDDLE_ASSIGN(const Array host, internal::onHost(array));
  std::string elements(spec->blockBytes, '\0');
  internal::copyElements(host, reinterpret_cast<std::byte*>(elements.data()), array.shape);
  return internal::tensorOf({.spec = std::move(spec), .elements = std::move(elements)});
}

const Status& Tensor::status() const { return state_->status; }
ElementType Tensor::type() const { return state_->spec->type.element; }
const Shape& Tensor::shape() const { return state_->spec->type.shape; }
int64_t Tensor::size() const { return state_->spec->size; }
std::optional<Layout> Tensor::layout() const { return state_->spec->layout; }
std::optional<Mesh> Tensor::mesh() const { return state_->mesh; }
bool Tensor::isSymbolic() const { return state_->isSymbolic(); }

bool Tensor::isReady() const {
  if (!state_->storage) return true;
  const internal::Storage& storage = *state_->storage;
  // If it cannot be queued, wait() fails at once.
  if (storage.isDeferred && !internal::engineOf(*state_->mesh).deferrals().launch(storage).ok())
    return true;
  return storage.isReady;
}

Status Tensor::wait() const {
  if (isSymbolic()) {
    return invalidArgument(
        "a tensor has no values while a function is traced: return it from the function, or use "
        "structured control flow to branch on it");
  }
  if (!state_->storage) return status();
  return internal::engineOf(*state_->mesh).scheduler().wait(*state_->storage);
}

}  // namespace heddle::tensor
