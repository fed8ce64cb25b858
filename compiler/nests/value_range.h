// What is known of the range of integers, to prove that other arithmetic gives the same result.
#pragma once

#include "core/symbolic/expr.h"
#include "mlir/IR/Value.h"

namespace heddle::graph {

/// Bounds on the elements of a tensor of integers up to 32 bits wide. It reads no data.
Interval rangeOf(mlir::Value tensor);
/// The largest absolute value in that range.
int64_t magnitudeOf(mlir::Value tensor);

/// Whether no element passes ±`limit`. It reads stored bytes, up to the first that does.
bool staysWithin(mlir::Value tensor, int64_t limit);

/// A bound on the absolute value of the sums of products with a constant `filter`, whose last axis
/// is the features, from the weights themselves.
int64_t magnitudeOfSums(Interval input, mlir::Value filter);

}  // namespace heddle::graph
