// Softmax and the other operators that normalize along the last axis.
#include "compiler/tflite/fixed_point.h"
#include "compiler/tflite/lookup.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/summation.h"

namespace heddle::import {

using namespace mlir;

namespace {

Value reduceRows(Builder& b, Value x, Combiner combiner) {
  return b.reduce(x, combiner, {rankOf(x) - 1});
}

/// Each element less its row's greatest.
Value belowPeak(Builder& b, Value x) {
  return b.map(x, reduceRows(b, x, Combiner::Max), std::minus<Scalar>());
}

/// A reference kernel, from `i32` elements less their zero point to the stored output.
using ReferenceKernel = function_ref<Value(Value steps, const Affine& from, const Affine& to)>;

/// Applies `function` to the real values as a composite, or `kernel` to the quantized ones. The
/// second is for exact mode and for int16, where the kernel is many steps from the true function.
Status normalize(Node& node, StringRef name, function_ref<Value(Value)> function,
                 ReferenceKernel kernel) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectRank(0, 1, tflite::kMaxRank));
  const Tensor& input = node.input(0);
  HEDDLE_ASSIGN(const Value real, dequantize(node, input));
  const auto composite = [&] {
    return b.composite(name, real, [&](ValueRange x) { return function(x.front()); });
  };
  if (kFloats.contains(input.type()))
    return node.setOutput(b.convert(composite(), elementOf(input)));

  HEDDLE_TRY(node.expectOutputType({input.type(), kInt16}));
  HEDDLE_ASSIGN(const Affine from, Affine::of(input));
  HEDDLE_ASSIGN(const Affine to, Affine::of(node.output()));
  if (node.exact() || from.type == kInt16) {
    return node.setOutput(
        kernel(b.map(input, [&](Scalar x) { return from.centered(x); }), from, to));
  }
  return node.setOutput(b.map(composite(), [&](Scalar x) { return to.quantize(x); }));
}

/// What the 8-bit kernels of softmax and its logarithm share.
struct Exponentials {
  static constexpr int kArgumentBits = 5;
  static constexpr int kSumBits = 12;

  Exponentials(Builder& b, Value steps, double scale)
      : factor(Multiplier::of(std::ldexp(scale, 31 - kArgumentBits))),
        least(-std::floor(std::ldexp(31, 31 - kArgumentBits - std::max(factor.exponent, 0)))),
        differences(belowPeak(b, steps)) {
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
  const Value arguments = b.map(belowPeak(b, steps), [&](Scalar x) {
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

Status softmax(Node& node) {
  Builder& b = node.b;
  const float beta = node.options<schema::SoftmaxOptions>().beta();
  const auto function = [&](Value x) {
    const Value exps =
        b.map(belowPeak(b, x), [&](Scalar y) { return (y * beta).apply<math::ExpOp>(); });
    const Value inverses =
        b.map(reduceRows(b, exps, Combiner::Add), [](Scalar sum) { return 1 / sum; });
    return b.map(exps, inverses, std::multiplies<Scalar>());
  };
  return normalize(
      node, "softmax", function, [&](Value steps, const Affine& from, const Affine& to) {
        return from.type == kInt16 ? softmax16(b, steps, from.scale * beta)
                                   : softmax8(b, steps, double{from.scale} * beta, to.type);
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

Status logSoftmax(Node& node) {
  Builder& b = node.b;
  const auto function = [&](Value x) {
    const Value differences = belowPeak(b, x);
    const Value exps = b.map(differences, [](Scalar y) { return y.apply<math::ExpOp>(); });
    const Value logs = b.map(reduceRows(b, exps, Combiner::Add),
                             [](Scalar sum) { return sum.apply<math::LogOp>(); });
    return b.map(differences, logs, std::minus<Scalar>());
  };
  return normalize(node, "log_softmax", function,
                   [&](Value steps, const Affine& from, const Affine& to) {
                     return logSoftmax8(b, steps, from, to);
                   });
}

Value sumOfSquares(Builder& b, Value x) {
  return reduceRows(b, b.map(x, [](Scalar y) { return y * y; }), Combiner::Add);
}

Status l2Normalization(Node& node) {
  Builder& b = node.b;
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
  return normalize(node, "l2_normalization", function, kernel);
}

Status localResponseNormalization(Node& node) {
  Builder& b = node.b;
  const auto& options = node.options<schema::LocalResponseNormalizationOptions>();
  HEDDLE_TRY(node.expectRank(0, 4));
  if (options.radius() < 0) return invalidArgument("its radius is {}", options.radius());
  const Value input = node.input(0);
  const int64_t radius = std::min<int64_t>(options.radius(), shapeOf(input)[3].range().high);
  const Value squares = b.padAxis(b.map(input, [](Scalar x) { return x * x; }), 3, radius, radius);
  const Value sums =
      b.pool(squares, Combiner::Add, {1, 1, 1, 2 * radius + 1}, {1, 1, 1, 1}, {1, 1, 1, 1});
  return node.setOutput(b.map(input, sums, [&](Scalar x, Scalar sum) {
    const Scalar base = sum * options.alpha() + options.bias();
    if (options.beta() == 0.5F) return x / base.apply<math::SqrtOp>();
    return x * base.apply<math::PowFOp>(base.like(-options.beta()));
  }));
}

constexpr TypeSet kEightBit = {kFloats, kInt8, kUInt8};

constexpr OperatorRow kNormalizationRows[] = {
    {"L2_NORMALIZATION", l2Normalization, 1, kEightBit},
    {"LOCAL_RESPONSE_NORMALIZATION", localResponseNormalization, 1, kFloat32, 1, 0,
     "The window includes both ends, as in LiteRT's default kernel but not its reference one."},
    {"LOG_SOFTMAX", logSoftmax, 1, kEightBit},
    {"SOFTMAX", softmax, 1, {kFloats, kQuantized}},
};

}  // namespace

OperatorRows normalizationOperators() { return kNormalizationRows; }

}  // namespace heddle::import
