// NumPy's functions of single elements, in terms of `arith` and `math`.
#pragma once

#include "compiler/dialects/graph/scalar.h"
#include "core/flat/function.h"

namespace heddle::flat {

/// `type` is that of the last operand.
graph::Scalar applyScalar(Scalar function, ElementType type,
                          llvm::ArrayRef<graph::Scalar> operands);

graph::Scalar convertScalar(graph::Scalar x, ElementType from, ElementType to);

/// A signed integer that orders as `x` does, with every NaN last and both zeros equal.
graph::Scalar sortKey(graph::Scalar x, ElementType type);

/// `number` as convertScalar would give it.
mlir::TypedAttr numberOf(mlir::MLIRContext* context, ElementType type, double number);

}  // namespace heddle::flat
