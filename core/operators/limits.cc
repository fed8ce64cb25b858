#include "core/operators/limits.h"

#include <algorithm>

namespace heddle::ops {

Status checkShape(ShapeView shape) {
  if (std::ssize(shape) > kMaxRank) {
    return unsupported("rank {} is above the limit of {}", shape.size(), kMaxRank);
  }
  // Zeros count as ones, so that the product of any of the dimensions is safe too.
  int64_t bound = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) return invalidArgument("shape {} has a negative size", formatShape(shape));
    if (extent > INT32_MAX || std::max<int64_t>(extent, 1) > kMaxTensorElements / bound) {
      return unsupported("shape {} is above the limit of 2^31 a dimension and 2^36 in all",
                         formatShape(shape));
    }
    bound *= std::max<int64_t>(extent, 1);
  }
  return {};
}

}  // namespace heddle::ops
