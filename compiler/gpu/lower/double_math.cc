// Each function reduces its argument until a Taylor series is short.

#include "compiler/gpu/lower/double_math.h"

#include <limits>
#include <numbers>

#include "compiler/nests/scalar_math.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace heddle::gpu {

using namespace mlir;
using graph::Scalar;
using std::numbers::ln2;
using std::numbers::pi;

namespace {

using Pair = std::pair<Scalar, Scalar>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int kFractionBits = 52;
constexpr int kBias = 1023;
// ln 2 in two parts; the first has so few bits that multiplying it by an exponent is exact.
constexpr double kLn2High = 0x1.62e42feep-1;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
constexpr std::array kHalfPi = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54,
                                -0x1.f1976b7ed8fbcp-110};
/// The bits of 2 / pi, from 64 places before the point.
constexpr std::array<uint64_t, 20> kTwoOverPi = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
    0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
    0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
    0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};

Scalar fused(Scalar a, Scalar b, Scalar c) { return a.apply<math::FmaOp>(b, c); }
Scalar magnitude(Scalar x) { return x.apply<math::AbsFOp>(); }
Scalar signedAs(Scalar value, Scalar sign) { return value.apply<math::CopySignOp>(sign); }
Scalar root(Scalar x) { return x.apply<math::SqrtOp>(); }
Scalar nearest(Scalar x) { return x.apply<math::RoundEvenOp>(); }
Scalar rawBits(Scalar x) { return x.bitcast(x.builder().getI64Type()); }
Scalar shiftRight(Scalar x, Scalar count) { return x.apply<arith::ShRUIOp>(count); }
double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
double alternate(int n) { return n % 2 == 0 ? 1 : -1; }

Scalar series(Scalar x, int terms, function_ref<double(int)> coefficient) {
  SmallVector<double> coefficients;
  for (int i = 0; i < terms; ++i) coefficients.push_back(coefficient(i));
  return graph::polynomial(x, coefficients);
}

/// Repeats `step` for as long as `condition` holds, in each thread on its own.
SmallVector<Scalar> iterate(ArrayRef<Scalar> first,
                            function_ref<Scalar(ArrayRef<Scalar>)> condition,
                            function_ref<SmallVector<Value>(ArrayRef<Scalar>)> step) {
  ImplicitLocOpBuilder& builder = first.front().builder();
  const auto wrap = [&](ValueRange values) {
    return llvm::map_to_vector(values, [&](Value value) { return Scalar(builder, value); });
  };
  const SmallVector<Value> initial(first);
  auto loop =
      scf::WhileOp::create(builder, ValueRange(initial).getTypes(), initial, nullptr, nullptr);
  const OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBeforeBody());
  scf::ConditionOp::create(builder, condition(wrap(loop.getBeforeArguments())),
                           loop.getBeforeArguments());
  builder.setInsertionPointToStart(loop.getAfterBody());
  scf::YieldOp::create(builder, step(wrap(loop.getAfterArguments())));
  return wrap(loop.getResults());
}

/// For a whole `n` that is a normal exponent.
Scalar powerOfTwo(Scalar n) {
  return (rawBits(n + (0x1p52 + kBias)) << kFractionBits).bitcast(n.element());
}

/// exp(x + extra) as 2^n (1 + p), for a tiny `extra`. Gives n and p.
Pair exponentialParts(Scalar x, Scalar extra) {
  x = minimum(maximum(x, -746), 710);
  const Scalar n = nearest(x * std::numbers::log2e);
  const Scalar r = fused(n, x.like(-kLn2Low), extra) + fused(n, x.like(-kLn2High), x);
  return {n, fused(r * r, series(r, 12, [](int i) { return 1 / factorial(i + 2); }), r)};
}

Scalar scale(Scalar n, Scalar p) {
  const Scalar half = nearest(n * 0.5);
  return (p + 1) * powerOfTwo(half) * powerOfTwo(n - half);
}

Scalar exponential(Scalar x, Scalar extra) {
  const auto [n, p] = exponentialParts(x, extra);
  return scale(n, p);
}
Scalar exponential(Scalar x) { return exponential(x, x.like(0)); }

Scalar exponentialLessOne(Scalar x) {
  const auto [n, p] = exponentialParts(x, x.like(0));
  const Scalar power = powerOfTwo(n);
  return select(x == 0, x, select(magnitude(x) < 40, fused(power, p, power - 1), scale(n, p) - 1));
}

