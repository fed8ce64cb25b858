#include "api/tensor/function.h"

#include <algorithm>

#include "api/tensor/internal/operation.h"
#include "api/tensor/internal/plan.h"
#include "api/tensor/operations.h"

namespace heddle::tensor {
namespace internal {

Tensor stronglyTyped(const Tensor& x) { return isNumber(x) ? positive(x) : x; }

UpdateLock::UpdateLock(std::span<const std::shared_ptr<VariableState>> variables) {
  // In one order for all threads.
  std::vector<VariableState*> ordered;
  ordered.reserve(variables.size());
  for (const auto& variable : variables) ordered.push_back(variable.get());
  std::ranges::sort(ordered);
  locks_.reserve(ordered.size());
  for (VariableState* variable : ordered) {
    auto& lock = locks_.emplace_back(variable->updating, std::try_to_lock);
    // Before its first value, there is no update to lose.
    if (lock) continue;
    std::unique_lock reading(variable->mutex);
    const std::optional<Mesh> mesh = variable->value ? variable->value->mesh() : std::nullopt;
    reading.unlock();
    if (mesh) engineOf(*mesh).scheduler().blocking([&] { lock.lock(); });
  }
}

std::optional<Tensor> VariableState::get() {
  std::unique_lock lock(mutex);
  if (!isDonated) return value;
  lock.unlock();
  const std::shared_ptr<VariableState> self = shared_from_this();
  const UpdateLock finished({&self, 1});
  lock.lock();
  return value;
}

Donation::Donation(VariableState& variable) : variable_(variable) {
  const std::lock_guard lock(variable.mutex);
  const auto& state = Access::state(*variable.value);
  if (state.use_count() != 2 || state->storage->tensors != 1) return;
  storage_ = state->storage;
  storage_->isDonated = variable.isDonated = true;
}

Donation::~Donation() {
  if (!storage_) return;
  const std::lock_guard lock(variable_.mutex);
  storage_->isDonated = variable_.isDonated = false;
}

}  // namespace internal

namespace {

using internal::Access;
using internal::Trace;
using Variables = std::vector<std::shared_ptr<internal::VariableState>>;

Tensors allStronglyTyped(Tensors tensors) {
  for (Tensor& x : tensors) x = internal::stronglyTyped(x);
  return tensors;
}

/// `value` with the type, shape and layout of `old`.
Tensor conformed(Tensor value, const Tensor& old) {
  HEDDLE_TRY(value.status());
  const bool dropsFraction = flat::isInexact(value.type()) && !flat::isInexact(old.type());
  if (dropsFraction || (value.shape() != old.shape() && !internal::isNumber(value))) {
    return invalidArgument("assign: a variable of {} cannot take a value of {}",
                           flat::toString(internal::specOf(old).type),
                           flat::toString(internal::specOf(value).type));
  }
  if (internal::isNumber(value)) return fullLike(old, value);
  if (value.type() != old.type()) value = astype(value, old.type());
  return old.layout() ? relayout(value, *old.layout()) : value;
}

/// A first value, on a mesh.
Tensor firstValue(const Tensor& value) {
  if (value.mesh() || value.isSymbolic() || !value.ok()) return internal::stronglyTyped(value);
  HEDDLE_ASSIGN(const Layout layout, internal::defaultLayout(value.shape()));
  return relayout(value, layout);
}

/// What a loop carries after a step. A number takes the type of what it replaces.
Tensors stepped(Tensors next, const Tensors& before) {
  for (size_t i = 0; i < std::min(next.size(), before.size()); ++i) {
    if (internal::isNumber(next[i])) next[i] = conformed(next[i], before[i]);
  }
  return allStronglyTyped(std::move(next));
}

Result<bool> truthOf(const Tensor& condition) {
  HEDDLE_ASSIGN(const double value, toDouble(condition));
  return value != 0;
}

/// Traces a region. The variables that it assigns are passed out of it as further results.
class RegionTracer {
 public:
  explicit RegionTracer(Trace& trace) : trace_(trace), start_(trace.mark()) {}
  RegionTracer(const RegionTracer&) = delete;
  /// After a failure, or an exception in a body, the trace is as it was.
  ~RegionTracer() {
    if (!isDone_) trace_.rewind(start_);
  }

  /// Takes the values that come out of the whole region.
  Result<Tensors> finish(std::string_view name, const Result<flat::Values>& values) {
    if (!values.ok()) return values.status().within(name);
    HEDDLE_TRY(trace_.builder().takeStatus());
    isDone_ = true;
    return enter(*values);
  }

  /// Of the variables that leave() has found assigned.
  size_t variableCount() const { return variables_.size(); }

