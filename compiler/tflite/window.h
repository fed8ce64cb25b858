// Windows that slide over the spatial dimensions of [batch, spatial..., channels].
#pragma once

#include "compiler/tflite/node.h"

namespace heddle::import {

/// One entry for each spatial dimension.
struct Window {
  Integers taps;
  Integers strides;
  Integers dilations;
  schema::Padding padding = schema::Padding::VALID;
};

/// Where a window stands on an input. The lists cover all dimensions.
struct Placement {
  Extents low;     ///< The padding in front.
  Extents high;    ///< The padding behind.
  Extents output;  ///< With the input's batch and channels.

  /// Checks the window, and applies TFLite's rules for SAME and VALID.
  static Result<Placement> of(Node& node, const Window& window, const Extents& input);

  bool isPadded() const;
  /// Respells a result's spatial sizes as `output` has them, which is the simplest way.
  Value respell(Builder& b, Value result) const;
};

}  // namespace heddle::import
