// Signs come off and go back on as factors. Unlike with abs and copysign, the derivatives then hold
// on the axes too.
#include "compiler/flat/complex_math.h"

#include <cmath>
#include <numbers>

#include "core/flat/complex.h"

namespace heddle::flat {

Complex operator*(Complex z, Complex w) {
  return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re};
}

namespace {

using enum Scalar;
using std::numbers::ln2;
using std::numbers::pi;

/// Beside a number this large, 1 is lost.
constexpr double kLarge = 0x1p30;

Value signOf(Value x) { return apply(kCopySign, x.like(1), x); }
Value sizeOf(Value x) { return x * signOf(x); }
Value isNan(Value x) { return notEqual(x, x); }
Value isInfinite(Value x) { return equal(sizeOf(x), HUGE_VAL); }
Value isFinite(Value x) { return sizeOf(x) < HUGE_VAL; }
Value isLarge(Complex z) { return (sizeOf(z.re) > kLarge) | (sizeOf(z.im) > kLarge); }

Value choose(Value condition, double number, Value otherwise) {
  return select(condition, otherwise.like(number), otherwise);
}
Complex choose(Value condition, Complex z, Complex w) {
  return {select(condition, z.re, w.re), select(condition, z.im, w.im)};
}

Complex swapped(Complex z) { return {z.im, z.re}; }
Complex timesI(Complex z) { return {-z.im, z.re}; }
Complex overI(Complex z) { return {z.im, -z.re}; }
Complex scaled(Complex z, double factor) { return {z.re * factor, z.im * factor}; }

/// A product in which a zero beats an infinity and NaN.
Value times(Value x, Value y) {
  const auto zeroed = [](Value zero, Value other, Value otherwise) {
    return select(equal(zero, 0) & ~isFinite(other), select(other < 0, -zero, zero), otherwise);
  };
  return zeroed(x, y, zeroed(y, x, x * y));
}

/// Smith's method, which squares nothing.
Complex divide(Complex z, Complex w) {
  const Value isWide = sizeOf(w.re) >= sizeOf(w.im);
  const auto [a, b] = choose(isWide, z, overI(z));
  const auto [c, d] = choose(isWide, w, overI(w));
  const Value ratio = d / choose(equal(c, 0), 1, c);
  const Value denominator = c + d * ratio;
  return {(a + b * ratio) / denominator, (b - a * ratio) / denominator};
}

Complex reciprocal(Complex z) { return divide({z.re.like(1), z.re.like(0)}, z); }

Complex exponential(Complex z) {
  const auto [a, b] = z;
  // The magnitude may overflow where neither part does.
  const Value isSplit = a > 80;
  const Value first = apply(kExp, select(isSplit, a * 0.5, a));
  const Value second = choose(~isSplit, 1, first);
  const Value re = times(first, apply(kCos, b)) * second;
  const Value im = times(times(first, apply(kSin, b)), second);
  const Value hasNoAngle = ~isFinite(b);
  const auto limit = [&](Value part) { return select(hasNoAngle & isFinite(a), b - b, part); };
  return {limit(select(hasNoAngle & equal(a, HUGE_VAL), a, re)), limit(im)};
}

Complex exponentialLessOne(Complex z) {
  const Complex whole = exponential(z);
  const Value half = apply(kSin, z.im * 0.5);
  const Value near = (apply(kExpm1, z.re) + 0) * apply(kCos, z.im) - 2 * half * half;
  return {select(sizeOf(z.re) < 1, near, whole.re - 1), whole.im};
}

Value logOfMagnitude(Complex z) {
  const auto [larger, smaller] = choose(sizeOf(z.re) >= sizeOf(z.im), z, swapped(z));
  const Value size = sizeOf(larger);
  const Value ratio = smaller / choose(equal(size, 0), 1, size);
  // Near the unit circle, the two logarithms would cancel.
  const Value result = select((size > 0.5) & (size < 2),
                              0.5 * apply(kLog1p, (size - 1) * (size + 1) + smaller * smaller),
                              apply(kLog, size) + 0.5 * apply(kLog1p, ratio * ratio));
  return choose(isInfinite(z.re) | isInfinite(z.im), HUGE_VAL, result);
}

Complex logarithm(Complex z) { return {logOfMagnitude(z), apply(kAtan2, z.im, z.re)}; }

Complex logarithmOfOnePlus(Complex z) {
  const auto [a, b] = z;
  const Complex far = logarithm({1 + a, b});
  return {select((sizeOf(a) < 0.5) & (sizeOf(b) < 0.5), 0.5 * apply(kLog1p, a * (2 + a) + b * b),
                 far.re),
          far.im};
}

Complex squareRoot(Complex z) {
  const auto [a, b] = z;
  // Scaled, so that the sum neither overflows nor becomes subnormal.
  const Value scale = choose(isLarge(z), 0.5, a.like(2));
  const Value x = sizeOf(a) * (scale * scale);
  const Value larger = apply(kSqrt, 0.5 * (x + hypot(x, b * (scale * scale)))) / scale;
  const Value smaller = sizeOf(b) / choose(equal(larger, 0), 1, 2 * larger);
  const Complex root = choose(signOf(a) < 0, Complex{smaller, larger}, {larger, smaller});
  return choose(isInfinite(b), Complex{a.like(HUGE_VAL), b}, {root.re, root.im * signOf(b)});
}

/// The hyperbolic sine or cosine, from those of the real part.
Complex hyperbolic(Complex z, Scalar first, Scalar second) {
  const Value re = times(apply(first, z.re), apply(kCos, z.im));
  return {choose(isInfinite(z.re) & ~isFinite(z.im), HUGE_VAL, re),
          times(apply(second, z.re), apply(kSin, z.im))};
}

Complex hyperbolicSine(Complex z) { return hyperbolic(z, kSinh, kCosh); }
Complex hyperbolicCosine(Complex z) { return hyperbolic(z, kCosh, kSinh); }

// The next four follow Kahan, "Branch cuts for complex elementary functions".

Complex hyperbolicTangent(Complex z) {
  const auto [a, b] = z;
  const Value isFar = sizeOf(a) > 20;
  const Value t = apply(kTan, b);
  const Value beta = 1 + t * t;
  const Value s = apply(kSinh, choose(isFar, 1, a));
  const Value denominator = 1 + beta * s * s;
  Complex w =
      choose(isFar, Complex{signOf(a) + (t - t), 4 * t / beta * apply(kExp, -2 * sizeOf(a))},
             {beta * apply(kSqrt, 1 + s * s) * s / denominator, t / denominator});
  w = choose(isInfinite(a), Complex{signOf(a), 0 * signOf(b)}, w);
  return {select(equal(a, 0) & isNan(t), a, w.re), select(equal(b, 0) & isNan(a), b, w.im)};
}

Complex arcsine(Complex z) {
  const auto [a, b] = z;
  const Complex u = squareRoot({1 - a, -b});
  const Complex v = squareRoot({1 + a, b});
  const Complex w = choose(
      isLarge(z), Complex{apply(kAtan2, a, sizeOf(b)), (logOfMagnitude(z) + ln2) * signOf(b)},
      {apply(kAtan2, a, u.re * v.re - u.im * v.im), apply(kAsinh, u.re * v.im - u.im * v.re)});
  return {select(equal(a, 0) & isNan(b), a, w.re), w.im};
}

Complex arccosine(Complex z) {
  const auto [a, b] = z;
  const Value angle =
      select(isLarge(z), apply(kAtan2, sizeOf(b), a),
             2 * apply(kAtan2, squareRoot({1 - a, -b}).re, squareRoot({1 + a, b}).re));
  return {choose(equal(a, 0) & isNan(b), pi / 2, angle), -arcsine(z).im};
}

Complex hyperbolicArctangent(Complex z) {
  const auto [a, b] = z;
  const Value x = sizeOf(a);
  const Value distance = (1 - x) * (1 - x) + b * b;
  const Value size =
      select(distance < 0x1p-8, 0.5 * (logOfMagnitude({1 + x, b}) - logOfMagnitude({1 - x, b})),
             0.25 * apply(kLog1p, 4 * x / distance));
  const Complex inverse = choose(isInfinite(a) | isInfinite(b),
                                 Complex{0 * signOf(a), choose(~isNan(b), 0, b)}, reciprocal(z));
  const Complex w =
      choose(isLarge(z), Complex{inverse.re, inverse.im + pi / 2 * signOf(b)},
             {size * signOf(a), 0.5 * apply(kAtan2, 2 * b, (1 - a) * (1 + a) - b * b)});
  return {select(equal(a, 0) & isNan(b), a, w.re), w.im};
}

Complex power(Complex z, Complex w) {
  const Complex log = logarithm(z);
  const Value zero = z.re.like(0);
  const Complex result =
      choose(equal(log.re, -HUGE_VAL) & (w.re > 0), Complex{zero, zero}, exponential(w * log));
  return choose(equal(w.re, 0) & equal(w.im, 0) & ~isFinite(log.re), Complex{zero.like(1), zero},
                result);
}

}  // namespace

