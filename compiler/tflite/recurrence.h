// What the recurrent operators share: stacked weights, state, and the loop over time.
#pragma once

#include "compiler/tflite/node.h"

namespace heddle::import {

/// Several [units, depth] weight matrices side by side, so that one product serves all of them.
struct StackedWeights {
  Value matrix;  ///< [depth, all units]
  /// One for each matrix, if the weights are integers.
  std::vector<float> scales;

  /// All of `inputs` must be there, with one type.
  static Result<StackedWeights> of(Node& node, llvm::ArrayRef<size_t> inputs, const Expr& units,
                                   const Expr& depth);

  /// `x` is f32. With integer weights it is quantized row by row, as dynamic-range kernels do.
  Value times(Builder& b, Value x, bool symmetric) const;
};

/// An input that must be present, of a type in `types` and of this shape.
Result<Value> shapedInput(Node& node, size_t input, TypeSet types, llvm::ArrayRef<Expr> shape);
/// The same for a vector, as real numbers. Integer weights count as symmetric.
Result<Value> realVector(Node& node, size_t input, const Expr& size);

/// A variable tensor as [batch, width], whatever shape it declares.
Result<Value> readState(Node& node, size_t input, TypeSet types, const Expr& width);
Status writeState(Node& node, size_t input, Value state);

/// How an operator's input and output lay out their steps.
enum class StepOrder : uint8_t { kOneStep, kTimeMajor, kBatchMajor };

inline StepOrder sequenceLayout(bool timeMajor) {
  return timeMajor ? StepOrder::kTimeMajor : StepOrder::kBatchMajor;
}

/// An input as [time, batch, depth].
Result<Value> readSequence(Node& node, size_t input, StepOrder layout, const Expr& batch);
/// Sets the output, or both directions' outputs, from [time, batch, depth].
Status writeSequences(Node& node, mlir::ValueRange sequences, StepOrder layout, bool merge = false);

/// From one step's slice and the state to the next state, whose first part is the step's output.
using Step = llvm::function_ref<Values(Value slice, mlir::ValueRange state)>;

/// Runs `step` on each [batch, depth] slice of `sequence`. Updates `state` and gives all outputs.
Value runOverTime(Builder& b, Value sequence, Values& state, bool backwards, Step step);

}  // namespace heddle::import
