// The 128 bytes that describe a tensor to the copy engine. The real layout is not public, and code
// reaches it only through the driver and tensormap.replace.
#pragma once

#include <cstdint>

#include "tests/emulator/fault.h"
#include "tests/emulator/ptx.h"

namespace heddle::emulator {

struct TensorMap {
  static constexpr uint32_t kMaxRank = 5;

  /// Numbered as tensormap.replace does, which is not as the driver does.
  enum Element : uint8_t { kFlushingF32 = 8, kDouble = 9, kBrainFloat = 10, kElements = 13 };

  uint32_t rank() const { return lastAxis + 1; }
  Type type() const {
    static constexpr Type kTypes[] = {{Type::kUnsigned, 8},
                                      {Type::kUnsigned, 16},
                                      {Type::kUnsigned, 32},
                                      kS32,
                                      {Type::kUnsigned, 64},
                                      {Type::kSigned, 64},
                                      kF16,
                                      kF32,
                                      kF32,
                                      kF64,
                                      kBF16,
                                      kTF32,
                                      kTF32};
    return kTypes[element];
  }
  uint32_t elementBytes() const { return type().bits / 8; }
  uint64_t stride(uint32_t axis) const { return axis == 0 ? elementBytes() : strides[axis - 1]; }
  /// The bytes that one row of the swizzle pattern spans, or 16 without one.
  uint32_t span() const { return 16u << swizzle; }

  /// Applies the rules of cuTensorMapEncodeTiled.
  void validate(Code code) const {
    auto check = [&](bool holds, const char* rule, uint64_t found) {
      if (!holds) fail(code, "invalid tensor map: {}, not {}", rule, found);
    };
    check(rank() <= kMaxRank, "the rank is from 1 to 5", rank());
    check(element < kElements, "the emulated element types are 0 to 12", element);
    check(interleave == 0, "the only emulated interleave is 0", interleave);
    check(swizzle <= 3 && atomicity == 0, "the emulated swizzles are 0 to 3", swizzle + atomicity);
    check(fill <= type().isFloat(), "the fill is 0, or 1 for floats", fill);
    check(address % 16 == 0, "the address is a multiple of 16", address);
    for (uint32_t axis = 0; axis < rank(); ++axis) {
      check(sizes[axis] - 1 < uint64_t{1} << 32, "a size is from 1 to 2^32", sizes[axis]);
      check(box[axis] >= 1 && box[axis] <= 256, "a side of the box is from 1 to 256", box[axis]);
      check(steps[axis] >= 1 && steps[axis] <= 8, "an element stride is from 1 to 8", steps[axis]);
      check(axis == 0 || (stride(axis) % 16 == 0 && stride(axis) < uint64_t{1} << 40),
            "a stride is a multiple of 16 bytes below 2^40", stride(axis));
    }
    uint32_t row = box[0] * elementBytes();
    check(row % 16 == 0, "the bytes in a row of the box are a multiple of 16", row);
    check(swizzle == 0 || row <= span(), "the bytes in a row of the box fit the swizzle", row);
  }

  uint64_t address;
  uint64_t sizes[kMaxRank];
  uint64_t strides[kMaxRank - 1];
  uint32_t box[kMaxRank];
  uint32_t steps[kMaxRank];
  uint8_t lastAxis;
  uint8_t element;
  uint8_t interleave;
  uint8_t swizzle;
  uint8_t atomicity;
  uint8_t fill;
  uint8_t unused[2];

  bool operator==(const TensorMap&) const = default;
};
static_assert(sizeof(TensorMap) == 128);

/// Where the byte at `offset` of shared memory goes under a swizzle of `span` bytes. It depends on
/// the address, so a tile that does not start at a multiple of 8 spans starts inside the pattern.
inline uint32_t swizzled(uint32_t offset, uint32_t span) {
  return offset ^ (offset >> 3 & (span - 16));
}

}  // namespace heddle::emulator
