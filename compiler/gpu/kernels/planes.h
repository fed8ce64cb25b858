// Products at f32's accuracy on tensor cores. An f32 is the exact sum of three bf16, its planes,
// and six of the nine products of two numbers' planes are large enough to matter.
#pragma once

#include <array>

#include "compiler/dialects/graph/scalar.h"

namespace heddle::gpu {

inline constexpr int64_t kPlanes = 3;

/// The largest comes first. All have the sign of `x`, so products that overflow do so together.
/// Only the last can be infinite or NaN, and it meets only the other side's first.
std::array<graph::Scalar, kPlanes> planesOf(graph::Scalar x);

/// Which planes of the two sides are multiplied. Tensor cores round their sums toward zero, so the
/// small products come first.
llvm::SmallVector<std::pair<int64_t, int64_t>> planeProducts(int64_t rightPlanes);

/// Rewrites the conversions of `planesOf` in a kernel as shifts and masks.
void expandTruncations(mlir::Operation* kernel);

}  // namespace heddle::gpu
