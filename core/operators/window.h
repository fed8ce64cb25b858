// Windows that slide over the spatial dimensions of [batch, spatial..., channels].
#pragma once

#include <span>
#include <vector>

#include "core/base/status.h"
#include "core/symbolic/expr.h"

namespace heddle::ops {

using Integers = std::vector<int64_t>;

enum class Padding : uint8_t {
  kGiven,  ///< `before` and `after`, or none if those are empty.
  kSame,   ///< As much as gives ceil(size / stride) results, with the odd element at the end.
};

/// Each list has an entry for each spatial dimension.
struct Window {
  Integers taps;
  Integers strides;
  Integers dilations;
  Padding padding = Padding::kGiven;
  Integers before;
  Integers after;

  /// From the first tap to the last, both included.
  int64_t reach(size_t i) const { return (taps[i] - 1) * dilations[i] + 1; }
};

/// Where a window stands on an input. Convolutions and pools see only this, and no padding rule.
/// The lists cover all dimensions.
struct Placement {
  Window window;
  std::vector<Expr> low;     ///< The padding in front.
  std::vector<Expr> high;    ///< The padding behind.
  std::vector<Expr> output;  ///< With the input's batch and channels.

  /// Checks the window. With given padding, the caller must still require that no symbolic size of
  /// `output` is negative.
  static Result<Placement> of(const Window& window, std::span<const Expr> input);

  bool isPadded() const;
};

/// How many places a window has inside `extent`. A constant count is at least 0.
Expr windowCount(const Expr& extent, const Expr& taps, int64_t stride, int64_t dilation);

}  // namespace heddle::ops
