// Element-wise arithmetic on two or more inputs.
#include "compiler/constants/constants.h"
#include "compiler/tflite/activation.h"
#include "compiler/tflite/fixed_point.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

using namespace mlir;

namespace {

using Function = function_ref<Scalar(Scalar, Scalar)>;

struct Scales {
  Affine left;
  Affine right;
  Affine output;
};

/// A reference kernel, from its inputs less their zero points to its output less its own.
using Kernel = function_ref<Scalar(Scalar, Scalar, const Scales&)>;

/// Applies `function` to the stored values, with narrow floats widened.
Status plain(Node& node, Function function, Limits limits = {}) {
  HEDDLE_TRY(node.expectType(1, node.input(0).type()));
  HEDDLE_TRY(node.broadcastInputs());
  return node.setOutput(node.b.map(node.input(0), node.input(1), [&](Scalar x, Scalar y) {
    return limits.apply(function(widenFloat(x), widenFloat(y))).to(x.element());
  }));
}

/// Applies `function` to the real values, or in exact mode `kernel` to the quantized ones.
Status real(Node& node, Function function, Kernel kernel, Limits limits = {}) {
  if (!kQuantized.contains(node.input(0).type()) || !isQuantized(node.output())) {
    return plain(node, function, limits);
  }
  HEDDLE_TRY(node.broadcastInputs());
  Scales scales;
  HEDDLE_ASSIGN(scales.left, Affine::of(node.input(0)));
  HEDDLE_ASSIGN(scales.right, Affine::of(node.input(1)));
  HEDDLE_ASSIGN(scales.output, Affine::of(node.output()));
  const auto& [left, right, output] = scales;
  const Interval bounds = limits.in(output);
  return node.setOutput(node.b.map(node.input(0), node.input(1), [&](Scalar x, Scalar y) {
    if (node.exact())
      return output.store(kernel(left.centered(x), right.centered(y), scales), bounds);
    return output.quantize(function(left.dequantize(x), right.dequantize(y)), bounds);
  }));
}

/// Both inputs in steps of `unit`, with `headroom` more bits.
struct Aligned {
  Aligned(Scalar x, Scalar y, const Scales& scales, int headroom)
      : unit(2.0 * std::max(scales.left.scale, scales.right.scale)),
        left(multiply(x << headroom, Multiplier::of(scales.left.scale / unit))),
        right(multiply(y << headroom, Multiplier::of(scales.right.scale / unit))) {}

  double unit;
  Scalar left;
  Scalar right;
};

template <typename Options>
Status addOrSubtract(Node& node, Function function) {
  const Options* options = node.op().findOptions<Options>();
  const auto kernel = [&](Scalar x, Scalar y, const Scales& scales) {
    const bool isWide = scales.output.type == kInt16;
    const auto left = exactLog2(scales.left.scale);
    const auto right = exactLog2(scales.right.scale);
    const auto output = exactLog2(scales.output.scale);
    if (isWide && options && options->pot_scale_int16() && left && right && output &&
        std::max(*left, *right) == *output) {
      return function(roundingShift(x, *output - *left), roundingShift(y, *output - *right));
    }
    const int headroom = isWide ? 15 : 20;
    const Aligned both(x, y, scales, headroom);
    return multiply(function(both.left, both.right),
                    Multiplier::of(both.unit / std::ldexp(scales.output.scale, headroom)));
  };
  return real(node, function, kernel,
              Limits::of(node.options<Options>().fused_activation_function()));
}

Status add(Node& node) { return addOrSubtract<schema::AddOptions>(node, std::plus<Scalar>()); }
Status sub(Node& node) { return addOrSubtract<schema::SubOptions>(node, std::minus<Scalar>()); }

Status complexMul(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectType(1, node.input(0).type()));
  HEDDLE_TRY(node.broadcastInputs());
  Values parts;
  for (const Value input : {node.input(0).value, node.input(1).value}) {
    for (const int part : {0, 1}) parts.push_back(b.sliceAxis(input, rankOf(input) - 1, part, 1));
  }
  const Value re = b.map(parts, [](ArrayRef<Scalar> x) { return x[0] * x[2] - x[1] * x[3]; });
  const Value im = b.map(parts, [](ArrayRef<Scalar> x) { return x[0] * x[3] + x[1] * x[2]; });
  return node.setOutput(b.concat({re, im}, rankOf(re) - 1));
}