  /// What the variables from number `first` on held before the region. Follows a leave().
  Result<flat::Values> earlierValues(size_t first) {
    Tensors values;
    for (const auto& variable : std::span(variables_).subspan(first))
      values.push_back(trace_.read(variable));
    return trace_.valuesOf(values);
  }

  /// Forgets all that was traced, but not the variables.
  void restart() {
    trace_.rewind(start_);
    touched_.clear();
  }

  /// The values of `tensors`, and then those of the variables.
  Result<flat::Values> leave(std::string_view name, Tensors tensors) {
    for (const auto& [variable, value] : trace_.assignments()) {
      const auto before =
          std::ranges::find(start_.assignments, variable, &Trace::Assignment::variable);
      const bool isChanged = before == start_.assignments.end() ||
                             &internal::stateOf(before->value) != &internal::stateOf(value);
      if (isChanged && std::ranges::count(variables_, variable) == 0)
        variables_.push_back(variable);
    }
    tensors = allStronglyTyped(std::move(tensors));
    for (const auto& variable : variables_) tensors.push_back(trace_.read(variable));
    touched_.insert(touched_.end(), tensors.begin(), tensors.end());
    trace_.assignments() = start_.assignments;
    trace_.builder().label(name);
    return trace_.valuesOf(tensors);
  }

  /// The mirror of leave(). Values that were never on a mesh get that of the rest.
  Tensors enter(const flat::Values& values) {
    const std::optional<Mesh> mesh = internal::commonMesh(touched_);
    const size_t count = values.size() - variables_.size();
    Tensors tensors;
    for (size_t i = 0; i < count; ++i) tensors.push_back(trace_.symbolic(values[i], mesh));
    for (size_t i = 0; i < variables_.size(); ++i) {
      const Tensor old = trace_.read(variables_[i]);
      trace_.assign(variables_[i], conformed(trace_.symbolic(values[count + i], old.mesh()), old));
    }
    return tensors;
  }

  Result<flat::Value> condition(std::string_view name, const Tensor& x) {
    HEDDLE_ASSIGN(const flat::Value value, trace_.valueOf(x));
    if (x.size() != 1)
      return invalidArgument("the condition is {}, not one element", formatShape(x.shape()));
    touched_.push_back(x);
    trace_.builder().label(name);
    return value.to(ElementType::kBool);
  }

