// The C++ types in which the host computes on elements.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "core/types/element_type.h"

namespace heddle {

// For Arm, GCC 12 has only the older name.
#ifdef __aarch64__
using Float16 = __fp16;
#else
using Float16 = _Float16;
#endif

struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(double value) {
    const auto wide = std::bit_cast<uint32_t>(static_cast<float>(value));
    bits = (std::isnan(value) ? wide : wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

/// Calls `use` with a value of the C++ type that stores `type`, if there is one.
template <typename Use>
void withStorage(ElementType type, const Use& use) {
  switch (type) {
    case ElementType::kBool:
    case ElementType::kUInt8:
      return use(uint8_t{});
    case ElementType::kInt8:
      return use(int8_t{});
    case ElementType::kInt16:
      return use(int16_t{});
    case ElementType::kUInt16:
      return use(uint16_t{});
    case ElementType::kInt32:
      return use(int32_t{});
    case ElementType::kUInt32:
      return use(uint32_t{});
    case ElementType::kInt64:
      return use(int64_t{});
    case ElementType::kUInt64:
      return use(uint64_t{});
    case ElementType::kFloat16:
      return use(Float16{});
    case ElementType::kBFloat16:
      return use(BFloat16{});
    case ElementType::kFloat32:
      return use(float{});
    case ElementType::kFloat64:
      return use(double{});
    default:
      return;
  }
}

}  // namespace heddle
