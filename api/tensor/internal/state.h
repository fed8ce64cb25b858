// What the public handles point to.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "api/tensor/function.h"
#include "api/tensor/internal/memory.h"
#include "api/tensor/internal/scheduler.h"
#include "api/tensor/tensor.h"
#include "core/flat/function.h"
#include "core/sharding/layout.h"

namespace heddle::tensor::internal {

/// An engine makes one for each distinct mesh, so equal meshes are one object.
struct MeshState {
  std::shared_ptr<Engine> engine;
  heddle::Mesh core;
  /// Every process has one such device for itself.
  bool isPrivate = false;
  int64_t number = 0;                             ///< Stands for it in cache keys.
  std::vector<std::shared_ptr<Memory>> memories;  ///< One for each local device.
  /// Other processes work on it too, and so its tensors have histories (history.h).
  bool isShared = false;
  int stream = 0;  ///< Of the scheduler.

  Streams streams() const { return Streams{1} << stream; }
  bool isAllLocal() const { return memories.size() == static_cast<size_t>(core.size()); }
};

struct LayoutState {
  Mesh mesh;
  heddle::Layout core;
  std::string key;
};

/// All that compiled code may assume about a tensor.
struct Spec {
  flat::Type type;
  std::optional<Layout> layout;
  bool isNumber = false;
  Shape block;  ///< What a device holds, padding included.
  size_t blockBytes = 0;
  int64_t size = 0;
  std::string key;  ///< Equal for equal specs, and no prefix of another's.

  /// Whether it goes to the mesh of the operands that it meets, as indices and masks of any size do
  /// until they are given one.
  bool isPortable() const;
  /// Whether it does so from any mesh.
  bool isSmall() const {
    return type.shape.empty() ||
           (size <= Tensor::kMaxLooseElements && !flat::isInexact(type.element));
  }
};

using SpecPointer = std::shared_ptr<const Spec>;
using Specs = std::vector<SpecPointer>;

/// Fails if the layout does not fit, or the shape is beyond what the compiler takes.
Result<SpecPointer> specOf(flat::Type type, std::optional<Layout> layout, bool isNumber = false);

/// A tensor's value in a trace.
struct TraceLink {
  uint64_t trace = 0;  ///< 0 for none.
  int32_t value = -1;  ///< -1 for an input, which the trace looks up.
  int32_t epoch = 0;   ///< How often the trace had been rewound.
};

/// One of: *failed*; *loose*, with its elements here and no mesh; *placed*, with storage, and
/// perhaps linked to a tape; *symbolic*, linked to a function's trace.
struct TensorState {
  Status status;
  SpecPointer spec;
  std::optional<Mesh> mesh;
  std::optional<std::string> elements;
  std::shared_ptr<Storage> storage;
  TraceLink link;

  bool isSymbolic() const { return status.ok() && !elements && !storage; }
};

struct VariableState : std::enable_shared_from_this<VariableState> {
  std::optional<Tensor> get();
  void set(std::optional<Tensor> next) {
    const std::lock_guard lock(mutex);
    value.swap(next);
  }

  std::mutex mutex;
  std::optional<Tensor> value;    ///< Placed.
  std::recursive_mutex updating;  ///< See UpdateLock.
  bool isDonated = false;         ///< See Donation.
};

/// Keeps other threads from assigning to variables, from the read of their values until the work
/// for their next ones is queued.
class UpdateLock {
 public:
  explicit UpdateLock(std::span<const std::shared_ptr<VariableState>> variables);

 private:
  std::vector<std::unique_lock<std::recursive_mutex>> locks_;
};

/// Lets the next task update a variable's memory in place, if nobody else can see that. Readers of
/// the variable wait until the donation ends.
class Donation {
 public:
  /// The caller holds the UpdateLock, and one copy of the value. Before the donation ends it gives
  /// that to one task alone, and assigns one of that task's results.
  explicit Donation(VariableState& variable);
  Donation(const Donation&) = delete;
  ~Donation();

 private:
  VariableState& variable_;
  std::shared_ptr<Storage> storage_;
};

/// For each shape, the layout that its tensors had, or nothing once two have differed.
struct ShapeHistory {
  std::map<Shape, std::optional<Layout>> layouts;
};

/// The way between handles and their state.
struct Access {
  template <typename Handle>
  static const auto& state(const Handle& handle) {
    return handle.state_;
  }
  template <typename Handle, typename State>
  static Handle wrap(std::shared_ptr<State> state) {
    return Handle(std::move(state));
  }
  static const std::shared_ptr<Engine>& engine(const Context& context) { return context.engine_; }
  static ShapeHistory* history() { return Defaults::current().history.get(); }
};

inline const TensorState& stateOf(const Tensor& x) { return *Access::state(x); }
inline const Spec& specOf(const Tensor& x) { return *stateOf(x).spec; }
inline MeshState& stateOf(const Mesh& mesh) { return *Access::state(mesh); }
inline Engine& engineOf(const Mesh& mesh) { return *stateOf(mesh).engine; }
inline const heddle::Layout& coreOf(const Layout& layout) { return Access::state(layout)->core; }
/// `core` has the axes of `mesh`, and has been checked.
Layout layoutOn(const Mesh& mesh, heddle::Layout core);

Tensor tensorOf(TensorState state);
Tensor placed(SpecPointer spec, std::shared_ptr<Storage> storage);
/// Storage that is ready.
std::shared_ptr<Storage> storageOf(std::vector<runtime::Buffer> blocks, uint64_t history = 0);
/// The storage of a loose tensor, replicated on `mesh`.
Result<std::shared_ptr<Storage>> replicate(const Tensor& loose, const Mesh& mesh);

/// Appends the bytes of a number to a cache key.
inline void addToKey(std::string& key, int64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

// Defaults.

/// Tells the shape policy of a tensor that a user has been given.
const Tensor& shownToPolicy(const Tensor& x);
/// What the default layout or the shape policy says.
std::optional<Layout> preferredLayout(const Shape& shape);
Result<Mesh> defaultMesh();
/// The preferred layout, or else replicated on the default mesh.
Result<Layout> defaultLayout(const Shape& shape);
/// For language bindings that own a context: gives the default mesh outside every scope.
void setLastResortMesh(Result<Mesh> (*provide)());
void addDefaultsToKey(std::string& key);

}  // namespace heddle::tensor::internal
