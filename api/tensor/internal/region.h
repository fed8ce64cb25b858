// What branches, loops, gradients and the other transformations share in tracing a body.
#pragma once

#include "api/tensor/internal/plan.h"

namespace heddle::tensor::internal {

Tensors allStronglyTyped(Tensors tensors);
/// `value` with the type, shape and layout of `old`.
Tensor conformed(Tensor value, const Tensor& old);
/// A first value, on a mesh.
Tensor firstValue(const Tensor& value);
/// What a loop carries after a step. A number takes the type of what it replaces.
Tensors stepped(Tensors next, const Tensors& before);
/// The float `parameters` as values of their own, which a gradient can be asked for.
Result<Tensors> watched(Trace& trace, std::string_view name, const Tensors& parameters);

/// Runs `body` in the present function's trace. Outside one, it is compiled and called by itself.
Result<Tensors> staged(std::string_view name, FunctionRef<Result<Tensors>(Trace&)> body);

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
  Result<Tensors> finish(std::string_view name, const Result<flat::Values>& values);
  /// The same for a loop. It carries the variables that it assigns, and which those are shows only
  /// afterwards, so `attempt` may run twice.
  Result<Tensors> repeat(std::string_view name, FunctionRef<Result<flat::Values>()> attempt);

  /// Of the variables that leave() has found assigned.
  size_t variableCount() const { return variables_.size(); }
  /// What the variables from number `first` on held before the region. Follows a leave().
  Result<flat::Values> earlierValues(size_t first);

  /// The values of `tensors`, and then those of the variables.
  Result<flat::Values> leave(std::string_view name, Tensors tensors);
  /// The mirror of leave(). Values that were never on a mesh get that of the rest.
  Tensors enter(const flat::Values& values);
  Result<flat::Value> condition(std::string_view name, const Tensor& x);

 private:
  Trace& trace_;
  const Trace::Mark start_;
  std::vector<std::shared_ptr<VariableState>> variables_;
  Tensors touched_;
  bool isDone_ = false;
};

}  // namespace heddle::tensor::internal