Complex applyToComplex(Scalar function, std::span<const Complex> operands) {
  const Complex z = operands.front();
  const Complex w = operands.back();
  switch (function) {
      // clang-format off
    case kNegate: return {-z.re, -z.im};
    case kSqrt: return squareRoot(z);
    case kRsqrt: return reciprocal(squareRoot(z));
    case kExp: return exponential(z);
    case kExpm1: return exponentialLessOne(z);
    case kLog: return logarithm(z);
    case kLog1p: return logarithmOfOnePlus(z);
    case kLog2: return scaled(logarithm(z), std::numbers::log2e);
    case kLog10: return scaled(logarithm(z), std::numbers::log10e);
    case kSin: return overI(hyperbolicSine(timesI(z)));
    case kCos: return hyperbolicCosine(timesI(z));
    case kTan: return overI(hyperbolicTangent(timesI(z)));
    case kAsin: return arcsine(z);
    case kAcos: return arccosine(z);
    case kAtan: return swapped(hyperbolicArctangent(swapped(z)));
    case kSinh: return hyperbolicSine(z);
    case kCosh: return hyperbolicCosine(z);
    case kTanh: return hyperbolicTangent(z);
    case kAsinh: return swapped(arcsine(swapped(z)));
    case kAtanh: return hyperbolicArctangent(z);
    case kAdd: return {z.re + w.re, z.im + w.im};
    case kSubtract: return {z.re - w.re, z.im - w.im};
    case kMultiply: return z * w;
    case kDivide: return divide(z, w);
    case kPower: return power(z, w);
    // clang-format on
    case kAcosh: {
      const Complex angle = arccosine(z);
      return {-angle.im * signOf(z.im), angle.re * signOf(z.im)};
    }
    default: {
      const Value failed = z.re.builder().fail(unsupported("it takes no complex numbers"));
      return {failed, failed};
    }
  }
}

}  // namespace heddle::flat
