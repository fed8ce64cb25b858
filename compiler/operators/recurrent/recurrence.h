// What the recurrent cells share: stacked weights, state, and the loop over time.
#pragma once

#include "compiler/operators/base/context.h"

namespace heddle::ops {

/// Several [units, depth] weight matrices side by side, so that one product serves all of them.
struct StackedWeights {
  Value matrix;  ///< [depth, all units]
  /// One for each matrix, if the weights are integers.
  std::vector<float> scales;

  /// All of `inputs` must be there, with one type.
  static Result<StackedWeights> of(Context& c, ArrayRef<Tensor> inputs, const Expr& units,
                                   const Expr& depth);

  /// `x` is f32. With integer weights it is quantized row by row, as dynamic-range kernels do.
  Value times(Builder& b, Value x, bool symmetric) const;
};

/// A vector of weights, as real numbers. Integers count as symmetric.
Result<Value> realVector(Context& c, const Tensor& input, const Expr& size);
/// As [batch, width], whatever shape it has.
Result<Value> readState(Context& c, const Tensor& state, TypeSet types, const Expr& width);

/// How an input lays out its steps.
enum class StepOrder : uint8_t { kOneStep, kTimeMajor, kBatchMajor };

/// An input as [time, batch, depth].
Result<Value> readSequence(Context& c, const Tensor& input, StepOrder layout, const Expr& batch);

/// What a cell gives.
struct Unrolled {
  Value outputs;  ///< [time, batch, width]
  Values state;   ///< After the last step, each as [batch, width].
};

/// From one step's slice and the state to the next state, whose first part is the step's output.
using Step = function_ref<Values(Value slice, mlir::ValueRange state)>;

/// Runs `step` on each [batch, depth] slice of `sequence`.
Unrolled runOverTime(Builder& b, Value sequence, Values state, bool backwards, Step step);

}  // namespace heddle::ops