/// x = 2^n m, and ln m as the sum of a large and a small part.
struct Logarithm {
  explicit Logarithm(Scalar x) : x(x), n(x), high(x), low(x) {
    const Scalar isTiny = x < 0x1p-1000;
    const Scalar bits = rawBits(select(isTiny, x * 0x1p100, x));
    const Scalar exponent =
        (bits - std::bit_cast<int64_t>(std::numbers::sqrt2 / 2)) >> kFractionBits;
    n = exponent.to(x.element()) - select(isTiny, x.like(100), x.like(0));
    // ln(1 + f) = 2 atanh(s), where s = f / (2 + f).
    const Scalar f = (bits - (exponent << kFractionBits)).bitcast(x.element()) - 1;
    const Scalar inverse = 1 / (f + 2);
    const Scalar s = f * inverse;
    const Scalar error = fused(-s, f, f - 2 * s) * inverse;
    const Scalar square = s * s;
    high = 2 * s;
    low = fused(s * square, series(square, 11, [](int i) { return 2.0 / (2 * i + 3); }),
                2 * error * (1 + square));
  }

  Scalar unlessSpecial(Scalar value) const {
    return select((x > 0) & (x < kInfinity), value,
                  select(x == 0, x.like(-kInfinity), select(x < 0, x.like(kNan), x)));
  }

  /// ln x, and what rounding it has lost.
  Pair natural() const {
    const Scalar whole = n * kLn2High;
    const Scalar sum = whole + high;
    const Scalar rest = fused(n, x.like(kLn2Low), (whole - sum) + high + low);
    const Scalar total = sum + rest;
    return {unlessSpecial(total), (sum - total) + rest};
  }

  Scalar x;
  Scalar n;
  Scalar high;
  Scalar low;
};

Scalar logarithm(Scalar x) { return Logarithm(x).natural().first; }

Scalar logarithmOfOnePlus(Scalar x) {
  const Scalar sum = x + 1;
  return select((sum == 1) | (x == kInfinity), x, logarithm(sum) * (x / (sum - 1)));
}

Scalar power(Scalar x, Scalar y) {
  const auto [high, low] = Logarithm(magnitude(x)).natural();
  const Scalar product = y * high;
  const Scalar extra = fused(y, low, fused(y, high, -product));
  Scalar result = exponential(product, select(magnitude(product) < 746, extra, x.like(0)));
  result = select(magnitude(x) == 1, select(y == y, x.like(1), y),
                  result);  // NOLINT(misc-redundant-expression)
  const Scalar isWhole = nearest(y) == y;
  result = select(isWhole & (nearest(y * 0.5) != y * 0.5), signedAs(result, x), result);
  result = select((x < 0) & (x > -kInfinity) & ~isWhole, x.like(kNan), result);
  return select((y == 0) | (x == 1), x.like(1), result);
}

/// Payne and Hanek's reduction: of x * 2 / pi, only the bits near the point are computed.
Pair reduceLargeAngle(Scalar x) {
  ImplicitLocOpBuilder& builder = x.builder();
  const Scalar bits = rawBits(x);
  const Scalar mantissa = (bits & ((int64_t{1} << kFractionBits) - 1)) | int64_t{1}
                                                                             << kFractionBits;
  const Scalar position = (bits >> kFractionBits) - (kBias + kFractionBits - 62);
  SmallVector<Scalar, 4> words(4, bits.like(0));
  for (size_t first = 0; first + words.size() <= kTwoOverPi.size(); ++first) {
    const Scalar isFirst = (position >> 6) == first;
    for (auto [i, word] : llvm::enumerate(words))
      word = select(isFirst, bits.like(kTwoOverPi[first + i]), word);
  }
  const Scalar shift = position & 63;
  const auto times = [&](int i) {
    const Scalar window =
        (words[i] << shift) | shiftRight(shiftRight(words[i + 1], bits.like(1)), 63 - shift);
    auto product = arith::MulUIExtendedOp::create(builder, mantissa, window);
    return Pair{{builder, product.getHigh()}, {builder, product.getLow()}};
  };
  const Pair middle = times(1);
  const Scalar low = middle.second + times(2).first;
  const Scalar carry(builder,
                     arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, low, middle.second));
  const Scalar high = times(0).second + middle.first + carry.to(bits.element());
  // Two bits count quarter turns. Read as signed, the rest is the distance from the nearest.
  const Scalar fraction = fused(shiftRight(low << 2, bits.like(1)).to(x.element()), x.like(0x1p-63),
                                ((high << 2) | shiftRight(low, bits.like(62))).to(x.element()));
  return {(high + (int64_t{1} << 61)) >> 62,
          fraction * (0x1p-64 * kHalfPi[0]) + (x - x)};  // NOLINT(misc-redundant-expression)
}

