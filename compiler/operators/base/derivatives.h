// The composites whose derivative is not that of their body. compiler/autodiff has their rules.
#pragma once

#include "compiler/operators/base/types.h"

namespace heddle::ops {

/// Along the last axis.
inline constexpr llvm::StringLiteral kSoftmax = "softmax";
inline constexpr llvm::StringLiteral kStopGradient = "stop_gradient";

inline Value stopGradient(Builder& b, Value x) {
  return b.composite(kStopGradient, x, [](mlir::ValueRange inputs) { return inputs.front(); });
}

}  // namespace heddle::ops
