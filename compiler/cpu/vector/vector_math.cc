#include "compiler/cpu/vector/vector_math.h"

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
  const auto exactly = [&] { return isCosine ? x.apply<math::CosOp>() : x.apply<math::SinOp>(); };
  // Only fused products take multiples of pi away exactly.
  if (!code.target().hasFma()) return exactly();
  constexpr double kLargest = 0x1p18;
  constexpr double kSingleRounder = 0x1.8p23;
  // sin(r + n pi) and cos(r + (n - 1/2) pi) are both (-1)^n sin(r).
  const Scalar inverse = x.like(std::numbers::inv_pi);
  const Scalar n = isCosine ? multiplyAdd(x, inverse, x.like(0.5)) + kSingleRounder
                            : multiplyAdd(x, inverse, x.like(kSingleRounder));
  const Scalar turns = isCosine ? n - kSingleRounder - 0.5 : n - kSingleRounder;
  // These parts of pi all have one sign, which keeps that of -0.
  Scalar r = x;
  for (const double part : {0x1.921fb4p+1, 0x1.4442d0p-23, 0x1.846988p-47})
    r = multiplyAdd(turns, x.like(-part), r);
  const Scalar sine = r * graph::polynomial(r * r, {1, -0.166666582, 0.00833303854, -0.000198075009,
                                                    2.60094384e-06});
  const Scalar sign = n.bitcast(code.getI32Type()) << 31;
  CodeBuilder::Values result = {
      (minimum(maximum(sine, -1), 1).bitcast(sign.element()) ^ sign).bitcast(x.element())};

  // The C library takes the rare larger ones. A lane's result does not depend on its neighbours.
  const Scalar isLarge = magnitude(x) > kLargest;
  const Scalar any = laneCount(x) == 1
                         ? isLarge
                         : code.intrinsic("llvm.vector.reduce.or", code.getI1Type(), {isLarge});
  code.loop(0, code.bind(any, {0, 1}), result,
            [&](const Expr&) { result[0] = select(isLarge, exactly(), code.wrap(result[0])); });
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