/// The sine and cosine.
Pair turn(Scalar x) {
  ImplicitLocOpBuilder& builder = x.builder();
  const Scalar size = magnitude(x);
  auto branch = scf::IfOp::create(builder, TypeRange{builder.getI64Type(), x.element()},
                                  (size < 0x1p30).value(), true, true);
  builder.setInsertionPointToStart(branch.thenBlock());
  const Scalar n = nearest(size * (2 / pi));
  Scalar rest = size;
  for (const double part : kHalfPi) rest = fused(n, x.like(-part), rest);
  scf::YieldOp::create(builder, ValueRange{n.to(builder.getI64Type()), rest});
  builder.setInsertionPointToStart(branch.elseBlock());
  const Pair large = reduceLargeAngle(size);
  scf::YieldOp::create(builder, ValueRange{large.first, large.second});
  builder.setInsertionPointAfter(branch);

  const Scalar quarters(builder, branch.getResult(0));
  const Scalar r(builder, branch.getResult(1));
  const Scalar square = r * r;
  const Scalar sine = fused(
      r * square, series(square, 8, [](int i) { return -alternate(i) / factorial(2 * i + 3); }), r);
  const Scalar cosine = series(square, 9, [](int i) { return alternate(i) / factorial(2 * i); });
  const auto sineAfter = [&](Scalar count) {
    const Scalar value = select((count & 1) == 0, sine, cosine);
    return select((count & 2) == 0, value, -value);
  };
  return {sineAfter(quarters) * signedAs(x.like(1), x), sineAfter(quarters + 1)};
}

Scalar angle(Scalar y, Scalar x) {
  const Scalar isSteep = magnitude(y) > magnitude(x);
  const Scalar small = magnitude(select(isSteep, x, y));
  const Scalar large = magnitude(select(isSteep, y, x));
  const Scalar ratio = select(small == large, select(small == 0, small, x.like(1)), small / large);
  const Scalar isWide = ratio > std::numbers::sqrt2 - 1;
  const Scalar t = select(isWide, (ratio - 1) / (ratio + 1), ratio);
  const Scalar square = t * t;
  Scalar result =
      fused(t * square, series(square, 20, [](int i) { return -alternate(i) / (2 * i + 3); }), t);
  result = select(isWide, result + pi / 4, result);
  result = select(isSteep, pi / 2 - result, result);
  return signedAs(select(rawBits(x) < 0, pi - result, result), y);
}

Scalar errorFunction(Scalar x) {
  // The terms of exp(x^2) erf(x) are all positive, so nothing cancels. Beyond 6 the result is 1.
  const Scalar size = minimum(magnitude(x), 6);
  const Scalar square = size * size;
  const Scalar sum = iterate(
      {size, size, x.like(3)}, [](ArrayRef<Scalar> v) { return v[1] > v[0] * 0x1p-56; },
      [&](ArrayRef<Scalar> v) -> SmallVector<Value> {
        const Scalar term = v[1] * (2 * square) / v[2];
        return {v[0] + term, term, v[2] + 2};
      })[0];
  const Scalar result = sum * exponential(-square) * (2 * std::numbers::inv_sqrtpi);
  return signedAs(select(size == 6, x.like(1), minimum(result, 1)), x);
}

/// Long division, in which every step is exact.
Scalar remainder(Scalar x, Scalar y) {
  const Scalar divisor = magnitude(y);
  const Scalar isValid = (magnitude(x) < kInfinity) & (divisor > 0);
  const Scalar dividend = select(isValid, magnitude(x), x.like(kNan));
  const Scalar largest = iterate(
      divisor, [&](ArrayRef<Scalar> v) { return 2 * v[0] <= dividend; },
      [](ArrayRef<Scalar> v) -> SmallVector<Value> { return {2 * v[0]}; })[0];
  const Scalar rest = iterate(
      {dividend, largest}, [&](ArrayRef<Scalar> v) { return v[0] >= divisor; },
      [](ArrayRef<Scalar> v) -> SmallVector<Value> {
        return {select(v[0] >= v[1], v[0] - v[1], v[0]), v[1] * 0.5};
      })[0];
  return signedAs(rest, x);
}

Scalar hyperbolicSine(Scalar x) {
  const Scalar isLarge = magnitude(x) > 80;
  const Scalar t = exponentialLessOne(select(isLarge, magnitude(x) * 0.5, magnitude(x)));
  return signedAs(select(isLarge, t * 0.5 * t, (t + t / (t + 1)) * 0.5), x);
}

Scalar hyperbolicCosine(Scalar x) {
  const Scalar half = exponential(magnitude(x) * 0.5);
  return half * 0.5 * half + 0.5 / (half * half);
}

