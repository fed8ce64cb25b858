// Resizes the spatial dimensions of [N, spatial..., C] to `sizes`, one axis at a time.
#pragma once

#include "compiler/operators/base/context.h"

namespace heddle::ops {

/// Where the samples lie. By default sample i is at i * from / to.
struct Sampling {
  bool alignCorners = false;  ///< The first and last samples are on the first and last elements.
  bool halfPixel = false;     ///< Both are measured from the middle of an element.
};

/// An image of integers has two spatial dimensions, and keeps its quantization.
Result<Value> resizeLinear(Context& c, const Tensor& image, const Tensor& sizes, Sampling sampling);
Result<Value> resizeNearest(Context& c, const Tensor& image, const Tensor& sizes,
                            Sampling sampling);

}  // namespace heddle::ops
