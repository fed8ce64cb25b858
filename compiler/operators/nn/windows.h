// Convolutions and pools over the spatial dimensions of [N, spatial..., C].
#pragma once

#include "compiler/operators/base/types.h"

namespace heddle::ops {

/// Cross-correlates with [taps..., C / groups, F], padding with zeros. Element types are as in
/// `graph.conv`.
Value convolve(Builder& b, Value x, Value filter, const Placement& placement, int64_t groups,
               mlir::Type accumulator);

/// Padding takes no part in a pool. To count it, pad first.
Value pool(Builder& b, Value x, Combiner combiner, const Placement& placement);
/// Gives `finish` each window's sum, and how many elements of the input it covers.
Value averagePool(Builder& b, Value x, const Placement& placement,
                  function_ref<Scalar(Scalar sum, Scalar count)> finish);
/// Of any float type, with sums in at least f32.
Value averagePool(Builder& b, Value x, const Placement& placement);

}  // namespace heddle::ops
