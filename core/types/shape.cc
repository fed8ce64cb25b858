#include "core/types/shape.h"

#include <algorithm>

namespace heddle {

std::string formatShape(ShapeView shape) {
  std::string text = "[";
  for (int64_t dim : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(dim);
  return text + "]";
}

bool fitsPattern(ShapeView shape, ShapeView pattern) {
  return std::ranges::equal(shape, pattern, [](int64_t dim, int64_t wanted) {
    return wanted == kDynamicDim || dim == wanted;
  });
}

Result<int64_t> elementCount(ShapeView shape) {
  int64_t count = 1;
  for (int64_t dim : shape) {
    if (dim < 0) return invalidArgument("shape {} has a negative dimension", formatShape(shape));
    if (__builtin_mul_overflow(count, dim, &count)) {
      return invalidArgument("shape {} has too many elements", formatShape(shape));
    }
  }
  return count;
}

Result<int64_t> byteSize(ElementType type, ShapeView shape) {
  HEDDLE_ASSIGN(const int64_t count, elementCount(shape));
  int64_t bits = 0;
  if (__builtin_mul_overflow(count, int64_t{bitsOf(type)}, &bits)) {
    return invalidArgument("a {} tensor of shape {} is too large", nameOf(type),
                           formatShape(shape));
  }
  return bits / 8 + (bits % 8 != 0 ? 1 : 0);
}

}  // namespace heddle
