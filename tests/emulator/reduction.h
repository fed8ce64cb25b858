// The operations of atomics, warp reductions and bulk reductions.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tests/emulator/decoder.h"
#include "tests/emulator/half.h"

namespace heddle::emulator {

enum class Reduction : uint8_t {
  kAdd,
  kMin,
  kMax,
  kAnd,
  kOr,
  kXor,
  kIncrement,
  kDecrement,
  kExchange
};

inline Reduction takeReduction(Decoder& d) {
  Decoder::Names names = {"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch"};
  return static_cast<Reduction>(std::ranges::find(names, d.takeOne(names)) - names.begin());
}

inline uint64_t combineFloats(Reduction reduction, Type type, uint64_t x, uint64_t y,
                              bool flushes) {
  auto flush = [&](double a) { return flushes && std::fabs(a) < 0x1p-126 ? a * 0 : a; };
  auto decode = [&](uint64_t bits) -> double {
    if (type.bits == 16) return type == kF16 ? fromF16(bits) : fromBF16(bits);
    return type == kF32 ? flush(std::bit_cast<float>(uint32_t(bits))) : std::bit_cast<double>(bits);
  };
  double a = decode(x), b = decode(y);
  double result = reduction == Reduction::kAdd   ? a + b
                  : reduction == Reduction::kMin ? std::fmin(a, b)
                                                 : std::fmax(a, b);
  if (type.bits == 16) return type == kF16 ? toF16(float(result)) : toBF16(float(result));
  return type == kF32 ? std::bit_cast<uint32_t>(float(flush(result)))
                      : std::bit_cast<uint64_t>(result);
}

/// Both values are extended with zeros. An f32 atomic on global memory `flushes` subnormals.
inline uint64_t combine(Reduction reduction, Type type, uint64_t a, uint64_t b, bool flushes) {
  if (reduction == Reduction::kExchange) return b;
  if (type.isFloat()) return combineFloats(reduction, type, a, b, flushes);
  uint64_t sign = type.isSigned() ? uint64_t{1} << (type.bits - 1) : 0;
  switch (reduction) {
    case Reduction::kAdd:
      return a + b;
    case Reduction::kMin:
      return std::min(a ^ sign, b ^ sign) ^ sign;
    case Reduction::kMax:
      return std::max(a ^ sign, b ^ sign) ^ sign;
    case Reduction::kAnd:
      return a & b;
    case Reduction::kOr:
      return a | b;
    case Reduction::kXor:
      return a ^ b;
    case Reduction::kIncrement:
      return a >= b ? 0 : a + 1;
    default:
      return a == 0 || a > b ? b : a - 1;
  }
}

/// Combines `size` bytes of elements into those at `into`.
inline void reduce(Reduction reduction, Type type, std::byte* into, const std::byte* from,
                   size_t size, bool flushes) {
  if (reduction == Reduction::kExchange) {
    std::memcpy(into, from, size);
    return;
  }
  for (size_t at = 0, step = type.bits / 8; at < size; at += step) {
    uint64_t a = 0, b = 0;
    std::memcpy(&a, into + at, step);
    std::memcpy(&b, from + at, step);
    a = combine(reduction, type, a, b, flushes);
    std::memcpy(into + at, &a, step);
  }
}

}  // namespace heddle::emulator
