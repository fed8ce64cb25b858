// Element-wise functions of one input.
#include <numbers>

#include "compiler/tflite/activation.h"
#include "compiler/tflite/fixed_point.h"
#include "compiler/tflite/log_domain.h"
#include "compiler/tflite/lookup.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

using namespace mlir;

namespace {

using UnaryFunction = function_ref<Scalar(Scalar)>;
/// A reference kernel, from one quantized tensor to another.
using UnaryKernel = function_ref<Value(Value input, const Affine& from, const Affine& to)>;

/// Applies `function` to the stored values, with narrow floats widened.
Status plain(Node& node, UnaryFunction function) {
  return node.setOutput(
      node.b.map(node.input(0), [&](Scalar x) { return function(widenFloat(x)).to(x.element()); }));
}

/// Applies `function` to the real values, or `kernel` to the quantized ones. The second is for
/// exact mode and for int16, whose kernels are many steps from the true function.
Status real(Node& node, UnaryFunction function, UnaryKernel kernel) {
  if (!kQuantized.contains(node.input(0).type())) return plain(node, function);
  HEDDLE_TRY(node.expectOutputType(node.input(0).type()));
  HEDDLE_ASSIGN(const Affine from, Affine::of(node.input(0)));
  HEDDLE_ASSIGN(const Affine to, Affine::of(node.output()));
  if (node.exact() || from.type == kInt16) return node.setOutput(kernel(node.input(0), from, to));
  return node.setOutput(node.b.map(
      node.input(0), [&](Scalar x) { return to.quantize(function(from.dequantize(x))); }));
}

/// For a kernel that works on each element less its zero point.
Status centered(Node& node, UnaryFunction function,
                function_ref<Scalar(Scalar, const Affine&, const Affine&)> kernel,
                Limits limits = {}) {
  return real(node, function, [&](Value input, const Affine& from, const Affine& to) {
    return node.b.map(input, [&](Scalar x) {
      return to.store(kernel(from.centered(x), from, to), limits.in(to));
    });
  });
}

/// For a kernel that fills a table from `entry`.
Status tabulated(Node& node, UnaryFunction function, function_ref<float(float)> entry) {
  return real(node, function, [&](Value input, const Affine& from, const Affine& to) {
    return tabulate(node.b, input, from, to, entry);
  });
}

template <typename Op>
Scalar applied(Scalar x) {
  return x.apply<Op>();
}

template <typename Op>
Status floatOnly(Node& node) {
  return plain(node, applied<Op>);
}

Scalar rescaled(Scalar x, const Affine& from, const Affine& to) {
  return multiply(x, Multiplier::of(from.scale / to.scale));
}

// Activations.

Status clamped(Node& node, Limits limits) {
  return centered(node, [&](Scalar x) { return limits.apply(x); }, rescaled, limits);
}

Status relu(Node& node) { return clamped(node, {0}); }
Status relu6(Node& node) { return clamped(node, {0, 6}); }
Status relu0To1(Node& node) { return clamped(node, {0, 1}); }
Status reluN1To1(Node& node) { return clamped(node, {-1, 1}); }

Status leakyRelu(Node& node) {
  const float slope = node.options<schema::LeakyReluOptions>().alpha();
  return centered(
      node, [&](Scalar x) { return select(x > 0, x, x * slope); },
      [&](Scalar x, const Affine& from, const Affine& to) {
        const Scalar leak = multiply(x, Multiplier::of(from.scale * std::abs(slope) / to.scale));
        return select(x >= 0, rescaled(x, from, to), slope < 0 ? -leak : leak);
      });
}

Scalar hardSwishKernel(Scalar x, const Affine& from, const Affine& to) {
  const auto shortened = [](Multiplier factor) {
    return static_cast<int32_t>(std::min<int64_t>((factor.significand + 32768LL) >> 16, INT16_MAX));
  };
  const float fineScale = from.scale / 128;
  const auto toOutput = Multiplier::of(fineScale / to.scale);
  const auto toRamp = Multiplier::of(fineScale / (3.0F / 32768));
  const Scalar fine = x << 7;
  // x / 3, saturated to [-1, 1], and then moved to [0, 1].
  Scalar ramp = kFixed16.shiftLeft(fine, std::max(toRamp.exponent - 1, 0));
  ramp = kFixed16.mul(ramp, shortened(toRamp));
  ramp = toRamp.exponent > 0 ? kFixed16.shiftLeft(ramp, 1) : roundingShift(ramp, -toRamp.exponent);
  const Scalar product = ((ramp + 32768) >> 1) * kFixed16.mul(fine, shortened(toOutput)) / 32768;
  return toOutput.exponent > 0 ? kFixed16.shiftLeft(product, toOutput.exponent)
                               : roundingShift(product, -toOutput.exponent);
}

Status hardSwish(Node& node) {
  return centered(
      node, [](Scalar x) { return x * Limits{0, 1}.apply(x * (1.0F / 6) + 0.5F); },
      hardSwishKernel);
}

Status elu(Node& node) {
  const auto function = [](Scalar x) {
    // Near zero the subtraction would cancel most digits, and the series needs few terms.
    const Scalar series = x * (1 + x * (0.5F + x * (1.0F / 6 + x * (1.0F / 24))));
    return select(x < -0.03125F, x.apply<math::ExpOp>() - 1, select(x < 0, series, x));
  };
  return tabulated(node, function, [](float x) { return x < 0 ? std::expm1(x) : x; });
}

Status gelu(Node& node) {
  constexpr float kSqrtHalf = std::numbers::sqrt2 / 2;
  constexpr float kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr float kCubic = 0.044715F;
  if (node.options<schema::GeluOptions>().approximate()) {
    return tabulated(
        node,
        [&](Scalar x) {
          return 0.5F * x * (1 + (x * (kSlope + kSlope * kCubic * (x * x))).apply<math::TanhOp>());
        },
        [&](float x) { return 0.5F * x * (1 + std::tanh(kSlope * (x + kCubic * x * x * x))); });
  }
  return tabulated(
      node, [&](Scalar x) { return 0.5F * x * (1 + (x * kSqrtHalf).apply<math::ErfOp>()); },
      [&](float x) { return 0.5F * x * std::erfc(x * -kSqrtHalf); });
}

Status sigmoid(Node& node, UnaryFunction function, float (*entry)(float),
               Value (*kernel16)(Builder&, Value, float)) {
  return real(node, function, [&](Value input, const Affine& from, const Affine& to) {
    if (from.type == kInt16) return kernel16(node.b, input, from.scale);
    return tabulate(node.b, input, from, to, entry);
  });
}

Status logisticOf(Node& node) {
  return sigmoid(node, logistic, [](float x) { return 1 / (1 + std::exp(-x)); }, logistic16);
}

Status tanhOf(Node& node) {
  return sigmoid(node, applied<math::TanhOp>, [](float x) { return std::tanh(x); }, tanh16);
}

// Other functions.

Scalar magnitude(Scalar x) { return x.isFloat() ? x.apply<math::AbsFOp>() : maximum(x, -x); }

Status absOf(Node& node) {
  if (!isQuantized(node.output())) return plain(node, magnitude);
  return centered(node, magnitude, [](Scalar x, const Affine& from, const Affine& to) {
    return rescaled(magnitude(x), from, to);
  });
}

Status expOf(Node& node) {
  return tabulated(node, applied<math::ExpOp>, [](float x) { return std::exp(x); });
}

Status logOf(Node& node) {
  if (kFloats.contains(node.input(0).type())) {
    if (const Value log = logOfExponentials(node.b, node.input(0)))
      return node.setOutput(node.b.convert(log, elementOf(node.input(0))));
  }
  // A quantized logarithm of 0 or less is the lowest value, which is also what NaN quantizes to.
  return real(node, applied<math::LogOp>, [&](Value input, const Affine& from, const Affine& to) {
    const float lowest = static_cast<float>(rangeOf(to.type).low - to.zeroPoint) * to.scale;
    return tabulate(node.b, input, from, to, [&](float x) { return x > 0 ? std::log(x) : lowest; });
  });
}

Status checkNonnegative(Node& node) {
  if (node.input(0).type() != kInt8 && node.input(0).type() != kInt16) return {};
  HEDDLE_ASSIGN(const Affine from, Affine::of(node.input(0)));
  return node.check(node.b.map(node.input(0), [&](Scalar x) { return x >= from.zeroPoint; }),
                    "it takes the root of a negative number");
}

Status sqrtOf(Node& node) {
  HEDDLE_TRY(checkNonnegative(node));
  return centered(node, applied<math::SqrtOp>, [&](Scalar x, const Affine& from, const Affine& to) {
    const Scalar root = (x.to(node.b.getF32Type()) * from.scale).apply<math::SqrtOp>();
    return (root / to.scale).to(x.element());
  });
}

Status rsqrtOf(Node& node) {
  HEDDLE_TRY(checkNonnegative(node));
  const auto function = [](Scalar x) { return 1 / x.apply<math::SqrtOp>(); };
  return real(node, function, [&](Value input, const Affine& from, const Affine& to) {
    if (from.type == kInt16) {
      return tabulate(node.b, input, from, to,
                      [&](float x) { return x > 0 ? 1 / std::sqrt(x) : INT16_MAX * to.scale; });
    }
    constexpr int kFraction = 20;
    Multiplier factor = Multiplier::of(1.0 / (std::sqrt(from.scale) * to.scale));
    factor.exponent -= kFraction;
    return node.b.map(input, [&](Scalar stored) {
      const Scalar x = from.centered(stored);
      const auto [significand, exponent] = reciprocalSqrt(x);
      const Scalar root = multiply(x.like(1), {significand, exponent + kFraction});
      return to.store(select(x == 0, x.like(INT16_MAX), multiply(root, factor)));
    });
  });
}

Status negate(Node& node) { return plain(node, std::negate<>()); }

Status square(Node& node) {
  return plain(node, [](Scalar x) { return x * x; });
}

Status sign(Node& node) {
  return plain(node, [](Scalar x) {
    return select(x > 0, x.like(1), select(x < 0, x.like(-1), select(x == 0, x.like(0), x)));
  });
}

constexpr TypeSet kUnaryReals = {kFloats, kQuantized};
constexpr TypeSet kSignedReals = {kFloats, kInt8, kInt16};

constexpr OperatorRow kUnaryRows[] = {
    {"ABS", absOf, 1, {kSignedReals, kInt32}},
    {"CEIL", floatOnly<math::CeilOp>, 1, kFloats},
    {"COS", floatOnly<math::CosOp>, 1, kFloats},
    {"ELU", elu, 1, {kFloats, kInt8}},
    {"EXP", expOf, 1, kSignedReals},
    {"FLOOR", floatOnly<math::FloorOp>, 1, kFloats},
    {"GELU", gelu, 1, kUnaryReals},
    {"HARD_SWISH", hardSwish, 1, {kFloats, kInt8, kUInt8}},
    {"LEAKY_RELU", leakyRelu, 1, kUnaryReals},
    {"LOG", logOf, 1, kSignedReals},
    {"LOGISTIC", logisticOf, 1, kUnaryReals},
    {"NEG", negate, 1, {kFloats, kIndices}},
    {"RELU", relu, 1, kUnaryReals},
    {"RELU6", relu6, 1, kUnaryReals},
    {"RELU_0_TO_1", relu0To1, 1, kUnaryReals},
    {"RELU_N1_TO_1", reluN1To1, 1, kUnaryReals},
    {"ROUND", floatOnly<math::RoundEvenOp>, 1, kFloats},
    {"RSQRT", rsqrtOf, 1, kSignedReals},
    {"SIGN", sign, 1, {kFloats, kIndices}},
    {"SIN", floatOnly<math::SinOp>, 1, kFloats},
    {"SQRT", sqrtOf, 1, kSignedReals},
    {"SQUARE", square, 1, {kFloats, kIndices}},
    {"TANH", tanhOf, 1, kUnaryReals},
};

}  // namespace

OperatorRows unaryOperators() { return kUnaryRows; }

}  // namespace heddle::import
