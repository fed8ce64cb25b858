#include "compiler/operators/quantized/fixed_point.h"

namespace heddle::ops {

namespace {

// Fractions of 2^31.
constexpr int32_t kSqrtHalf = 1518500250;
constexpr int32_t kFourthRootHalf = 1805811301;
constexpr int32_t kLog2 = 1488522236;
constexpr int32_t kThird = 715827883;
constexpr int32_t kExpOfMinusEighth = 1895147668;
/// exp(-1/4), exp(-1/2), exp(-1), ..., exp(-16).
constexpr std::array<int32_t, 7> kExpOfPowers = {1672461947, 1302514674, 790015084, 290630308,
                                                 39332535,   720401,     242};

Scalar wide(Scalar x) { return x.to(x.builder().getI64Type()); }
Scalar narrow(Scalar x) { return x.to(x.builder().getI32Type()); }

ScalarMultiplier spread(Scalar like, Multiplier factor) {
  const auto number = [&](int32_t value) {
    return like.constant(like.builder().getI32IntegerAttr(value));
  };
  return {number(factor.significand), number(factor.exponent)};
}

/// The mean of two nonnegative numbers, rounded up.
Scalar halfSum(Scalar a, int32_t b) { return narrow((wide(a) + (int64_t{b} + 1)) >> 1); }

Scalar saturatingShift(Scalar x, Scalar places) {
  return narrow(saturate(wide(x) << wide(places), 32));
}

}  // namespace

Multiplier Multiplier::of(double real) {
  if (std::isnan(real)) return {};
  int exponent = 0;
  const double bounded = std::clamp(real, -0x1p30, 0x1.fffffffcp30);
  int64_t significand = std::llround(std::frexp(bounded, &exponent) * 0x1p31);
  if (significand == int64_t{1} << 31) {
    significand /= 2;
    ++exponent;
  }
  if (exponent < -31) return {};
  return {static_cast<int32_t>(significand), exponent};
}

std::optional<int> exactLog2(float scale) {
  const float octaves = std::log2(scale);
  if (std::abs(octaves - std::round(octaves)) >= 1e-3F) return std::nullopt;
  return static_cast<int>(std::round(octaves));
}

Scalar clamp(Scalar x, int64_t low, int64_t high) { return minimum(maximum(x, low), high); }

Scalar saturate(Scalar x, int bits) { return clamp(x, llvm::minIntN(bits), llvm::maxIntN(bits)); }

Scalar leadingZeros(Scalar x) {
  // Every i32 is exact as a double, whose exponent is then the position of the top bit.
  mlir::ImplicitLocOpBuilder& b = x.builder();
  const Scalar exponent = narrow(x.toUnsigned(b.getF64Type()).bitcast(b.getI64Type()) >> 52);
  return minimum(1023 + 31 - exponent, 32);
}

Scalar roundingShift(Scalar x, Scalar places) {
  const Scalar mask = (1 << places) - 1;
  const Scalar threshold = (mask >> 1) + (x < 0).to(x.element());
  return (x >> places) + ((x & mask) > threshold).to(x.element());
}

Scalar roundingShift(Scalar x, int places) {
  return places == 0 ? x : roundingShift(x, x.like(std::min(places, 31)));
}

Scalar multiply(Scalar x, ScalarMultiplier factor) {
  const Scalar product = kFixed32.mul(x << maximum(factor.exponent, 0), factor.significand);
  return roundingShift(product, clamp(-factor.exponent, 0, 31));
}

Scalar multiply(Scalar x, Multiplier factor) {
  return roundingShift(kFixed32.mul(x << std::max(factor.exponent, 0), factor.significand),
                       std::max(-factor.exponent, 0));
}

Scalar multiplyWide(Scalar x, ScalarMultiplier factor) {
  const Scalar significand = minimum((wide(factor.significand) + (1 << 15)) >> 16, INT16_MAX);
  const Scalar places = wide(maximum(15 - factor.exponent, 1));
  return narrow((x * significand + (1 << (places - 1))) >> places);
}

Scalar multiplyWide(Scalar x, Multiplier factor) { return multiplyWide(x, spread(x, factor)); }

ScalarMultiplier reciprocal(Scalar x, int integerBits) {
  const Scalar zeros = minimum(leadingZeros(x), 31);
  return {kFixed32.oneOverOnePlus((x << zeros) & INT32_MAX), zeros - integerBits};
}

ScalarMultiplier reciprocalSqrt(Scalar x) {
  const FixedPoint& f = kFixed32;
  // Scale by a power of 4 into [2^27, 2^29), then take Newton steps with three integer bits.
  const Scalar pairs = ((leadingZeros(x) - 1) >> 1) - 1;
  const Scalar scaled = select(pairs < 0, x >> 2, x << (2 * maximum(pairs, 0)));
  const Scalar half = roundingShift(scaled >> 1, 1);
  Scalar root = x.like(1 << 28);
  for (int step = 0; step < 5; ++step) {
    const Scalar cube = f.shiftLeft(f.mul(f.mul(root, root), root), 6);
    root = f.shiftLeft(f.mul(root, 3 << 27) - f.mul(half, cube), 3);
  }
  const Scalar exponent = pairs - 11;
  const Scalar significand = f.mul(root, kSqrtHalf) << maximum(exponent, 0);
  return {select(x <= 1, x.like(INT32_MAX), significand),
          select(x <= 1, x.like(0), minimum(exponent, 0))};
}

Scalar logarithm(Scalar x) {
  const FixedPoint& f = kFixed32;
  constexpr int kPoint = 25;  // The sum below has six integer bits.
  constexpr int kQuarter = 1 << (kPoint - 2);
  // Write x as r * 2^power in two ways, half an octave apart, and take the smaller r.
  const Scalar zerosA = leadingZeros(x);
  const Scalar rA = f.shiftLeft(f.mul(saturatingShift(x, zerosA - 1), kSqrtHalf), 1);
  const Scalar zerosB = leadingZeros(f.mul(x, kSqrtHalf)) - 1;
  const Scalar r = minimum(rA, saturatingShift(x, zerosB));
  const Scalar power =
      maximum(((12 - zerosA) << kPoint) + kQuarter, ((12 - zerosB) << kPoint) - kQuarter);

  // A rational approximation around the fourth root of a half.
  const Scalar q = (r - kFourthRootHalf) << 1;
  const Scalar square = f.mul(q, q);
  const Scalar numerator = f.mul(q, r) + f.mul(f.mul(q, square), 117049297);
  const Scalar denominator =
      f.mul(halfSum(r, kFourthRootHalf), q + 1057819769 + f.mul(square, 127690142)) +
      f.mul(q, 638450708);
  const Scalar fraction = f.mul(roundingShift(numerator, 6), f.oneOverOnePlus(denominator));
  return f.shiftLeft(f.mul(power, kLog2) + fraction, 1);
}

Scalar FixedPoint::mul(Scalar a, Scalar b) const {
  if (bits_ == 16) return minimum((a * b + (1 << 14)) >> 15, INT16_MAX);
  return narrow((wide(a) * wide(b) + (1 << 30)) >> 31);
}

Scalar FixedPoint::shiftLeft(Scalar x, int places) const {
  if (places == 0) return x;
  const int32_t limit = one() >> std::min(places, bits_ - 1);
  return select(x > limit, x.like(one()), maximum(x, -limit - 1) << std::min(places, bits_ - 1));
}

int32_t FixedPoint::constant(int32_t wide) const {
  return static_cast<int32_t>(std::llround(std::ldexp(wide, bits_ - 32)));
}

Scalar FixedPoint::expNearZero(Scalar x) const {
  // Taylor's series around -1/8.
  const Scalar t = x + (1 << (bits_ - 4));
  const Scalar square = mul(t, t);
  const Scalar tail = roundingShift(mul(square, square), 2) + mul(square, t);
  const Scalar series = t + roundingShift(mul(tail, constant(kThird)) + square, 1);
  const Scalar sum = mul(series, constant(kExpOfMinusEighth)) + constant(kExpOfMinusEighth);
  return bits_ == 16 ? minimum(sum, one()) : sum;
}

Scalar FixedPoint::exp(Scalar x, int integerBits) const {
  const int quarterBit = bits_ - 3 - integerBits;
  const Scalar rest = (x & ((1 << quarterBit) - 1)) - (1 << quarterBit);
  Scalar result = expNearZero(shiftLeft(rest, integerBits));
  for (int bit = 0; bit < std::min<int>(integerBits + 2, kExpOfPowers.size()); ++bit) {
    const Scalar isSet = ((rest - x) & (1 << (quarterBit + bit))) != 0;
    result = select(isSet, mul(result, constant(kExpOfPowers[bit])), result);
  }
  if (integerBits > 5) result = select(x < -(1 << (quarterBit + 7)), x.like(0), result);
  return select(x == 0, x.like(one()), result);
}

Scalar FixedPoint::twoOverOnePlus(Scalar x) const {
  // Newton's division by d = (1 + x) / 2, from the first guess 48/17 - 32/17 * d.
  const Scalar half = (x >> 1) + (1 << (bits_ - 2));
  Scalar guess = mul(half, constant(-1010580540)) + constant(1515870810);
  for (int step = 0; step < 3; ++step) {
    guess = guess + shiftLeft(mul(guess, (1 << (bits_ - 3)) - mul(half, guess)), 2);
  }
  return guess;
}

Scalar FixedPoint::logistic(Scalar x, int integerBits) const {
  const Scalar upper = oneOverOnePlus(exp(minimum(x, -x), integerBits));
  return select(x == 0, x.like(1 << (bits_ - 2)), select(x > 0, upper, one() - upper));
}

Scalar FixedPoint::tanh(Scalar x, int integerBits) const {
  const Scalar ratio = twoOverOnePlus(exp(minimum(x, -x), integerBits + 1));
  const Scalar upper = shiftLeft(ratio - (1 << (bits_ - 3)), 2);
  return select(x == 0, x, select(x < 0, -upper, upper));
}

}  // namespace heddle::ops
