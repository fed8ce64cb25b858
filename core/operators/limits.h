// The largest tensors that a model may have, all far above what real models need.
#pragma once

#include "core/types/shape.h"

namespace heddle::ops {

inline constexpr int64_t kMaxRank = 16;
inline constexpr int64_t kMaxTensorElements = int64_t{1} << 36;

/// Fails if a shape has a negative dimension, or passes the limits above.
Status checkShape(ShapeView shape);

}  // namespace heddle::ops
