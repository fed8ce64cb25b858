#include "api/tensor/internal/region.h"

#include <algorithm>

#include "api/tensor/internal/operation.h"

namespace heddle::tensor::internal {

Tensors allStronglyTyped(Tensors tensors) {
  for (Tensor& x : tensors) x = stronglyTyped(x);
  return tensors;
}

Tensor conformed(Tensor value, const Tensor& old) {
  HEDDLE_TRY(value.status());
  const bool dropsFraction = flat::isInexact(value.type()) && !flat::isInexact(old.type());
  if (dropsFraction || (value.shape() != old.shape() && !isNumber(value))) {
    return invalidArgument("assign: a variable of {} cannot take a value of {}",
                           flat::toString(specOf(old).type), flat::toString(specOf(value).type));
  }
  if (isNumber(value)) return fullLike(old, value);
  if (value.type() != old.type()) value = astype(value, old.type());
  return old.layout() ? relayout(value, *old.layout()) : value;
}

Tensor firstValue(const Tensor& value) {
  if (value.mesh() || value.isSymbolic() || !value.ok()) return stronglyTyped(value);
  HEDDLE_ASSIGN(const Layout layout, defaultLayout(value.shape()));
  return relayout(value, layout);
}

Tensors stepped(Tensors next, const Tensors& before) {
  for (size_t i = 0; i < std::min(next.size(), before.size()); ++i) {
    if (isNumber(next[i])) next[i] = conformed(next[i], before[i]);
  }
  return allStronglyTyped(std::move(next));
}

Result<Tensors> watched(Trace& trace, std::string_view name, const Tensors& parameters) {
  Tensors copies;
  for (const Tensor& given : parameters) {
    const Tensor x = Trace::staging() != nullptr ? stronglyTyped(given) : firstValue(given);
    HEDDLE_ASSIGN(const flat::Value value, trace.valueOf(x));
    if (!flat::isInexact(x.type())) {
      return invalidArgument("{}: parameter {} is {}, and only floats have gradients", name,
                             copies.size(), nameOf(x.type()));
    }
    trace.builder().label(name);
    const flat::Value own = trace.builder().identity(value);
    copies.push_back(Trace::staging() != nullptr ? trace.symbolic(own, x.mesh(), x.layout())
                                                 : trace.linked(x, own));
  }
  return copies;
}

Result<Tensors> staged(std::string_view name, FunctionRef<Result<Tensors>(Trace&)> body) {
  if (Trace* trace = Trace::staging()) return body(*trace);
  std::shared_ptr<Plan> plan;
  {
    Trace trace(Trace::Kind::kFunction);
    HEDDLE_ASSIGN(const Tensors results, body(trace));
    HEDDLE_ASSIGN(plan, Plan::of(trace, std::string(name), results, /*sharesStages=*/true));
  }
  return plan->call({});
}

Result<Tensors> RegionTracer::finish(std::string_view name, const Result<flat::Values>& values) {
  if (!values.ok()) return values.status().within(name);
  HEDDLE_TRY(trace_.builder().takeStatus());
  isDone_ = true;
  return enter(*values);
}

Result<Tensors> RegionTracer::repeat(std::string_view name,
                                     FunctionRef<Result<flat::Values>()> attempt) {
  while (true) {
    const size_t known = variableCount();
    const Result<flat::Values> values = attempt();
    if (variableCount() == known) return finish(name, values);
    trace_.rewind(start_);
    touched_.clear();
  }
}

Result<flat::Values> RegionTracer::earlierValues(size_t first) {
  Tensors values;
  for (const auto& variable : std::span(variables_).subspan(first))
    values.push_back(trace_.read(variable));
  return trace_.valuesOf(values);
}

Result<flat::Values> RegionTracer::leave(std::string_view name, Tensors tensors) {
  for (const auto& [variable, value] : trace_.assignments()) {
    const auto before =
        std::ranges::find(start_.assignments, variable, &Trace::Assignment::variable);
    const bool isChanged =
        before == start_.assignments.end() || &stateOf(before->value) != &stateOf(value);
    if (isChanged && std::ranges::count(variables_, variable) == 0) variables_.push_back(variable);
  }
  tensors = allStronglyTyped(std::move(tensors));
  for (const auto& variable : variables_) tensors.push_back(trace_.read(variable));
  touched_.insert(touched_.end(), tensors.begin(), tensors.end());
  trace_.assignments() = start_.assignments;
  trace_.builder().label(name);
  return trace_.valuesOf(tensors);
}

Tensors RegionTracer::enter(const flat::Values& values) {
  const std::optional<Mesh> mesh = commonMesh(touched_);
  const size_t count = values.size() - variables_.size();
  Tensors tensors;
  for (size_t i = 0; i < count; ++i) tensors.push_back(trace_.symbolic(values[i], mesh));
  for (size_t i = 0; i < variables_.size(); ++i) {
    const Tensor old = trace_.read(variables_[i]);
    trace_.assign(variables_[i], conformed(trace_.symbolic(values[count + i], old.mesh()), old));
  }
  return tensors;
}

Result<flat::Value> RegionTracer::condition(std::string_view name, const Tensor& x) {
  HEDDLE_ASSIGN(const flat::Value value, trace_.valueOf(x));
  if (x.size() != 1)
    return invalidArgument("the condition is {}, not one element", formatShape(x.shape()));
  touched_.push_back(x);
  trace_.builder().label(name);
  return value.to(ElementType::kBool);
}

}  // namespace heddle::tensor::internal
