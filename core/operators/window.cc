#include "core/operators/window.h"

#include <algorithm>

namespace heddle::ops {

Result<Placement> Placement::of(const Window& window, std::span<const Expr> input) {
  const std::vector<Expr> none(input.size());
  Placement placement{window, none, none, {input.begin(), input.end()}};
  for (size_t i = 0; i < window.taps.size(); ++i) {
    const int64_t taps = window.taps[i], stride = window.strides[i], dilation = window.dilations[i];
    const auto [least, most] = std::minmax({taps, stride, dilation});
    if (least < 1 || most > kMaxDimension || window.reach(i) > kMaxDimension) {
      return invalidArgument("its window has size {}, stride {} and dilation {}", taps, stride,
                             dilation);
    }
    const Expr& extent = input[i + 1];
    Expr &low = placement.low[i + 1], &high = placement.high[i + 1];
    Expr& count = placement.output[i + 1];
    if (window.padding == Padding::kGiven) {
      if (!window.before.empty()) low = window.before[i];
      if (!window.after.empty()) high = window.after[i];
      count = windowCount(low + extent + high, taps, stride, dilation);
      continue;
    }
    count = ceilDiv(extent, stride);
    Expr total = (count - 1) * stride + window.reach(i) - extent;
    if (window.reach(i) < stride) total = max(total, 0);
    low = floorDiv(total, 2);
    high = total - low;
  }
  return placement;
}

bool Placement::isPadded() const { return low != high || low != std::vector<Expr>(low.size()); }

Expr windowCount(const Expr& extent, const Expr& taps, int64_t stride, int64_t dilation) {
  const Expr count = floorDiv(extent - (taps - 1) * dilation - 1, stride) + 1;
  return count.isConstant() ? max(count, 0) : count;
}

}  // namespace heddle::ops