Status mul(Node& node) {
  if (kComplex.contains(node.input(0).type())) return complexMul(node);
  const auto kernel = [](Scalar x, Scalar y, const Scales& scales) {
    const auto& [left, right, output] = scales;
    if (left.type == kInt16 && output.type != kInt16) return roundingShift(kFixed16.mul(x, y), 8);
    return multiply(x * y, Multiplier::of(left.scale * right.scale / output.scale));
  };
  return real(node, std::multiplies<Scalar>(), kernel,
              Limits::of(node.options<schema::MulOptions>().fused_activation_function()));
}

Status checkDivisor(Node& node, int64_t zero = 0) {
  HEDDLE_TRY(node.expectType(1, node.input(0).type()));
  return node.check(node.b.map(node.input(1), [&](Scalar y) { return y != zero; }),
                    "it divides by zero");
}

Status div(Node& node) {
  if (!kFloats.contains(node.input(0).type())) {
    const auto& zeroPoints = node.input(1).quantization().zeroPoints;
    HEDDLE_TRY(checkDivisor(node, zeroPoints.empty() ? 0 : zeroPoints.front()));
  }
  const auto kernel = [](Scalar x, Scalar y, const Scales& scales) {
    const auto factor =
        Multiplier::of(scales.left.scale / (scales.right.scale * scales.output.scale));
    x = select(y < 0, -x, x);
    const ScalarMultiplier inverse = reciprocal(maximum(y, -y), 31);
    const Scalar headroom = leadingZeros(maximum(x, ~x)) - 1;
    return multiply(kFixed32.mul(x << headroom, inverse.significand),
                    {x.like(factor.significand), inverse.exponent + factor.exponent - headroom});
  };
  return real(node, std::divides<Scalar>(), kernel,
              Limits::of(node.options<schema::DivOptions>().fused_activation_function()));
}

Status squaredDifference(Node& node) {
  const auto function = [](Scalar x, Scalar y) {
    const Scalar difference = x - y;
    return difference * difference;
  };
  return real(node, function, [&](Scalar x, Scalar y, const Scales& scales) {
    const Aligned both(x, y, scales, 7);
    return multiply(function(both.left, both.right),
                    Multiplier::of(both.unit * both.unit / std::ldexp(scales.output.scale, 14)));
  });
}

Status prelu(Node& node) {
  return real(
      node, [](Scalar x, Scalar slope) { return select(x >= 0, x, x * slope); },
      [](Scalar x, Scalar slope, const Scales& scales) {
        const auto& [input, slopes, output] = scales;
        return select(
            x >= 0, multiply(x, Multiplier::of(input.scale / output.scale)),
            multiply(x * slope, Multiplier::of(input.scale * slopes.scale / output.scale)));
      });
}

// As in LiteRT, these two compare stored values, and a NaN on either side gives the right one.

Status maximumOf(Node& node) {
  return plain(node, [&](Scalar x, Scalar y) {
    return kUnsigned.contains(node.input(0).type()) ? x.apply<arith::MaxUIOp>(y) : maximum(y, x);
  });
}

Status minimumOf(Node& node) {
  return plain(node, [&](Scalar x, Scalar y) {
    return kUnsigned.contains(node.input(0).type()) ? x.apply<arith::MinUIOp>(y) : minimum(y, x);
  });
}

/// Whether division that rounds toward zero, and leaves `remainder`, has rounded up.
Scalar roundedUp(Scalar remainder, Scalar divisor) {
  return (remainder != 0) & ((remainder < 0) ^ (divisor < 0));
}

Status floorDivide(Node& node) {
  HEDDLE_TRY(checkDivisor(node));
  const Type f64 = node.b.getF64Type();
  return plain(node, [&](Scalar x, Scalar y) {
    if (x.isFloat()) return (x.to(f64) / y.to(f64)).apply<math::FloorOp>();
    return x.apply<arith::FloorDivSIOp>(y);
  });
}

