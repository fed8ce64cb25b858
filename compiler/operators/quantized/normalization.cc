#include "compiler/operators/quantized/normalization.h"

#include "compiler/operators/base/summation.h"
#include "compiler/operators/nn/normalization.h"
#include "compiler/operators/quantized/fixed_point.h"
#include "compiler/operators/quantized/lookup.h"

namespace heddle::ops {

using namespace mlir;

namespace {

Value reduceRows(Builder& b, Value x, Combiner combiner) {
  return b.reduce(x, combiner, {rankOf(x) - 1});
}

/// A reference kernel, from `i32` elements less their zero point to the stored output.
using ReferenceKernel = function_ref<Value(Value steps, const Affine& from, const Affine& to)>;

/// Applies `function` to the real values, or `kernel` to the quantized ones. The second is for
/// exact mode and for int16, where the kernel is many steps from the true function.
Result<Value> normalize(Context& c, const Unary& op, function_ref<Value(Value)> function,
                        ReferenceKernel kernel) {
  Builder& b = c.b;
  HEDDLE_TRY(op.input.expectRank(1, kMaxRank));
  const Tensor& input = op.input;
  if (kFloats.contains(input.type()))
    return b.convert(function(widened(b, input)), elementOf(input));

  HEDDLE_TRY(expectOutput(op.output, {input.type(), kInt16}));
  HEDDLE_ASSIGN(const Affine from, Affine::of(input));
  HEDDLE_ASSIGN(const Affine to, Affine::of(op.output));
  if (c.exact() || from.type == kInt16) {
    return kernel(b.map(input, [&](Scalar x) { return from.centered(x); }), from, to);
  }
  HEDDLE_ASSIGN(const Value real, dequantize(c, input));
  return b.map(function(real), [&](Scalar x) { return to.quantize(x); });
}

/// What the 8-bit kernels of softmax and its logarithm share.
struct Exponentials {
  static constexpr int kArgumentBits = 5;
  static constexpr int kSumBits = 12;

  Exponentials(Builder& b, Value steps, double scale)
      : factor(Multiplier::of(std::ldexp(scale, 31 - kArgumentBits))),
        least(-std::floor(std::ldexp(31, 31 - kArgumentBits - std::max(factor.exponent, 0)))),
        differences(belowPeak(b, steps, rankOf(steps) - 1)) {
    values = b.map(differences, [&](Scalar x) {
      return select(x >= least, kFixed32.exp(multiply(x, factor), kArgumentBits), x.like(0));
    });
    sums = reduceRows(b, b.map(values, [](Scalar x) { return roundingShift(x, kSumBits); }),
                      Combiner::Add);
  }