Scalar hyperbolicTangent(Scalar x) {
  const Scalar t = exponentialLessOne(2 * minimum(magnitude(x), 20));
  return signedAs(t / (t + 2), x);
}

/// ln(1 + `small`), or ln(2 x) where the square of x would overflow.
Scalar area(Scalar x, Scalar small) {
  const Scalar isHuge = x > 0x1p100;
  return logarithmOfOnePlus(select(isHuge, x, small)) + select(isHuge, x.like(ln2), x.like(0));
}

Scalar areaSine(Scalar x) {
  const Scalar size = magnitude(x);
  return signedAs(area(size, size + size * size / (1 + root(1 + size * size))), x);
}

Scalar areaCosine(Scalar x) {
  const Scalar t = x - 1;
  return select(t < 0, x.like(kNan), area(x, t + root(t * (t + 2))));
}

Scalar areaTangent(Scalar x) {
  return signedAs(0.5 * logarithmOfOnePlus(2 * magnitude(x) / (1 - magnitude(x))), x);
}

Scalar binaryExponential(Scalar x) {
  x = minimum(maximum(x, -1080), 1030);
  const Scalar n = nearest(x);
  const auto [carry, p] = exponentialParts((x - n) * ln2, x.like(0));
  return scale(n + carry, p);
}

Scalar binaryLogarithm(Scalar x) {
  const Logarithm parts(x);
  return parts.unlessSpecial(fused(parts.high + parts.low, x.like(std::numbers::log2e), parts.n));
}

Scalar decimalLogarithm(Scalar x) {
  constexpr double kLog10eLow = 0x1.95355baaafad3p-57;
  const auto [high, low] = Logarithm(x).natural();
  const Scalar small = fused(high, x.like(kLog10eLow), low * std::numbers::log10e);
  return select(magnitude(high) < kInfinity, fused(high, x.like(std::numbers::log10e), small),
                high);
}

Scalar tangent(Scalar x) {
  const auto [sine, cosine] = turn(x);
  return sine / cosine;
}

template <Scalar (*Function)(Scalar)>
Scalar ofFirst(Scalar x, Scalar) {
  return Function(x);
}

}  // namespace

DoubleFunction findDoubleFunction(Operation* op) {
  return llvm::TypeSwitch<Operation*, DoubleFunction>(op)
      .Case<math::ExpOp>([](auto) { return ofFirst<exponential>; })
      .Case<math::Exp2Op>([](auto) { return ofFirst<binaryExponential>; })
      .Case<math::ExpM1Op>([](auto) { return ofFirst<exponentialLessOne>; })
      .Case<math::LogOp>([](auto) { return ofFirst<logarithm>; })
      .Case<math::Log2Op>([](auto) { return ofFirst<binaryLogarithm>; })
      .Case<math::Log10Op>([](auto) { return ofFirst<decimalLogarithm>; })
      .Case<math::Log1pOp>([](auto) { return ofFirst<logarithmOfOnePlus>; })
      .Case<math::PowFOp>([](auto) { return power; })
      .Case<math::SinOp>([](auto) { return [](Scalar x, Scalar) { return turn(x).first; }; })
      .Case<math::CosOp>([](auto) { return [](Scalar x, Scalar) { return turn(x).second; }; })
      .Case<math::TanOp>([](auto) { return ofFirst<tangent>; })
      .Case<math::AsinOp>(
          [](auto) { return [](Scalar x, Scalar) { return angle(x, root((1 - x) * (1 + x))); }; })
      .Case<math::AcosOp>(
          [](auto) { return [](Scalar x, Scalar) { return angle(root((1 - x) * (1 + x)), x); }; })
      .Case<math::AtanOp>([](auto) { return [](Scalar x, Scalar) { return angle(x, x.like(1)); }; })
      .Case<math::Atan2Op>([](auto) { return angle; })
      .Case<math::SinhOp>([](auto) { return ofFirst<hyperbolicSine>; })
      .Case<math::CoshOp>([](auto) { return ofFirst<hyperbolicCosine>; })
      .Case<math::TanhOp>([](auto) { return ofFirst<hyperbolicTangent>; })
      .Case<math::AsinhOp>([](auto) { return ofFirst<areaSine>; })
      .Case<math::AcoshOp>([](auto) { return ofFirst<areaCosine>; })
      .Case<math::AtanhOp>([](auto) { return ofFirst<areaTangent>; })
      .Case<math::ErfOp>([](auto) { return ofFirst<errorFunction>; })
      .Case<arith::RemFOp>([](auto) { return remainder; })
      .Default(DoubleFunction());
}

}  // namespace heddle::gpu
