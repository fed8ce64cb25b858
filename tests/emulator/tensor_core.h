// What mma, wgmma and tcgen05.mma share: operands in shared memory, and the product itself.
#pragma once

#include <array>

#include "tests/emulator/machine.h"

namespace heddle::emulator {

/// Every instruction multiplies along 32 bytes, or half of that.
inline constexpr uint32_t kDepthBytes = 32;

/// One factor, as `depth` rows of `extent` elements. Floats hold every input type exactly.
struct Factor {
  Factor(Type type, uint32_t extent, uint32_t depth)
      : type(type), extent(extent), depth(depth), values(size_t{extent} * depth) {}

  /// Sets a corner that starts at position `index` along M or N, and at `k`, from `count` words.
  /// `kWordsPerIndex` consecutive words lie along K.
  template <uint32_t kWordsPerIndex>
  void setWords(uint32_t index, uint32_t k, const uint32_t* words, uint32_t count);
  void negate();
  /// Of a factor that was read as unsigned bytes, each of which holds two of e2m1.
  Factor unpacked() const;

  Type type;
  uint32_t extent;
  uint32_t depth;
  std::vector<float> values;
};

/// A matrix descriptor of either generation, in bytes.
struct SharedMatrix {
  SharedMatrix(uint64_t descriptor, uint32_t span, bool transposed);

  /// The offset of 16 bytes: chunk `chunk` of row `row`. Rows run along K unless it is transposed.
  uint32_t chunkAt(uint32_t row, uint32_t chunk) const;
  /// Checks and records the reads of positions [first, first + extent) along M or N.
  void touch(const Step& step, Type type, uint32_t first, uint32_t extent,
             const Access& access) const;
  Factor read(Block& block, Type type, uint32_t first, uint32_t extent) const;

  uint32_t start;
  uint32_t leading;
  uint32_t stride;
  uint32_t phase;  ///< The base offset: the row of the swizzle pattern that counts as its first.
  uint32_t span;   ///< Of the swizzle, or 16 without one.
  bool transposed;
};

struct Accumulation {
  Type type;  ///< f32, s32, or f16 in the low half of a word.
  bool adds = true;
  bool saturates = false;
  uint32_t keptBits = ~0u;  ///< Of an f32 sum.
};

/// sums[i][j] (+)= the product of position i of `x` and position j of `y`, whose extent is a
/// multiple of 8. The rows of `sums` are `pitch` words apart.
void accumulate(const Factor& x, const Factor& y, const Accumulation& how, uint32_t* sums,
                size_t pitch);

}  // namespace heddle::emulator
