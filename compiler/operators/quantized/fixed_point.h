// Fixed-point arithmetic in the style of gemmlowp, as scalar code for maps. Every rounding here is
// part of the result that exact mode promises. Numbers are held in i32 unless noted.
#pragma once

#include "compiler/dialects/graph/scalar.h"

namespace heddle::ops {

using graph::Scalar;

/// A real factor, as significand * 2^(exponent - 31).
struct Multiplier {
  int32_t significand = 0;
  int32_t exponent = 0;

  static Multiplier of(double real);
};

/// The same, computed when the model runs or differing from channel to channel.
struct ScalarMultiplier {
  Scalar significand;
  Scalar exponent;
};

/// The exponent of a scale that is a power of two, give or take a thousandth of an octave.
std::optional<int> exactLog2(float scale);

Scalar clamp(Scalar x, int64_t low, int64_t high);
/// Clamps to the range of a signed integer of `bits` bits.
Scalar saturate(Scalar x, int bits);
Scalar leadingZeros(Scalar x);

/// x / 2^places, with ties away from zero.
Scalar roundingShift(Scalar x, Scalar places);
Scalar roundingShift(Scalar x, int places);

/// Rounds twice: after the multiplication, and after the shift.
Scalar multiply(Scalar x, ScalarMultiplier factor);
Scalar multiply(Scalar x, Multiplier factor);
/// For an i64 `x`: rounds once, but keeps only 16 bits of the significand. Gives an i32.
Scalar multiplyWide(Scalar x, ScalarMultiplier factor);
Scalar multiplyWide(Scalar x, Multiplier factor);

/// 1 / x for a positive x with `integerBits` bits before its point, as a multiplier.
ScalarMultiplier reciprocal(Scalar x, int integerBits);
/// 1 / sqrt(x) for an integer x.
ScalarMultiplier reciprocalSqrt(Scalar x);
/// The logarithm, with 5 integer bits, of an x of at least 1 that has 12.
Scalar logarithm(Scalar x);

/// Functions of numbers that have a sign, some integer bits and a fraction, `bits` bits in all.
/// Results have no integer bits.
class FixedPoint {
 public:
  constexpr explicit FixedPoint(int bits) : bits_(bits) {}

  /// The product has the integer bits of both factors.
  Scalar mul(Scalar a, Scalar b) const;
  Scalar mul(Scalar a, int32_t b) const { return mul(a, a.like(b)); }
  /// x * 2^places, saturated.
  Scalar shiftLeft(Scalar x, int places) const;

  /// For x <= 0.
  Scalar exp(Scalar x, int integerBits) const;
  Scalar logistic(Scalar x, int integerBits) const;
  Scalar tanh(Scalar x, int integerBits) const;
  /// For x in [0, 1).
  Scalar oneOverOnePlus(Scalar x) const { return shiftLeft(twoOverOnePlus(x), 1); }

 private:
  /// With two integer bits.
  Scalar twoOverOnePlus(Scalar x) const;
  /// For x in [-1/4, 0).
  Scalar expNearZero(Scalar x) const;
  /// Narrows a constant that is written for 32 bits.
  int32_t constant(int32_t wide) const;
  int32_t one() const { return llvm::maxIntN(bits_); }

  int bits_;
};

inline constexpr FixedPoint kFixed16(16);
inline constexpr FixedPoint kFixed32(32);

}  // namespace heddle::ops
