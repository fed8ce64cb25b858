// Element-wise functions of one input.
#include <numbers>

#include "compiler/operators/elementwise/elementwise.h"
#include "compiler/operators/elementwise/log_domain.h"
#include "compiler/operators/quantized/fixed_point.h"
#include "compiler/operators/quantized/lookup.h"

namespace heddle::ops {

using namespace mlir;

namespace {

using UnaryFunction = function_ref<Scalar(Scalar)>;
/// A reference kernel, from one quantized tensor to another.
using UnaryKernel = function_ref<Value(Value input, const Affine& from, const Affine& to)>;

/// Applies `function` to the real values, or `kernel` to the quantized ones. The second is for
/// exact mode and for int16, whose kernels are many steps from the true function.
Result<Value> real(Context& c, const Unary& op, UnaryFunction function, UnaryKernel kernel) {
  if (!kQuantized.contains(op.input.type())) return mapWidened(c.b, op.input, function);
  HEDDLE_TRY(expectOutput(op.output, op.input.type()));
  HEDDLE_ASSIGN(const Affine from, Affine::of(op.input));
  HEDDLE_ASSIGN(const Affine to, Affine::of(op.output));
  if (c.exact() || from.type == kInt16) return kernel(op.input, from, to);
  return c.b.map(op.input, [&](Scalar x) { return to.quantize(function(from.dequantize(x))); });
}

/// For a kernel that works on each element less its zero point.
Result<Value> centered(Context& c, const Unary& op, UnaryFunction function,
                       function_ref<Scalar(Scalar, const Affine&, const Affine&)> kernel,
                       Limits limits = {}) {
  return real(c, op, function, [&](Value input, const Affine& from, const Affine& to) {
    return c.b.map(input, [&](Scalar x) {
      return to.store(kernel(from.centered(x), from, to), to.boundsOf(limits));
    });
  });
}

/// For a kernel that fills a table from `entry`.
Result<Value> tabulated(Context& c, const Unary& op, UnaryFunction function,
                        function_ref<float(float)> entry) {
  return real(c, op, function, [&](Value input, const Affine& from, const Affine& to) {
    return tabulate(c.b, input, from, to, entry);
  });
}

template <typename Op>
Scalar applied(Scalar x) {
  return x.apply<Op>();
}

Scalar rescaled(Scalar x, const Affine& from, const Affine& to) {
  return multiply(x, Multiplier::of(from.scale / to.scale));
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

Result<Value> sigmoid(Context& c, const Unary& op, UnaryFunction function, float (*entry)(float),
                      Value (*kernel16)(Builder&, Value, float)) {
  return real(c, op, function, [&](Value input, const Affine& from, const Affine& to) {
    if (from.type == kInt16) return kernel16(c.b, input, from.scale);
    return tabulate(c.b, input, from, to, entry);
  });
}

Scalar magnitude(Scalar x) { return x.isFloat() ? x.apply<math::AbsFOp>() : maximum(x, -x); }

Status checkNonnegative(Context& c, const Unary& op) {
  if (op.input.type() != kInt8 && op.input.type() != kInt16) return {};
  HEDDLE_ASSIGN(const Affine from, Affine::of(op.input));
  return c.check(c.b.map(op.input, [&](Scalar x) { return x >= from.zeroPoint; }),
                 "it takes the root of a negative number");
}

}  // namespace

Value mapWidened(Builder& b, Value x, UnaryFunction function) {
  return b.map(x, [&](Scalar y) { return function(widenFloat(y)).to(y.element()); });
}

Result<Value> clampOf(Context& c, const Unary& op, Limits limits) {
  return centered(c, op, [&](Scalar x) { return limits.apply(x); }, rescaled, limits);
}

Result<Value> leakyReluOf(Context& c, const Unary& op, float slope) {
  return centered(
      c, op, [&](Scalar x) { return leakyRelu(x, x.like(slope)); },
      [&](Scalar x, const Affine& from, const Affine& to) {
        const Scalar leak = multiply(x, Multiplier::of(from.scale * std::abs(slope) / to.scale));
        return select(x >= 0, rescaled(x, from, to), slope < 0 ? -leak : leak);
      });
}

Result<Value> geluOf(Context& c, const Unary& op, bool approximate) {
  // A table's entries are computed now, and their rounding is part of an exact result.
  const auto entry = [&](float x) {
    constexpr float kSqrtHalf = std::numbers::sqrt2 / 2;
    constexpr float kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    if (approximate) return 0.5F * x * (1 + std::tanh(kSlope * (x + 0.044715F * x * x * x)));
    return 0.5F * x * std::erfc(x * -kSqrtHalf);
  };
  return tabulated(c, op, [&](Scalar x) { return gelu(x, approximate); }, entry);
}

Result<Value> hardSwishOf(Context& c, const Unary& op) {
  return centered(c, op, hardSwish, hardSwishKernel);
}

Result<Value> eluOf(Context& c, const Unary& op) {
  return tabulated(c, op, elu, [](float x) { return x < 0 ? std::expm1(x) : x; });
}

Result<Value> logisticOf(Context& c, const Unary& op) {
  return sigmoid(c, op, logistic, [](float x) { return 1 / (1 + std::exp(-x)); }, logistic16);
}

Result<Value> tanhOf(Context& c, const Unary& op) {
  return sigmoid(c, op, applied<math::TanhOp>, [](float x) { return std::tanh(x); }, tanh16);
}

Result<Value> absOf(Context& c, const Unary& op) {
  if (!isQuantized(op.output)) return mapWidened(c.b, op.input, magnitude);
  return centered(c, op, magnitude, [](Scalar x, const Affine& from, const Affine& to) {
    return rescaled(magnitude(x), from, to);
  });
}

Result<Value> expOf(Context& c, const Unary& op) {
  return tabulated(c, op, applied<math::ExpOp>, [](float x) { return std::exp(x); });
}

Result<Value> logOf(Context& c, const Unary& op) {
  if (kFloats.contains(op.input.type())) {
    if (const Value log = logOfExponentials(c.b, op.input))
      return c.b.convert(log, elementOf(op.input));
  }
  // A quantized logarithm of 0 or less is the lowest value, which is also what NaN quantizes to.
  return real(c, op, applied<math::LogOp>, [&](Value input, const Affine& from, const Affine& to) {
    const float lowest = static_cast<float>(rangeOf(to.type).low - to.zeroPoint) * to.scale;
    return tabulate(c.b, input, from, to, [&](float x) { return x > 0 ? std::log(x) : lowest; });
  });
}

Result<Value> sqrtOf(Context& c, const Unary& op) {
  HEDDLE_TRY(checkNonnegative(c, op));
  return centered(c, op, applied<math::SqrtOp>,
                  [&](Scalar x, const Affine& from, const Affine& to) {
                    const Scalar root = (x.to(c.b.getF32Type()) * from.scale).apply<math::SqrtOp>();
                    return (root / to.scale).to(x.element());
                  });
}

Result<Value> rsqrtOf(Context& c, const Unary& op) {
  HEDDLE_TRY(checkNonnegative(c, op));
  const auto function = [](Scalar x) { return 1 / x.apply<math::SqrtOp>(); };
  return real(c, op, function, [&](Value input, const Affine& from, const Affine& to) {
    if (from.type == kInt16) {
      return tabulate(c.b, input, from, to,
                      [&](float x) { return x > 0 ? 1 / std::sqrt(x) : INT16_MAX * to.scale; });
    }
    constexpr int kFraction = 20;
    Multiplier factor = Multiplier::of(1.0 / (std::sqrt(from.scale) * to.scale));
    factor.exponent -= kFraction;
    return c.b.map(input, [&](Scalar stored) {
      const Scalar x = from.centered(stored);
      const auto [significand, exponent] = reciprocalSqrt(x);
      const Scalar root = multiply(x.like(1), {significand, exponent + kFraction});
      return to.store(select(x == 0, x.like(INT16_MAX), multiply(root, factor)));
    });
  });
}

}  // namespace heddle::ops