  Multiplier factor;
  int32_t least;  ///< Differences below this count as minus infinity.
  Value differences;
  Value values;
  Value sums;
};

Value softmax8(Builder& b, Value steps, double scale, ElementType output) {
  const Exponentials exps(b, steps, scale);
  const auto inverse = [](Scalar sum) { return reciprocal(sum, Exponentials::kSumBits); };
  const Values operands = {exps.values,
                           b.map(exps.sums, [&](Scalar x) { return inverse(x).significand; }),
                           b.map(exps.sums, [&](Scalar x) { return inverse(x).exponent; })};
  const Affine unit{output, 1, static_cast<int32_t>(rangeOf(output).low)};
  return b.map(operands, [&](ArrayRef<Scalar> x) {
    const Scalar places = 31 - bitsOf(output) - x[2];
    const Scalar share = roundingShift(kFixed32.mul(x[0], x[1]), minimum(places, 31));
    return unit.store(select(places > 31, share.like(0), share));
  });
}

Value softmax16(Builder& b, Value steps, float scale) {
  const Type i16 = b.getI16Type();
  const Type i32 = b.getI32Type();
  const auto factor = Multiplier::of(scale / (10.0 / 65535));
  const Value arguments = b.map(belowPeak(b, steps, rankOf(steps) - 1), [&](Scalar x) {
    return saturate(multiply(x, factor) + INT16_MAX, 16).to(i16);
  });
  const Value exps =
      b.convert(tabulateUnit(b, arguments, -10, 0, [](double x) { return std::exp(x); }), i32);
  // From the largest i32 on, every share is at most half a step.
  const Value sums =
      b.map(reduceRows(b, b.convert(exps, sumType(b, shapeOf(exps).back(), 15)), Combiner::Add),
            [&](Scalar sum) { return minimum(sum, INT32_MAX).to(i32); });
  const Value zeros = b.map(sums, leadingZeros);
  const Value fractions = b.map(sums, zeros, [&](Scalar sum, Scalar places) {
    return saturate(((((sum << (places - 1)) >> 13) + 1) >> 1) - (3 << 15), 16).to(i16);
  });
  const Value inverses = tabulateUnit(b, fractions, 0, 1, [](double x) { return 1 / (1 + x); });
  return b.map({exps, inverses, zeros}, [&](ArrayRef<Scalar> x) {
    return clamp((((x[0] * x[1].to(i32)) >> (30 - x[2])) + 1) >> 1, 0, INT16_MAX).to(i16);
  });
}

Value logSoftmax8(Builder& b, Value steps, const Affine& from, const Affine& to) {
  const Exponentials exps(b, steps, from.scale);
  const auto back =
      Multiplier::of(std::ldexp(1, 31 - exps.factor.exponent) / exps.factor.significand);
  return b.map(exps.differences, b.map(exps.sums, logarithm), [&](Scalar x, Scalar log) {
    const Scalar least = maximum(multiply(log + INT32_MIN, back), exps.least - 1);
    return to.store(
        select(x > least, roundingShift(multiply(x, exps.factor) - log, 22), x.like(INT16_MIN)));
  });
}

Value sumOfSquares(Builder& b, Value x) {
  return reduceRows(b, b.map(x, [](Scalar y) { return y * y; }), Combiner::Add);
}

}  // namespace

Result<Value> softmaxOf(Context& c, const Unary& op, float beta) {
  Builder& b = c.b;
  const auto function = [&](Value x) { return softmax(b, x, rankOf(x) - 1, beta); };
  return normalize(c, op, function, [&](Value steps, const Affine& from, const Affine& to) {
    return from.type == kInt16 ? softmax16(b, steps, from.scale * beta)
                               : softmax8(b, steps, double{from.scale} * beta, to.type);
  });
}

Result<Value> logSoftmaxOf(Context& c, const Unary& op) {
  Builder& b = c.b;
  const auto function = [&](Value x) { return logSoftmax(b, x, rankOf(x) - 1); };
  return normalize(c, op, function, [&](Value steps, const Affine& from, const Affine& to) {
    return logSoftmax8(b, steps, from, to);
  });
}

Result<Value> l2NormalizationOf(Context& c, const Unary& op) {
  Builder& b = c.b;
  const auto function = [&](Value x) {
    const Value norms = b.map(sumOfSquares(b, x),
                              [](Scalar sum) { return maximum(sum.apply<math::SqrtOp>(), 1e-6F); });
    return b.map(x, norms, std::divides<Scalar>());
  };
  const auto kernel = [&](Value steps, const Affine&, const Affine& to) {
    const Value sums = sumOfSquares(b, steps);
    const Values operands = {steps,
                             b.map(sums, [](Scalar x) { return reciprocalSqrt(x).significand; }),
                             b.map(sums, [](Scalar x) { return reciprocalSqrt(x).exponent; })};
    return b.map(operands, [&](ArrayRef<Scalar> x) {
      // The output's scale is 2^-7, which the two kernels apply at different points.
      return to.store(to.type == kInt8 ? multiply(x[0], {x[1], x[2] + 7})
                                       : multiply(x[0] << 7, {x[1], x[2]}));
    });
  };
  return normalize(c, op, function, kernel);
}

}  // namespace heddle::ops
