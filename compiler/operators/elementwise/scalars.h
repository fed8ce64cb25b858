// Functions of single elements, for maps. Floats have 32 bits or more: see widenFloat.
#pragma once

#include "compiler/operators/base/types.h"

namespace heddle::ops {

/// A clamp, and the reals that it lets through. At a limit, the derivative is 1.
struct Limits {
  float low = -INFINITY;
  float high = INFINITY;

  /// On a float, or an integer that stands for itself.
  Scalar apply(Scalar x) const;
};

/// With a derivative of 0 at 0. `Limits{0}` is an instruction shorter.
Scalar relu(Scalar x);
/// `slope` is the factor for negative numbers.
Scalar leakyRelu(Scalar x, Scalar slope);
Scalar elu(Scalar x);
Scalar hardSwish(Scalar x);
/// `approximate` uses tanh in place of erf.
Scalar gelu(Scalar x, bool approximate);
Scalar logistic(Scalar x);
/// The same with two selections, which keep the derivative from overflowing far below 0.
Scalar stableLogistic(Scalar x);

/// Of a float or a signed integer. NaN stays.
Scalar sign(Scalar x);
/// Whether a division that rounds toward zero, and leaves `remainder`, has rounded up.
Scalar isRoundedUp(Scalar remainder, Scalar divisor);
/// Wraps. A negative exponent gives the quotient, truncated.
Scalar integerPower(Scalar base, Scalar exponent, bool isSigned);
/// Converts between bools, integers and floats of any width, as C++ does.
Scalar castTo(Scalar x, ElementType from, ElementType to);

}  // namespace heddle::ops
