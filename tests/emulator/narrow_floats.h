// The float formats of 8 bits and fewer, as bits.
#pragma once

#include <array>
#include <cmath>

#include "tests/emulator/half.h"

namespace heddle::emulator {

inline float fromE5M2(uint8_t bits) { return fromF16(bits << 8); }

inline float fromE4M3(uint8_t bits) {
  static const auto kValues = [] {
    std::array<float, 128> values{};
    for (int code = 0; code < 128; ++code)
      values[code] = code < 8 ? std::ldexp(code, -9) : std::ldexp(8 + code % 8, code / 8 - 10);
    values.back() = NAN;
    return values;
  }();
  return bits & 0x80 ? -kValues[bits & 0x7f] : kValues[bits];
}

inline float fromE2M1(uint8_t bits) {
  constexpr float kValues[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return bits & 8 ? -kValues[bits & 7] : kValues[bits & 7];
}

inline float fromE8M0(uint8_t bits) { return bits == 0xff ? NAN : std::ldexp(1.0f, bits - 127); }

/// The nearest of the finite codes up to `largest`, and of two the even one.
template <float (*kDecode)(uint8_t)>
uint32_t nearestByte(float value, uint32_t largest) {
  if (value != value) return 0x7f;
  uint32_t code = 0;
  for (uint32_t bit = 64; bit != 0; bit /= 2) {
    const uint32_t next = code | bit;
    if (next > largest) continue;
    const float middle = (kDecode(next - 1) + kDecode(next)) / 2;
    if (next % 2 ? std::fabs(value) > middle : std::fabs(value) >= middle) code = next;
  }
  return code | (std::signbit(value) ? 0x80 : 0);
}

inline uint32_t toE4M3(float value) { return nearestByte<fromE4M3>(value, 0x7e); }
inline uint32_t toE5M2(float value) { return nearestByte<fromE5M2>(value, 0x7b); }

}  // namespace heddle::emulator