 private:
  Trace& trace_;
  const Trace::Mark start_;
  Variables variables_;
  Tensors touched_;
  bool isDone_ = false;
};

Result<Tensors> loop(std::string_view name, FunctionRef<Tensor(const Tensors&)> condition,
                     Body body, const Tensors& initial, int64_t mostIterations) {
  Trace& trace = *Trace::staging();
  flat::Builder& b = trace.builder();
  RegionTracer region(trace);
  const auto attempt = [&]() -> Result<flat::Values> {
    HEDDLE_ASSIGN(const flat::Values first, region.leave(name, initial));
    const Tensors tested = region.enter(b.beginWhile(first, mostIterations));
    const std::vector<Trace::Assignment> before = trace.assignments();
    HEDDLE_ASSIGN(const flat::Value goesOn, region.condition(name, condition(tested)));
    const auto stateIn = [](const Trace::Assignment& a) { return &internal::stateOf(a.value); };
    if (!std::ranges::equal(before, trace.assignments(), {}, stateIn, stateIn)) {
      return invalidArgument("the condition assigns to a variable");
    }
    HEDDLE_ASSIGN(Tensors next, body(region.enter(b.beginBody(goesOn))));
    HEDDLE_ASSIGN(const flat::Values last, region.leave(name, stepped(std::move(next), tested)));
    return b.endWhile(last);
  };
  // A loop carries the variables that it assigns, and which those are shows only afterwards.
  while (true) {
    const size_t known = region.variableCount();
    const Result<flat::Values> values = attempt();
    if (region.variableCount() == known) return region.finish(name, values);
    region.restart();
  }
}

/// `body` gets the parameters as values of their own.
Result<Differentiated> differentiate(Trace& trace, Body body, const Tensors& parameters) {
  Tensors watched;
  for (const Tensor& given : parameters) {
    const Tensor x =
        Trace::staging() != nullptr ? internal::stronglyTyped(given) : firstValue(given);
    HEDDLE_ASSIGN(const flat::Value value, trace.valueOf(x));
    if (!flat::isInexact(x.type())) {
      return invalidArgument("grad: parameter {} is {}, and only floats have gradients",
                             watched.size(), nameOf(x.type()));
    }
    trace.builder().label("grad");
    const flat::Value own = trace.builder().identity(value);
    watched.push_back(Trace::staging() != nullptr ? trace.symbolic(own, x.mesh(), x.layout())
                                                  : trace.linked(x, own));
  }
  Differentiated result;
  HEDDLE_ASSIGN(result.values, body(watched));
  if (trace.hasMissedWork()) {
    return invalidArgument(
        "grad: another thread has computed with a tensor that is being differentiated, which the "
        "tape cannot follow: do that work on this thread, or give the other stop_gradient() of it");
  }
  if (result.values.empty()) return invalidArgument("grad: the function gives no result");
  const Tensor output = result.values[0] = internal::stronglyTyped(result.values[0]);
  HEDDLE_TRY(output.status());
  if (output.rank() != 0 || !flat::isFloat(output.type())) {
    return invalidArgument("grad: the function gives {}, and not a float scalar",
                           flat::toString(internal::specOf(output).type));
  }
  HEDDLE_ASSIGN(result.gradients, trace.gradients(output, watched));
  return result;
}

}  // namespace

Variable::Variable() : state_(std::make_shared<internal::VariableState>()) {}

Result<Variable> Variable::create(const Tensor& initial, const std::optional<Layout>& layout) {
  if (Trace::staging() != nullptr) {
    return invalidArgument(
        "a variable is made inside a function: make it outside, with no value if need be");
  }
  Variable variable;
  HEDDLE_TRY(variable.assign(layout ? relayout(initial, *layout) : initial));
  return variable;
}

bool Variable::hasValue() const {
  Trace* trace = Trace::staging();
  return trace != nullptr ? trace->read(state_).ok() : state_->get().has_value();
}

Tensor Variable::read() const {
  if (Trace* trace = Trace::staging()) return trace->read(state_);
  std::optional<Tensor> value = state_->get();
  return value ? *std::move(value) : invalidArgument("a variable is read before it has a value");
}

Status Variable::assign(const Tensor& value) const {
  Trace* trace = Trace::staging();
  if (trace == nullptr && value.isSymbolic()) return value.wait();
  const Tensor cut = internal::isNumber(value) ? value : owned(stopGradient(value));
  const Tensor next = hasValue() ? conformed(cut, read()) : firstValue(cut);
  HEDDLE_TRY(next.status());
  if (trace != nullptr) {
    // A loose value would become a constant of whichever branch reads it.
    trace->assign(state_, internal::stateOf(next).elements ? positive(next) : next);
    return {};
  }
  const internal::UpdateLock lock({&state_, 1});
  return internal::commit({state_}, std::span(&next, 1));
}

Status Variable::update(FunctionRef<Tensor(const Tensor&)> next) const {
  const internal::UpdateLock lock({&state_, 1});
  const Tensor old = read();
  return old.ok() ? assign(next(old)) : old.status();
}

Status Variable::assignAt(const std::vector<Index>& indices, const Tensor& values) const {
  const internal::UpdateLock lock({&state_, 1});
  const Tensor old = read();
  HEDDLE_TRY(old.status());
  std::optional<internal::Donation> donation;
  if (Trace::current() == nullptr) donation.emplace(*state_);
  return assign(replaceAt(old, indices, values));
}

Function::Function(Context& context, std::string name,
                   std::function<Result<Tensors>(const Tensors&)> body)
    : state_(std::make_shared<internal::FunctionState>(Access::engine(context), std::move(name))),
      body_(std::move(body)) {}

Result<Tensors> Function::operator()(const Tensors& arguments) const {
  if (Trace::staging() != nullptr) return body_(arguments);
  HEDDLE_ASSIGN(const std::string signature, internal::FunctionState::signatureOf(arguments));
  internal::CallablePointer plan = state_->find(signature);
  if (!plan) {
    HEDDLE_ASSIGN(plan, state_->trace(signature, arguments, body_));
  }
  return plan->call(arguments);
}

Result<Tensors> cond(const Tensor& condition, FunctionRef<Result<Tensors>()> ifTrue,
                     FunctionRef<Result<Tensors>()> ifFalse) {
  if (!condition.isSymbolic() && (Trace::staging() == nullptr || !condition.mesh())) {
    const Result<bool> holds = truthOf(condition);
    if (!holds.ok()) return holds.status().within("cond");
    HEDDLE_ASSIGN(Tensors results, *holds ? ifTrue() : ifFalse());
    return allStronglyTyped(std::move(results));
  }
  if (Trace::staging() == nullptr) return condition.wait();
  flat::Builder& b = Trace::staging()->builder();
  RegionTracer region(*Trace::staging());
  const auto branches = [&]() -> Result<flat::Values> {
    HEDDLE_ASSIGN(const flat::Value holds, region.condition("cond", condition));
    b.beginIf(holds);
    HEDDLE_ASSIGN(Tensors first, ifTrue());
    HEDDLE_ASSIGN(const flat::Values firstValues, region.leave("cond", std::move(first)));
    b.beginElse(firstValues);
    const size_t assignedByFirst = region.variableCount();
    HEDDLE_ASSIGN(Tensors second, ifFalse());
    HEDDLE_ASSIGN(const flat::Values secondValues, region.leave("cond", std::move(second)));
    HEDDLE_ASSIGN(const flat::Values unchanged, region.earlierValues(assignedByFirst));
    b.extendFirstBranch(unchanged);
    return b.endIf(secondValues);
  };
  return region.finish("cond", branches());
}

Result<Tensors> whileLoop(FunctionRef<Tensor(const Tensors&)> condition, Body body,
                          const Tensors& initial) {
  if (Trace::staging() != nullptr) return loop("while_loop", condition, body, initial, -1);
  Tensors carried = allStronglyTyped(initial);
  while (true) {
    HEDDLE_ASSIGN(const bool goesOn, truthOf(condition(carried)));
    if (!goesOn) return carried;
    HEDDLE_ASSIGN(Tensors next, body(carried));
    if (next.size() != carried.size()) {
      return invalidArgument("while_loop: the body gives {} values for {}", next.size(),
                             carried.size());
    }
    carried = stepped(std::move(next), carried);
  }
}

Result<Tensors> forLoop(const Tensor& begin, const Tensor& end,
                        FunctionRef<Result<Tensors>(const Tensor& index, const Tensors&)> body,
                        const Tensors& initial) {
  for (const Tensor& bound : {begin, end}) {
    HEDDLE_TRY(bound.status());
    if (bound.rank() == 0 && !flat::isInexact(bound.type())) continue;
    return invalidArgument("for_loop: a bound is {}, and not an integer scalar",
                           flat::toString(internal::specOf(bound).type));
  }
  if (Trace::staging() == nullptr) {
    HEDDLE_ASSIGN(const Integers first, internal::knownIntegers(begin));
    HEDDLE_ASSIGN(const Integers last, internal::knownIntegers(end));
    Tensors carried = allStronglyTyped(initial);
    for (int64_t index = first[0]; index < last[0]; ++index) {
      HEDDLE_ASSIGN(Tensors next, body(Tensor::loose({ElementType::kInt64, {}, &index}), carried));
      carried = stepped(std::move(next), carried);
    }
    return carried;
  }
  const std::optional<double> first = internal::literalOf(begin);
  const std::optional<double> last = internal::literalOf(end);
  const double count = first && last ? std::max(*last - *first, 0.0) : -1;
  Tensors carried = initial;
  carried.push_back(astype(begin, ElementType::kInt64));
  HEDDLE_ASSIGN(carried, loop(
                             "for_loop", [&](const Tensors& now) { return now.back() < end; },
                             [&](Tensors now) -> Result<Tensors> {
                               const Tensor index = now.back();
                               now.pop_back();
                               HEDDLE_ASSIGN(Tensors next, body(index, now));
                               next.push_back(index + 1);
                               return next;
                             },
                             carried, count <= INT32_MAX ? static_cast<int64_t>(count) : -1));
  carried.pop_back();
  return carried;
}

Result<Differentiated> valueAndGrad(Body body, const Tensors& parameters) {
  if (Trace* trace = Trace::staging()) return differentiate(*trace, body, parameters);
  // An inner gradient shares the outer one's tape, which then sees how it was computed.
  std::optional<Trace> own;
  Trace& tape = Trace::current() != nullptr ? *Trace::current() : own.emplace(Trace::Kind::kTape);
  HEDDLE_ASSIGN(Differentiated result, differentiate(tape, body, parameters));
  HEDDLE_ASSIGN(const flat::Values values, tape.valuesOf(result.gradients));
  HEDDLE_ASSIGN(const auto plan,
                internal::Plan::of(tape, "grad", result.gradients, /*sharesStages=*/true));
  const Trace::Pause untraced;
  HEDDLE_ASSIGN(result.gradients, plan->call({}));
  for (size_t i = 0; i < values.size() && !own; ++i) {
    result.gradients[i] = tape.linked(result.gradients[i], values[i]);
  }
  return result;
}

Result<Tensors> grad(Body body, const Tensors& parameters) {
  HEDDLE_ASSIGN(Differentiated result, valueAndGrad(body, parameters));
  return std::move(result.gradients);
}

Tensor stopGradient(const Tensor& x) {
  Trace* trace = Trace::staging();
  if (trace == nullptr || !x.isSymbolic()) {
    if (x.isSymbolic() || internal::stateOf(x).link.trace == 0) return x;
    if (trace == nullptr)
      return internal::placed(internal::stateOf(x).spec, internal::stateOf(x).storage);
  }
  HEDDLE_ASSIGN(const flat::Value value, trace->valueOf(internal::stronglyTyped(x)));
  return trace->symbolic(trace->builder().stopGradient(value), x.mesh(), x.layout());
}

}  // namespace heddle::tensor