Status floorModulo(Node& node) {
  if (!kFloats.contains(node.input(0).type())) HEDDLE_TRY(checkDivisor(node));
  return plain(node, [](Scalar x, Scalar y) {
    if (!x.isFloat()) return x - x.apply<arith::FloorDivSIOp>(y) * y;
    const Scalar remainder = x % y;
    return select(roundedUp(remainder, y), remainder + y, remainder);
  });
}

/// The value of a constant that has one element.
std::optional<double> onlyElement(Value tensor) {
  if (sizeOf(tensor) != 1 || !graph::isShallow(tensor) ||
      !graph::ConstantAnalysis().isKnown(tensor))
    return std::nullopt;
  return graph::evaluate(tensor).reals().front();
}

Status power(Node& node) {
  HEDDLE_TRY(node.expectType(1, node.input(0).type()));
  if (node.input(0).type() == kInt32) {
    HEDDLE_TRY(node.check(node.b.map(node.input(1), [](Scalar y) { return y >= 0; }),
                          "an integer exponent is negative"));
  }
  const std::optional<double> fixed = onlyElement(node.input(1));
  return plain(node, [&](Scalar x, Scalar y) {
    if (fixed == 2) return x * x;
    if (fixed == 3) return x * x * x;
    if (x.isFloat()) return x.apply<math::PowFOp>(y);
    Scalar result = x.like(1);
    for (int bit = 0; bit < 31; ++bit, x = x * x) {
      result = select((y & (1 << bit)) != 0, result * x, result);
    }
    return result;
  });
}

Status arcTangent(Node& node) {
  return plain(node, [](Scalar y, Scalar x) { return y.apply<math::Atan2Op>(x); });
}

Status bitwiseXor(Node& node) { return plain(node, std::bit_xor<Scalar>()); }

Status rightShift(Node& node) {
  const ElementType type = node.input(0).type();
  const int most = bitsOf(type) - 1;
  return plain(node, [&](Scalar x, Scalar places) {
    if (!kUnsigned.contains(type)) return x >> clamp(places, 0, most);
    return x.apply<arith::ShRUIOp>(places.apply<arith::MinUIOp>(places.like(most)));
  });
}

Status addN(Node& node) {
  Value sum = node.input(0);
  for (size_t i = 1; i < node.inputCount(); ++i) {
    HEDDLE_TRY(node.expectType(i, node.input(0).type()));
    HEDDLE_ASSIGN(const Value term, node.withShape(node.input(i), shapeOf(sum), "an input"));
    sum = node.b.map(sum, term, std::plus<Scalar>());
  }
  return node.setOutput(sum);
}

constexpr TypeSet kReals = {kFloats, kSigned, kUInt8};

constexpr OperatorRow kArithmeticRows[] = {
    {"ADD", add, 2, kReals},
    {"ADD_N", addN, {1, Arity::kAny}, {kFloat32, kInt32}},
    {"ATAN2", arcTangent, 2, kFloats},
    {"BITWISE_XOR", bitwiseXor, 2, kIntegers},
    {"DIV", div, 2, {kFloats, kInt32, kQuantized}},
    {"FLOOR_DIV", floorDivide, 2, {kFloats, kSigned}},
    {"FLOOR_MOD", floorModulo, 2, {kFloats, kSigned}},
    {"MAXIMUM", maximumOf, 2, kNumbers},
    {"MINIMUM", minimumOf, 2, kNumbers},
    {"MUL", mul, 2, {kReals, kUInt32, kComplex64}},
    {"POW", power, 2, {kFloats, kInt32}},
    {"PRELU", prelu, 2, {kFloats, kQuantized}},
    {"RIGHT_SHIFT", rightShift, 2, kIntegers},
    {"SQUARED_DIFFERENCE", squaredDifference, 2, {kFloats, kInt32, kInt8}},
    {"SUB", sub, 2, kReals},
};

}  // namespace

OperatorRows arithmeticOperators() { return kArithmeticRows; }

}  // namespace heddle::import
