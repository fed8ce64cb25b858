// The 16-bit float formats, as bits.
#pragma once

#include <bit>
#include <cstdint>

namespace heddle::emulator {

inline float fromF16(uint16_t bits) { return std::bit_cast<_Float16>(bits); }
inline float fromBF16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
/// The tensor cores ignore the low 13 bits.
inline float fromTF32(uint32_t bits) { return std::bit_cast<float>(bits & ~0x1fffu); }

/// In the host's current rounding mode.
inline uint32_t toF16(float value) {
  return value != value ? 0x7fff : std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

/// Drops the low `count` bits of a float, to the nearest and then to even.
inline uint32_t roundOff(uint32_t bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

inline uint32_t toBF16(float value) {
  return value != value ? 0x7fff : roundOff(std::bit_cast<uint32_t>(value), 16);
}

}  // namespace heddle::emulator
