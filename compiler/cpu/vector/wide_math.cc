#include "compiler/cpu/vector/wide_math.h"

#include <numbers>

#include "compiler/nests/scalar_math.h"

namespace heddle::cpu {

using namespace mlir;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Adding this to an f64 rounds it, and leaves the whole number in the low bits.
constexpr double kRounder = 0x1.8p52;

/// Sums `terms` of a power series, each of whose coefficients is `ratio(i)` times the one before.
Scalar series(Scalar x, int terms, double first, function_ref<double(double i)> ratio) {
  SmallVector<double> coefficients = {first};
  for (int i = 1; i < terms; ++i) coefficients.push_back(coefficients.back() * ratio(i));
  return graph::polynomial(x, coefficients);
}

Scalar bitsOf(Scalar wide) { return wide.bitcast(wide.builder().getI64Type()); }
Scalar magnitude(Scalar x) { return x.apply<math::AbsFOp>(); }

/// Of a positive f32, as an f64 within 1e-12.
Scalar wideLog2(Scalar x) {
  // x = 2^n m with m in [sqrt(1/2), sqrt(2)), and ln m = 2 atanh((m - 1) / (m + 1)).
  constexpr auto kLowest = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const Type f64 = x.builder().getF64Type();
  const Scalar bits = x.bitcast(x.builder().getI32Type());
  const Scalar n = (bits - kLowest) >> 23;
  const Scalar m = (bits - (n << 23)).bitcast(x.element()).to(f64);
  const Scalar s = (m - 1) / (m + 1);
  const Scalar whole =
      select(x == 0, x.like(-kInfinity), select(x < kInfinity, n.to(x.element()), x));
  return multiplyAdd(
      s,
      series(s * s, 7, 2 * std::numbers::log2e, [](double i) { return (2 * i - 1) / (2 * i + 1); }),
      whole.to(f64));
}

/// Of an f64, for a result that is rounded to f32. Keeps NaN.
Scalar wideExp2(Scalar x) {
  x = minimum(maximum(x, -200), 200);
  const Scalar rounded = x + (kRounder + 1023);
  return series(x - (rounded - (kRounder + 1023)), 9, 1,
                [](double i) { return std::numbers::ln2 / i; }) *
         (bitsOf(rounded) << 52).bitcast(x.element());
}

}  // namespace

Scalar emitSine(CodeBuilder& code, Scalar x, bool isCosine) {
  // Pi in two parts. The first has so few bits that its multiples are exact up to this argument.
  constexpr double kLargest = 0x1p20;
  constexpr double kPiHigh = 0x1.921fb544p1;
  constexpr double kPiLow = 0x1.0b4611a626331p-33;
  // sin(r + n pi) and cos(r + (n - 1/2) pi) are both (-1)^n sin(r).
  const Scalar wide = x.to(code.getF64Type());
  const Scalar rounded =
      isCosine ? multiplyAdd(wide, wide.like(std::numbers::inv_pi), wide.like(0.5)) + kRounder
               : multiplyAdd(wide, wide.like(std::numbers::inv_pi), wide.like(kRounder));
  const Scalar turns = isCosine ? rounded - kRounder - 0.5 : rounded - kRounder;
  const Scalar r =
      multiplyAdd(turns, wide.like(-kPiLow), multiplyAdd(turns, wide.like(-kPiHigh), wide));
  const Scalar sine = r * series(r * r, 7, 1, [](double i) { return -1 / (2 * i * (2 * i + 1)); });
  CodeBuilder::Values result = {
      (bitsOf(sine) ^ bitsOf(rounded) << 63).bitcast(wide.element()).to(x.element())};

  // The C library takes the rare larger ones. A lane's result does not depend on its neighbours.
  const Scalar isLarge = magnitude(x) > kLargest;
  const Scalar any = laneCount(x) == 1
                         ? isLarge
                         : code.intrinsic("llvm.vector.reduce.or", code.getI1Type(), {isLarge});
  code.loop(0, code.bind(any, {0, 1}), result, [&](const Expr&) {
    result[0] = select(isLarge, isCosine ? x.apply<math::CosOp>() : x.apply<math::SinOp>(),
                       code.wrap(result[0]));
  });
  return code.wrap(result[0]);
}

Scalar emitPower(Scalar base, Scalar exponent) {
  const Scalar size = magnitude(base);
  const Scalar power =
      wideExp2(wideLog2(size) * exponent.to(base.builder().getF64Type())).to(base.element());
  const auto isWhole = [](Scalar y) { return y.apply<math::FloorOp>() == y; };
  const Scalar unsignedPower = select(
      (exponent == 0) | (base == 1) | ((size == 1) & isWhole(exponent)), base.like(1), power);
  const Scalar isOdd = isWhole(exponent) & ~isWhole(exponent * 0.5);
  return select((base < 0) & (size < kInfinity) & ~isWhole(exponent),
                base.like(std::numeric_limits<double>::quiet_NaN()),
                select(isOdd, unsignedPower.apply<math::CopySignOp>(base), unsignedPower));
}

}  // namespace heddle::cpu
