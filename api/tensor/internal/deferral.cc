#include "api/tensor/internal/deferral.h"

#include <algorithm>

#include "api/tensor/internal/engine.h"
#include "api/tensor/internal/trace.h"

namespace heddle::tensor::internal {
namespace {

using flat::Op;

/// Storing fewer elements, and reading them back, takes less time than looking for a joint does.
constexpr int64_t kLeastElements = 1 << 13;
/// Storing this many takes about a tenth of a compilation. What has come so far will come again.
constexpr int64_t kElementsToRepayCompiling = 1 << 22;
/// These bound the work that waits, and the tensors that it keeps alive.
constexpr size_t kMostOperations = 12;
constexpr int64_t kMostHeldPerElement = 5;
constexpr size_t kMostKeys = 1024;

bool isElementwise(const flat::Node& node) {
  constexpr std::string_view kActivations[] = {"relu", "sigmoid", "silu", "gelu"};
  constexpr Op kOps[] = {Op::kArgument, Op::kConstant, Op::kNumber,    Op::kIota,
                         Op::kMap,      Op::kConvert,  Op::kBitcast,   Op::kReshape,
                         Op::kSlice,    Op::kIdentity, Op::kTranspose, Op::kBroadcast};
  return node.op == Op::kOperator ? std::ranges::count(kActivations, node.text) != 0
                                  : std::ranges::count(kOps, node.op) != 0;
}

bool isDeferred(const Tensor& x) { return stateOf(x).storage && stateOf(x).storage->isDeferred; }

bool mayWait(const Executable& executable, const Tensors& operands) {
  const Specs& outputs = executable.outputs();
  if (outputs.size() != 1 || outputs[0]->size < kLeastElements) return false;
  // The user may change borrowed memory once its tensor is gone.
  const auto isBorrowed = [](const Tensor& x) {
    return stateOf(x).storage && stateOf(x).storage->isBorrowed;
  };
  // The compiler would store what stems from numbers alone in the module.
  return std::ranges::any_of(operands, [](const Tensor& x) { return x.rank() != 0; }) &&
         std::ranges::none_of(operands, isBorrowed) && !executable.communicates() &&
         std::ranges::all_of(executable.function()->nodes, isElementwise);
}

}  // namespace

/// An operation, and the deferred ones behind it that no other has computed.
class Deferrals::Joint {
 public:
  explicit Joint(const Deferred& last) { add(last); }

  const std::string& key() const { return key_; }
  const Tensors& inputs() const { return inputs_; }
  size_t operations() const { return steps_.size(); }
  int64_t savedElements() const { return saved_; }

  int64_t heldElements() const {
    int64_t elements = 0;
    for (const Tensor& x : inputs_) elements += x.size();
    return elements;
  }

  void markJoined() const {
    for (const Tensor& x : joined_) stateOf(x).storage->deferred->wasJoined = true;
  }

  Result<flat::Function> function(const Mesh& mesh) const {
    flat::Builder b;
    flat::Values arguments;
    for (const Tensor& x : inputs_) {
      const Layout layout = x.layout().value_or(Layout::replicated(mesh, x.rank()));
      arguments.push_back(b.argument(specOf(x).type, coreOf(layout)));
    }
    flat::Values done;
    for (const auto& [executable, sources] : steps_) {
      flat::Values operands;
      for (const int64_t source : sources)
        operands.push_back(source < 0 ? done[~source] : arguments[source]);
      const flat::Values results = b.call(*executable->function(), operands);
      HEDDLE_TRY(b.status());
      // Each tensor has the layout that its own operation chose.
      for (size_t i = 0; i < results.size(); ++i) {
        const heddle::Layout& layout = coreOf(*executable->outputs()[i]->layout);
        done.push_back(b.reshard(results[i], layout));
        if (&sources == &steps_.back().sources) b.result(done.back(), layout);
      }
    }
    return b.finish();
  }

 private:
  struct Step {
    const Executable* executable;
    std::vector<int64_t> sources;  ///< The number of an input, or the complement of a step's.
  };

  void add(const Deferred& operation) {
    Step step = {operation.executable.get()};
    for (const Tensor& x : operation.operands) step.sources.push_back(sourceOf(x));
    addToKey(key_, std::ssize(operation.key));
    key_ += operation.key;
    for (const int64_t source : step.sources) addToKey(key_, source);
    steps_.push_back(std::move(step));
  }

