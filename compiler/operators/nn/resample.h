// Interpolates floats at positions that are tensors, of their type and in units of elements.
#pragma once

#include "compiler/operators/base/types.h"

namespace heddle::ops {

struct Interpolation {
  enum Kernel : uint8_t { kNearest, kLinear, kCubic };
  /// What lies outside the input.
  enum Border : uint8_t { kZeros, kEdge, kMirror, kMirrorOnEdge, kExcluded };

  Kernel kernel = kLinear;  ///< `kNearest` takes positions that are whole numbers.
  Border border = kEdge;
  double cubicSlope = -0.75;
};

/// Along one axis, at a list of positions, with a border of `kEdge` or `kExcluded`. With a
/// `stretch` of at least 1, the kernel is that much wider and has `taps` taps, against aliasing.
Value resampleAxis(Builder& b, Value x, int64_t axis, Value positions, const Interpolation& how,
                   Value stretch = {}, const Expr& taps = 0);

/// From [N, spatial..., C] to [N, points, C], with a coordinate [N, points] for each spatial axis.
Value samplePoints(Builder& b, Value x, mlir::ValueRange coordinates, const Interpolation& how);

}  // namespace heddle::ops
