#include "runtime/calls/fingerprint.h"

#include <bit>
#include <cstring>
#include <utility>

namespace heddle::runtime {
namespace {

using std::rotr;

constexpr uint64_t kPrime0 = 0xc3a5c85c97cb3127;
constexpr uint64_t kPrime1 = 0xb492b66fbe98f273;
constexpr uint64_t kPrime2 = 0x9ae16a3b2f90404f;
constexpr size_t kBlock = 64;

template <typename Word = uint64_t>
uint64_t wordAt(const std::byte* address) {
  Word word = 0;
  std::memcpy(&word, address, sizeof(word));
  return word;
}

uint64_t fold(uint64_t value) { return value ^ value >> 47; }

uint64_t blend(uint64_t u, uint64_t v, uint64_t factor) {
  return fold((v ^ fold((u ^ v) * factor)) * factor) * factor;
}

/// The two numbers that four words of a medium-length input reduce to.
std::pair<uint64_t, uint64_t> mixWords(uint64_t a, uint64_t b, uint64_t c, uint64_t d,
                                       uint64_t addend, uint64_t factor) {
  const uint64_t first = rotr(a + b, 43) + rotr(c, 30) + d;
  return {first, blend(first, a + rotr(b + addend, 18) + c, factor)};
}

uint64_t hashShort(const std::byte* begin, size_t size) {
  const std::byte* end = begin + size;
  const uint64_t factor = kPrime2 + 2 * size;
  if (size < 8) {
    return blend(size + (wordAt<uint32_t>(begin) << 3), wordAt<uint32_t>(end - 4), factor);
  }
  if (size <= 16) {
    const uint64_t head = wordAt(begin) + kPrime2;
    const uint64_t tail = wordAt(end - 8);
    return blend(rotr(tail, 37) * factor + head, (rotr(head, 25) + tail) * factor, factor);
  }
  const uint64_t head = wordAt(begin) * (size <= 32 ? kPrime1 : kPrime2);
  const auto [sum, outer] = mixWords(head, wordAt(begin + 8), wordAt(end - 8) * factor,
                                     wordAt(end - 16) * kPrime2, kPrime2, factor);
  if (size <= 32) return outer;
  return mixWords(wordAt(begin + 16) * factor, wordAt(begin + 24),
                  (sum + wordAt(end - 32)) * factor, (outer + wordAt(end - 24)) * factor, head,
                  factor)
      .second;
}

struct Lane {
  uint64_t low = 0;
  uint64_t high = 0;

  /// Takes in 32 bytes.
  static Lane of(const std::byte* bytes, uint64_t a, uint64_t b) {
    const uint64_t start = a + wordAt(bytes);
    const uint64_t sum = start + wordAt(bytes + 8) + wordAt(bytes + 16);
    const uint64_t last = wordAt(bytes + 24);
    return {sum + last, rotr(b + start + last, 21) + rotr(sum, 44) + start};
  }
};

struct LongState {
  uint64_t x, y, z;
  Lane v, w;

  void absorb(const std::byte* block, uint64_t factor, uint64_t weight) {
    x = (rotr(x + y + v.low + wordAt(block + 8), 37) * factor) ^ (w.high * weight);
    y = rotr(y + v.high + wordAt(block + 48), 42) * factor + v.low * weight + wordAt(block + 40);
    z = rotr(z + w.low, 33) * factor;
    v = Lane::of(block, v.high * factor, x + w.low);
    w = Lane::of(block + 32, z + w.high, y + wordAt(block + 16));
    std::swap(x, z);
  }
};

}  // namespace

uint64_t fingerprint64(Bytes bytes) {
  const std::byte* data = bytes.data();
  const size_t size = bytes.size();
  if (size <= kBlock) return hashShort(data, size);

  constexpr uint64_t kSeed = 81;
  LongState s = {.x = kSeed * kPrime2 + wordAt(data), .y = kSeed * kPrime1 + 113};
  s.z = fold(s.y * kPrime2 + 113) * kPrime2;
  for (size_t at = 0; at + kBlock < size; at += kBlock) s.absorb(data + at, kPrime1, 1);

  const uint64_t factor = kPrime1 + 2 * (s.z & 0xff);
  s.w.low += (size - 1) % kBlock;
  s.v.low += s.w.low;
  s.w.low += s.v.low;
  s.absorb(data + size - kBlock, factor, 9);
  return blend(blend(s.v.low, s.w.low, factor) + fold(s.y) * kPrime0 + s.z,
               blend(s.v.high, s.w.high, factor) + s.x, factor);
}

}  // namespace heddle::runtime
