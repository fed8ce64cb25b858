// The coefficients are minimax fits of relative error, from Lawson's iteration on Chebyshev nodes.

#include "compiler/nests/scalar_math.h"

#include <limits>
#include <numbers>

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace heddle::graph {

using namespace mlir;

namespace {

constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;
// ln 2 in two parts; the first has so few bits that multiplying it by an exponent is exact.
constexpr double kLn2High = 355.0 / 512;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

Scalar multiplyAdd(Scalar a, Scalar b, Scalar c) { return a.apply<LLVM::FMulAddOp>(b, c); }

/// Keeps NaN.
Scalar clamp(Scalar x, double low, double high) { return minimum(maximum(x, low), high); }

/// x * P(x^2) / Q(x^2), for an odd function that saturates at +-1. At `limit` the ratio is past 1.
Scalar saturatingRatio(Scalar x, double limit, ArrayRef<double> numerator,
                       ArrayRef<double> denominator, Divide divide) {
  x = clamp(x, -limit, limit);
  const Scalar square = x * x;
  return clamp(divide(x * polynomial(square, numerator), polynomial(square, denominator)), -1, 1);
}

/// Adding this rounds to a whole number n, and leaves the exponent of 2^n in the low bits. That of
/// -127 gives zero, and that of 128 infinity.
constexpr int kShifter = (1 << kMantissaBits) + kExponentBias;

Scalar powerOfTwo(Scalar shifted) {
  return (shifted.bitcast(shifted.builder().getI32Type()) << kMantissaBits)
      .bitcast(shifted.element());
}

}  // namespace

Scalar repeat(Operation* op, ArrayRef<Scalar> operands, Type element) {
  ImplicitLocOpBuilder& builder = operands.front().builder();
  OperationState state(builder.getLoc(), op->getName());
  for (const Scalar operand : operands) state.addOperands(operand.value());
  if (!element) element = getElementTypeOrSelf(op->getResult(0));
  auto lanes = dyn_cast<VectorType>(operands.front().value().getType());
  state.addTypes(lanes ? lanes.clone(element) : element);
  state.addAttributes(op->getAttrDictionary().getValue());
  return {builder, static_cast<OpBuilder&>(builder).create(state)->getResult(0)};
}

bool isIntegerDivision(Operation* op) {
  return isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp, arith::FloorDivSIOp,
             arith::CeilDivSIOp, arith::CeilDivUIOp>(op);
}

Scalar divideSafely(Operation* op, Scalar a, Scalar b) {
  const Scalar one = b.like(1);
  if (isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(op))
    return repeat(op, {a, select(b == 0, one, b)});
  const Scalar lowest = a.constant(identityOf(Combiner::Max, a.element()));
  return repeat(op, {a, select((b == 0) | ((b == -1) & (a == lowest)), one, b)});
}

// LLVM's own saturating conversion works one lane at a time.
Scalar convertSaturating(Operation* op, Scalar x) {
  const bool isUnsigned = isa<arith::FPToUIOp>(op);
  const unsigned bits = getElementTypeOrSelf(op->getResult(0)).getIntOrFloatBitWidth();
  if (!x.element().isF64()) x = x.to(x.builder().getF32Type());
  const double limit = std::ldexp(1.0, isUnsigned ? bits : bits - 1);
  const Scalar tooLarge = x >= limit;
  const Scalar inRange =
      select(tooLarge | (x != x), x.like(0),
             maximum(x, isUnsigned ? 0 : -limit));  // NOLINT(misc-redundant-expression)
  const Scalar converted = repeat(op, inRange);
  return select(tooLarge, converted.like(isUnsigned ? -1 : llvm::maxIntN(bits)), converted);
}

std::optional<Scalar> smallPower(Scalar base, Scalar exponent) {
  constexpr int kMaxExponent = 4;
  APFloat known(0.0);
  if (!matchPattern(exponent.value(), m_ConstantFloat(&known))) return std::nullopt;
  Scalar power = base;
  for (int i = 1; i <= kMaxExponent; ++i, power = power * base) {
    if (known.isExactlyValue(i)) return power;
  }
  return std::nullopt;
}

Scalar polynomial(Scalar x, ArrayRef<double> coefficients) {
  Scalar sum = x.like(coefficients.back());
  for (const double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = multiplyAdd(sum, x, x.like(coefficient));
  return sum;
}

Scalar emitExp(Scalar x) {
  // x = n ln 2 + r with r in [0, ln 2). At the bounds n is -127 and 128, whose bit patterns as
  // powers of two are zero and infinity.
  x = clamp(x, -87.5, 89.0);
  const Scalar n = (x * std::numbers::log2e).apply<math::FloorOp>();
  const Scalar r = multiplyAdd(n, x.like(-kLn2Low), multiplyAdd(n, x.like(-kLn2High), x));
  return polynomial(r, {1, 1.00000596, 0.499870837, 0.1675549, 0.039062649, 0.0116693666}) *
         powerOfTwo(n + kShifter);
}

Scalar emitDecay(Scalar x) {
  x = maximum(x, -kExponentBias);
  const Scalar shifted = x + kShifter;
  return polynomial(x - (shifted - kShifter),
                    {1, 0.693146978, 0.240222421, 0.0555073375, 0.00967151297, 0.00132647274}) *
         powerOfTwo(shifted);
}

Scalar emitLog(Scalar x) {
  // x = 2^n (1 + f) with 1 + f in [sqrt(1/2), sqrt(2)).
  constexpr auto kLowest = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const Scalar bits = x.bitcast(x.builder().getI32Type());
  const Scalar exponent = (bits - kLowest) >> kMantissaBits;
  const Scalar f = (bits - (exponent << kMantissaBits)).bitcast(x.element()) - 1;
  const Scalar n = exponent.to(x.element());
  const Scalar curve = polynomial(f, {-0.499999911, 0.333339512, -0.250017554, 0.199620724,
                                      -0.165705085, 0.149179742, -0.143075213, 0.0873484239});
  const Scalar small = multiplyAdd(f * f, curve, n * kLn2Low) + f;
  const Scalar result = multiplyAdd(n, x.like(kLn2High), small);

  using Limits = std::numeric_limits<float>;
  const Scalar special =
      select(x.apply<math::AbsFOp>() < Limits::min(), x.like(-Limits::infinity()),
             select(x < 0, x.like(Limits::quiet_NaN()), x));
  return select((x >= Limits::min()) & (x < Limits::infinity()), result, special);
}

Scalar emitTanh(Scalar x, Divide divide) {
  return saturatingRatio(x, 10.5, {1, 0.133810267, 0.00349558936, 2.06091026e-05, 1.33546889e-08},
                         {1, 0.467143416, 0.0258769877, 0.000328563707, 7.77656965e-07}, divide);
}

Scalar emitErf(Scalar x, Divide divide) {
  return saturatingRatio(
      x, 4.3, {1.12837911, 0.19354555, 0.0531018153, 0.00388336717, 0.000284566835, 1.98678367e-06},
      {1, 0.504857838, 0.115350209, 0.0152072962, 0.0011855776, 3.74202355e-05}, divide);
}

}  // namespace heddle::graph
