// NumPy's functions of single elements, and its ways to combine them, in the graph dialect.
#pragma once

#include "compiler/dialects/graph/builder.h"
#include "core/flat/function.h"

namespace heddle::flat {

/// `type` is that of the last operand.
graph::Scalar applyScalar(Scalar function, ElementType type,
                          llvm::ArrayRef<graph::Scalar> operands);

/// Runs a combining primitive with what the graph's combiners lack: unsigned order, NaNs that win,
/// and wide sums of narrow floats.
mlir::Value combine(graph::Builder& b, ElementType type, Combiner combiner, mlir::ValueRange inputs,
                    llvm::function_ref<mlir::Value(mlir::ValueRange, graph::Combiner)> primitive);

/// A signed integer that orders as `x` does, with every NaN last and both zeros equal.
graph::Scalar sortKey(graph::Scalar x, ElementType type);

/// `number` as ops::castTo would give it.
mlir::TypedAttr numberOf(mlir::MLIRContext* context, ElementType type, double number);

}  // namespace heddle::flat
