#include "compiler/operators/elementwise/scalars.h"

#include <numbers>

namespace heddle::ops {

using namespace mlir;

Scalar Limits::apply(Scalar x) const {
  if (std::isfinite(low)) x = maximum(x, low);
  return std::isfinite(high) ? minimum(x, high) : x;
}

Scalar relu(Scalar x) { return select(x <= 0, x.like(0), x); }

Scalar leakyRelu(Scalar x, Scalar slope) { return select(x > 0, x, x * slope); }

Scalar elu(Scalar x) {
  // Near zero the subtraction would cancel most digits, and the series needs few terms.
  const Scalar series = x * (1 + x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24))));
  return select(x < -0.03125, x.apply<math::ExpOp>() - 1, select(x < 0, series, x));
}

Scalar hardSwish(Scalar x) { return x * Limits{0, 1}.apply(x * (1.0 / 6) + 0.5); }

Scalar gelu(Scalar x, bool approximate) {
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Scalar half = 0.5 * x;
  return half *
         (1 + (approximate ? (x * (kSlope + kSlope * 0.044715 * (x * x))).apply<math::TanhOp>()
                           : (x * (std::numbers::sqrt2 / 2)).apply<math::ErfOp>()));
}

Scalar logistic(Scalar x) { return 1 / (1 + (-x).apply<math::ExpOp>()); }

Scalar stableLogistic(Scalar x) {
  const Scalar small = select(x < 0, x, -x).apply<math::ExpOp>();
  return select(x < 0, small, x.like(1)) / (1 + small);
}

Scalar sign(Scalar x) {
  if (!x.isFloat()) return maximum(minimum(x, 1), -1);
  return select(x > 0, x.like(1),
                select(x < 0, x.like(-1), select(x == 0, x.like(0), x.like(NAN))));
}

Scalar isRoundedUp(Scalar remainder, Scalar divisor) {
  return (remainder != 0) & ((remainder < 0) ^ (divisor < 0));
}

Scalar integerPower(Scalar base, Scalar exponent, bool isSigned) {
  Scalar product = base.like(1);
  Scalar square = base;
  for (unsigned bit = 0; bit < base.element().getIntOrFloatBitWidth(); ++bit) {
    product = select(((exponent >> bit) & 1) != 0, product * square, product);
    square = square * square;
  }
  return isSigned ? select((exponent < 0) & (base != 1) & (base != -1), base.like(0), product)
                  : product;
}

Scalar castTo(Scalar x, ElementType from, ElementType to) {
  const Type target = storageType(x.builder().getContext(), to);
  if (x.isFloat())
    return kUnsigned.contains(to) ? widenFloat(x).toUnsigned(target) : widenFloat(x).to(target);
  const bool isNarrowFloat = target.isF16() || target.isBF16();
  return convert(x, from, isNarrowFloat ? x.builder().getF32Type() : target).to(target);
}

}  // namespace heddle::ops
