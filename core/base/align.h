// Alignment of offsets and sizes.
#pragma once

#include <cstdint>

namespace heddle {

/// `value` rounded up to a multiple of `alignment`.
constexpr uint64_t alignUp(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

}  // namespace heddle
