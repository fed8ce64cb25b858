// Concrete tensor shapes, and sizes computed from them without overflow.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/types/element_type.h"

namespace heddle {

using Shape = std::vector<int64_t>;
using ShapeView = std::span<const int64_t>;

/// Stands for a dimension that is not fixed, or not known yet.
inline constexpr int64_t kDynamicDim = -1;

/// Such as "[1, 224, 224, 3]".
std::string formatShape(ShapeView shape);

/// Whether `shape` has the rank of `pattern`, and its dimensions where those are not kDynamicDim.
bool fitsPattern(ShapeView shape, ShapeView pattern);

/// Fails if a dimension is negative or the product overflows.
Result<int64_t> elementCount(ShapeView shape);

/// The bytes of a dense tensor, with sub-byte elements packed; 0 for strings.
Result<int64_t> byteSize(ElementType type, ShapeView shape);

}  // namespace heddle
