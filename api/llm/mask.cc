#include "api/llm/mask.h"

#include <algorithm>
#include <bit>
#include <cfloat>

#include "core/types/storage_types.h"

namespace heddle::llm {

Result<Mask> Mask::create(runtime::TensorView memory, int64_t rows, int64_t window, int64_t slots,
                          int64_t context) {
  Mask mask;
  // As in LiteRT-LM: far below any score, with room to add a second mask.
  constexpr float kHidden = -0.7F * FLT_MAX;
  constexpr float kHiddenInHalf = -45824;
  switch (memory.type) {
    case ElementType::kBool:
      mask.visibleBits_ = 1;
      break;
    case ElementType::kFloat32:
      mask.hiddenBits_ = std::bit_cast<uint32_t>(kHidden);
      break;
    case ElementType::kBFloat16:
      mask.hiddenBits_ = BFloat16(kHidden).bits;
      break;
    case ElementType::kFloat16:
      mask.hiddenBits_ = std::bit_cast<uint16_t>(static_cast<Float16>(kHiddenInHalf));
      break;
    default:
      return unsupported("a mask cannot be of {}", nameOf(memory.type));
  }
  mask.data_ = memory.data;
  mask.elementBits_ = bitsOf(memory.type);
  mask.rows_ = rows;
  mask.width_ = memory.shape.empty() ? 0 : memory.shape.back();
  mask.window_ = window;
  mask.slots_ = slots;
  mask.wraps_ = slots < context;
  // The keys are the cache with this step's rows in it, or the cache as it was and then those rows.
  const bool isWrittenFirst = mask.width_ == slots && (rows == 1 || !mask.wraps_);
  if (std::cmp_not_equal(memory.bytes * 8, rows * mask.width_ * mask.elementBits_) ||
      (!isWrittenFirst && mask.width_ != slots + rows) || (mask.wraps_ && window > slots)) {
    return unsupported("the shape {} does not suit {} tokens, a window of {} and a cache of {}",
                       formatShape(memory.shape), rows, window, slots);
  }
  return mask;
}

void Mask::update(int64_t start, int64_t count) {
  if (shown_.empty()) {
    for (int64_t row = 0; row < rows_; ++row) paint(row, {0, width_}, false);
    shown_.resize(rows_);
  }
  for (int64_t row = 0; row < rows_; ++row) {
    const int64_t own = start + row;
    const Range seen = {row < count ? std::max<int64_t>(0, own + 1 - window_) : own, own + 1};
    if (width_ > slots_) {
      paint(row, {0, width_}, false);
      paintRing(row, {seen.begin, start});
      paint(row, {slots_ + std::max<int64_t>(0, seen.begin - start), slots_ + row + 1}, true);
    } else if (wraps_) {
      paint(row, {0, width_}, false);
      paintRing(row, seen);
    } else {
      const Range old = std::exchange(shown_[row], seen);
      paint(row, {old.begin, std::min(old.end, seen.begin)}, false);
      paint(row, {std::max(old.begin, seen.end), old.end}, false);
      paint(row, {seen.begin, std::min(seen.end, old.begin)}, true);
      paint(row, {std::max(seen.begin, old.end), seen.end}, true);
    }
  }
}

void Mask::paintRing(int64_t row, Range positions) const {
  const int64_t begin = positions.begin % slots_;
  const int64_t end = begin + positions.end - positions.begin;
  paint(row, {begin, std::min(end, slots_)}, true);
  paint(row, {0, end - slots_}, true);
}

void Mask::paint(int64_t row, Range columns, bool isVisible) const {
  if (columns.begin >= columns.end) return;
  const auto fill = [&]<typename Bits>(Bits bits) {
    Bits* first = reinterpret_cast<Bits*>(data_) + row * width_;
    std::fill(first + columns.begin, first + columns.end, bits);
  };
  const uint32_t bits = isVisible ? visibleBits_ : hiddenBits_;
  if (elementBits_ == 8) return fill(static_cast<uint8_t>(bits));
  if (elementBits_ == 16) return fill(static_cast<uint16_t>(bits));
  fill(bits);
}

}  // namespace heddle::llm
