#include "tests/emulator/tensor_core.h"

#include <cmath>
#include <cstring>

#include "tests/emulator/narrow_floats.h"
#include "tests/emulator/tally.h"
#include "tests/emulator/tensor_map.h"

namespace heddle::emulator {
namespace {

/// Calls `f` with a zero of the host type that stores `type`, and a function from that to float.
template <typename F>
void byElement(Type type, F f) {
  if (type == kF16) return f(uint16_t{}, [](uint16_t bits) { return fromF16(bits); });
  if (type == kBF16) return f(uint16_t{}, [](uint16_t bits) { return fromBF16(bits); });
  if (type == kTF32) return f(uint32_t{}, [](uint32_t bits) { return fromTF32(bits); });
  if (type == kE4M3) return f(uint8_t{}, [](uint8_t bits) { return fromE4M3(bits); });
  if (type == kE5M2) return f(uint8_t{}, [](uint8_t bits) { return fromE5M2(bits); });
  auto same = [](auto value) -> float { return value; };
  type.isSigned() ? f(int8_t{}, same) : f(uint8_t{}, same);
}

/// Calls visit(offset, index, k) for each 16 bytes of the operand.
template <typename Visit>
void forEachRun(const SharedMatrix& matrix, Type type, uint32_t first, uint32_t extent,
                Visit visit) {
  uint32_t perChunk = 128 / type.bits, depth = kDepthBytes * 8 / type.bits;
  for (uint32_t index = 0; index < extent; index += matrix.transposed ? perChunk : 1) {
    for (uint32_t k = 0; k < depth; k += matrix.transposed ? 1 : perChunk) {
      visit(matrix.transposed ? matrix.chunkAt(k, (first + index) / perChunk)
                              : matrix.chunkAt(first + index, k / perChunk),
            index, k);
    }
  }
}

/// Tensor cores truncate when they add to the accumulator, so a long sum drifts towards zero.
uint32_t addTowardZero(float a, float b) {
  float sum = a + b, part = sum - a;
  float lost = (a - (sum - part)) + (b - part);
  bool overshot = sum > 0 ? lost < 0 : lost > 0;
  return std::bit_cast<uint32_t>(sum) - overshot;
}

constexpr uint32_t kGroup = 8;

void addGroup(const float (&products)[kGroup], const Accumulation& how, uint32_t* sums) {
  if (!how.adds) std::memset(sums, 0, kGroup * sizeof *sums);
  if (how.type == kF32) {
    for (uint32_t j = 0; j < kGroup; ++j) {
      sums[j] = addTowardZero(std::bit_cast<float>(sums[j]), products[j]) & how.keptBits;
    }
  } else if (how.type == kF16) {
    for (uint32_t j = 0; j < kGroup; ++j) sums[j] = toF16(fromF16(sums[j]) + products[j]);
  } else if (!how.saturates) {
    for (uint32_t j = 0; j < kGroup; ++j) sums[j] += static_cast<int32_t>(products[j]);
  } else {
    for (uint32_t j = 0; j < kGroup; ++j) {
      int64_t sum = static_cast<int32_t>(sums[j]) + static_cast<int64_t>(products[j]);
      sums[j] = std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX);
    }
  }
}

}  // namespace

template <uint32_t kWordsPerIndex>
void Factor::setWords(uint32_t index, uint32_t k, const uint32_t* words, uint32_t count) {
  float* corner = &values[k * extent + index];
  const size_t pitch = extent;
  byElement(type, [&]<typename T>(T, auto decode) {
    constexpr uint32_t kPerIndex = kWordsPerIndex * 4 / sizeof(T);
    for (uint32_t along = 0; along < kPerIndex; ++along) {
      for (uint32_t i = 0; i < count / kWordsPerIndex; ++i) {
        corner[along * pitch + i] =
            decode(reinterpret_cast<const T*>(words)[i * kPerIndex + along]);
      }
    }
  });
}

template void Factor::setWords<1>(uint32_t, uint32_t, const uint32_t*, uint32_t);
template void Factor::setWords<4>(uint32_t, uint32_t, const uint32_t*, uint32_t);

void Factor::negate() {
  for (float& value : values) value = -value;
}

Factor Factor::unpacked() const {
  Factor wide(kE2M1, extent, 2 * depth);
  for (size_t at = 0; at < wide.values.size(); ++at) {
    const size_t k = at / extent;
    wide.values[at] = fromE2M1(static_cast<int>(values[k / 2 * extent + at % extent]) >> k % 2 * 4);
  }
  return wide;
}

SharedMatrix::SharedMatrix(uint64_t descriptor, uint32_t span, bool transposed)
    : start((descriptor & 0x3fff) << 4),
      leading((descriptor >> 16 & 0x3fff) << 4),
      stride((descriptor >> 32 & 0x3fff) << 4),
      phase(descriptor >> 49 & 7),
      span(span),
      transposed(transposed) {}

uint32_t SharedMatrix::chunkAt(uint32_t row, uint32_t chunk) const {
  // Eight rows of `span` bytes make a tile. The two offsets lead to the next tile down and across.
  uint32_t down = stride, across = leading;
  if (span == 16 && transposed) std::swap(down, across);
  uint32_t byte = chunk * 16;
  uint32_t offset = start + row / 8 * down + row % 8 * span + byte / span * across + byte % span;
  return swizzled(offset - phase * 128, span) + phase * 128;
}

void SharedMatrix::touch(const Step& step, Type type, uint32_t first, uint32_t extent,
                         const Access& access) const {
  forEachRun(*this, type, first, extent, [&](uint32_t offset, uint32_t, uint32_t) {
    step.block().sharedAt(offset, 16);
    step.block().touch(offset, 16, access, step.warp.clock);
  });
}

Factor SharedMatrix::read(Block& block, Type type, uint32_t first, uint32_t extent) const {
  Factor factor(type, extent, kDepthBytes * 8 / type.bits);
  byElement(type, [&]<typename T>(T, auto decode) {
    forEachRun(*this, type, first, extent, [&](uint32_t offset, uint32_t index, uint32_t k) {
      const auto* from = reinterpret_cast<const T*>(&block.shared[offset]);
      float* to = &factor.values[k * extent + index];
      for (size_t i = 0; i < 16 / sizeof(T); ++i) to[transposed ? i : i * extent] = decode(from[i]);
    });
  });
  return factor;
}

// A sum of 32 products of bytes is below 2^24, so floats are exact for integers too.
void accumulate(const Factor& x, const Factor& y, const Accumulation& how, uint32_t* sums,
                size_t pitch) {
  tally.products += uint64_t{x.extent} * y.extent * x.depth;
  using Group = float __attribute__((vector_size(kGroup * sizeof(float))));
  constexpr uint32_t kRows = 8;
  for (uint32_t i = 0; i < x.extent; i += kRows) {
    for (uint32_t j = 0; j < y.extent; j += kGroup) {
      Group products[kRows] = {};
      for (uint32_t k = 0; k < x.depth; ++k) {
        Group group;
        std::memcpy(&group, &y.values[k * y.extent + j], sizeof group);
        for (uint32_t row = 0; row < kRows; ++row)
          products[row] += group * x.values[k * x.extent + i + row];
      }
      float results[kRows][kGroup];
      std::memcpy(results, products, sizeof results);
      for (uint32_t row = 0; row < kRows; ++row)
        addGroup(results[row], how, sums + (i + row) * pitch + j);
    }
  }
}

}  // namespace heddle::emulator