  int64_t sourceOf(const Tensor& x) {
    const auto placeIn = [&](const Tensors& known) {
      return std::ranges::find_if(known,
                                  [&](const Tensor& y) { return &stateOf(y) == &stateOf(x); }) -
             known.begin();
    };
    if (!isDeferred(x) || stateOf(x).storage->deferred->wasJoined) {
      const int64_t place = placeIn(inputs_);
      if (place == std::ssize(inputs_)) inputs_.push_back(x);
      return place;
    }
    if (const int64_t place = placeIn(joined_); place != std::ssize(joined_)) return ~place;
    add(*stateOf(x).storage->deferred);
    joined_.push_back(x);
    saved_ += x.size();
    return ~(std::ssize(joined_) - 1);
  }

  std::string key_ = "j";
  std::vector<Step> steps_;
  Tensors inputs_;
  Tensors joined_;  ///< The result of each step but the last.
  int64_t saved_ = 0;
};

Deferrals::Deferrals(Engine& engine) : engine_(engine) {
  engine.scheduler().launch = [this](const Storage& storage) { return launch(storage); };
}

std::unique_lock<std::recursive_mutex> Deferrals::lock() {
  std::unique_lock held(mutex_, std::try_to_lock);
  if (!held) engine_.scheduler().blocking([&] { held.lock(); });
  return held;
}

Result<Tensors> Deferrals::call(std::string key, std::shared_ptr<Executable> executable,
                                const Tensors& operands) {
  const bool waits = mayWait(*executable, operands) && engine_.isAsynchronous();
  // An update in place must be given its base as it is.
  if ((!waits && std::ranges::none_of(operands, isDeferred)) || executable->updatesInPlace() ||
      Trace::tapeOf(operands) != nullptr)
    return executable->call(operands);
  const auto held = lock();
  Deferred operation = {std::move(key), std::move(executable), operands};
  if (waits) {
    const Joint joint(operation);
    if (joint.operations() < kMostOperations &&
        joint.heldElements() <= kMostHeldPerElement * operation.executable->outputs()[0]->size)
      return Tensors{defer(std::move(operation))};
  }
  return run(operation);
}

Tensor Deferrals::defer(Deferred operation) {
  if (deferred_.size() == deferred_.capacity()) {
    std::erase_if(deferred_, [](const std::weak_ptr<Storage>& weak) {
      const std::shared_ptr<Storage> storage = weak.lock();
      return !storage || !storage->isDeferred;
    });
    deferred_.reserve(2 * deferred_.size());
  }
  const auto storage = std::make_shared<Storage>();
  SpecPointer spec = operation.executable->outputs()[0];
  operation.result = storage;
  if (engine_.scheduler().timeline()) operation.line = engine_.sourceLine();
  storage->deferred = std::make_shared<Deferred>(std::move(operation));
  storage->isDeferred = true;
  deferred_.push_back(storage);
  return placed(std::move(spec), storage);
}

Result<Tensors> Deferrals::run(const Deferred& operation) {
  const std::shared_ptr<Storage> result = operation.result.lock();
  const Joint joint(operation);
  if (joint.operations() == 1) return operation.executable->call(operation.operands, result);
  auto whole = std::static_pointer_cast<Executable>(engine_.find(joint.key()));
  if (!whole) {
    if (losses_.size() == kMostKeys) losses_.clear();
    int64_t& loss = losses_[joint.key()];
    loss += joint.savedElements();
    if (loss >= kElementsToRepayCompiling *
                    static_cast<int64_t>(1 + joint.operations() / kMostOperations)) {
      const Mesh mesh = operation.executable->outputs()[0]->layout->mesh();
      HEDDLE_ASSIGN(flat::Function function, joint.function(mesh));
      HEDDLE_ASSIGN(whole,
                    Executable::compile(operation.executable->name(), std::move(function), mesh));
      engine_.insert(joint.key(), whole);
      losses_.erase(joint.key());
    }
  }
  // Run apart, the operations before this one do not compile joints of their own.
  joint.markJoined();
  return whole ? whole->call(joint.inputs(), result)
               : operation.executable->call(operation.operands, result);
}

Status Deferrals::launch(const Storage& storage) {
  const auto held = lock();
  if (!storage.isDeferred) return {};
  const Trace::Pause untraced;
  const std::shared_ptr<Storage> result = storage.deferred->result.lock();
  HEDDLE_TRY(run(*result->deferred).status());
  result->isDeferred = false;
  result->deferred.reset();
  return {};
}

Status Deferrals::launchAll() {
  const auto held = lock();
  // The newest first, since what only they hold is then never stored.
  for (; !deferred_.empty(); deferred_.pop_back()) {
    if (const std::shared_ptr<Storage> last = deferred_.back().lock()) HEDDLE_TRY(launch(*last));
  }
  return {};
}

}  // namespace heddle::tensor::internal
