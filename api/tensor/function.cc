#include "api/tensor/function.h"

#include <algorithm>

#include "api/tensor/internal/operation.h"
#include "api/tensor/internal/plan.h"
#include "api/tensor/internal/region.h"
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
using internal::allStronglyTyped;
using internal::conformed;
using internal::firstValue;
using internal::RegionTracer;
using internal::stepped;
using internal::Trace;

Result<bool> truthOf(const Tensor& condition) {
  HEDDLE_ASSIGN(const double value, toDouble(condition));
  return value != 0;
}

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
  return region.repeat(name, attempt);
}

/// `body` gets the parameters as values of their own.
Result<Differentiated> differentiate(Trace& trace, Body body, const Tensors& parameters) {
  HEDDLE_ASSIGN(const Tensors watched, internal::watched(trace, "grad", parameters));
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
