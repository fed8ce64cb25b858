#include "compiler/tflite/activation.h"

namespace heddle::import {

Limits Limits::of(Activation activation) {
  switch (activation) {
    case Activation::RELU:
      return {0};
    case Activation::RELU_N1_TO_1:
      return {-1, 1};
    case Activation::RELU6:
      return {0, 6};
    default:
      return {};
  }
}

Scalar Limits::apply(Scalar x) const {
  if (std::isfinite(low)) x = maximum(x, low);
  return std::isfinite(high) ? minimum(x, high) : x;
}

Interval Limits::in(const Affine& affine) const {
  const Interval range = rangeOf(affine.type);
  const auto stored = [&](float real) {
    const double steps = std::round(real / affine.scale);
    return static_cast<int64_t>(
        std::clamp<double>(steps + affine.zeroPoint, range.low, range.high));
  };
  return {stored(low), stored(high)};
}

Scalar activate(Scalar x, Activation activation) {
  if (activation == Activation::TANH) return x.apply<mlir::math::TanhOp>();
  if (activation != Activation::SIGN_BIT) return Limits::of(activation).apply(x);
  return (x.bitcast(x.builder().getI32Type()) < 0).to(x.element());
}

Scalar logistic(Scalar x) { return 1 / (1 + (-x).apply<mlir::math::ExpOp>()); }

}  // namespace heddle::import
