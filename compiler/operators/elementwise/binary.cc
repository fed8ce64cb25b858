// Element-wise arithmetic on two inputs.
#include "compiler/constants/constants.h"
#include "compiler/operators/elementwise/elementwise.h"
#include "compiler/operators/quantized/affine.h"
#include "compiler/operators/quantized/fixed_point.h"

namespace heddle::ops {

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

Status broadcastBoth(Context& c, const Binary& op) {
  return c.broadcastShape({op.left.shape(), op.right.shape()}).status();
}

/// Applies `function` to the real values, or in exact mode `kernel` to the quantized ones.
Result<Value> real(Context& c, const Binary& op, Function function, Kernel kernel) {
  if (!kQuantized.contains(op.left.type()) || !isQuantized(op.output)) {
    return mapPairs(c, op, function);
  }
  HEDDLE_TRY(broadcastBoth(c, op));
  Scales scales;
  HEDDLE_ASSIGN(scales.left, Affine::of(op.left));
  HEDDLE_ASSIGN(scales.right, Affine::of(op.right));
  HEDDLE_ASSIGN(scales.output, Affine::of(op.output));
  const auto& [left, right, output] = scales;
  const Interval bounds = output.boundsOf(op.limits);
  return c.b.map(op.left, op.right, [&](Scalar x, Scalar y) {
    if (c.exact()) return output.store(kernel(left.centered(x), right.centered(y), scales), bounds);
    return output.quantize(function(left.dequantize(x), right.dequantize(y)), bounds);
  });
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

Result<Value> addOrSubtract(Context& c, const Binary& op, Function function) {
  const auto kernel = [&](Scalar x, Scalar y, const Scales& scales) {
    const bool isWide = scales.output.type == kInt16;
    const auto left = exactLog2(scales.left.scale);
    const auto right = exactLog2(scales.right.scale);
    const auto output = exactLog2(scales.output.scale);
    if (isWide && op.addsByShifts && left && right && output &&
        std::max(*left, *right) == *output) {
      return function(roundingShift(x, *output - *left), roundingShift(y, *output - *right));
    }
    const int headroom = isWide ? 15 : 20;
    const Aligned both(x, y, scales, headroom);
    return multiply(function(both.left, both.right),
                    Multiplier::of(both.unit / std::ldexp(scales.output.scale, headroom)));
  };
  return real(c, op, function, kernel);
}

Result<Value> complexMul(Context& c, const Binary& op) {
  Builder& b = c.b;
  HEDDLE_TRY(op.right.expectType(op.left.type()));
  HEDDLE_TRY(broadcastBoth(c, op));
  Values parts;
  for (const Value input : {op.left.value, op.right.value}) {
    for (const int part : {0, 1}) parts.push_back(b.sliceAxis(input, rankOf(input) - 1, part, 1));
  }
  const Value re = b.map(parts, [](ArrayRef<Scalar> x) { return x[0] * x[2] - x[1] * x[3]; });
  const Value im = b.map(parts, [](ArrayRef<Scalar> x) { return x[0] * x[3] + x[1] * x[2]; });
  return b.concat({re, im}, rankOf(re) - 1);
}

Status checkDivisor(Context& c, const Binary& op, int64_t zero = 0) {
  HEDDLE_TRY(op.right.expectType(op.left.type()));
  return c.check(c.b.map(op.right, [&](Scalar y) { return y != zero; }), "it divides by zero");
}

/// The value of a constant that has one element.
std::optional<double> onlyElement(Value tensor) {
  if (sizeOf(tensor) != 1 || !graph::isShallow(tensor) ||
      !graph::ConstantAnalysis().isKnown(tensor))
    return std::nullopt;
  return graph::evaluate(tensor).reals().front();
}

/// An answer cannot be one step off, so both modes round as the reference kernel does.
Result<Value> comparable(Builder& b, const Tensor& tensor, TypeSet rescaled) {
  if (!isQuantized(*tensor.info) || !rescaled.contains(tensor.type())) {
    return b.map(flipUnsigned(b, tensor, tensor.type()), widenFloat);
  }
  HEDDLE_ASSIGN(const Affine affine, Affine::of(tensor));
  return b.map(tensor, [&](Scalar x) {
    return multiply(affine.centered(x) << 8, Multiplier::of(affine.scale));
  });
}

}  // namespace

Result<Value> mapPairs(Context& c, const Binary& op, Function function) {
  HEDDLE_TRY(op.right.expectType(op.left.type()));
  HEDDLE_TRY(broadcastBoth(c, op));
  return c.b.map(op.left, op.right, [&](Scalar x, Scalar y) {
    return op.limits.apply(function(widenFloat(x), widenFloat(y))).to(x.element());
  });
}

Result<Value> compare(Context& c, const Binary& op, Function relation, TypeSet rescaled) {
  HEDDLE_TRY(op.right.expectType(op.left.type()));
  HEDDLE_TRY(broadcastBoth(c, op));
  if (!isQuantized(*op.left.info) || !isQuantized(*op.right.info)) rescaled = {};
  HEDDLE_ASSIGN(const Value left, comparable(c.b, op.left, rescaled));
  HEDDLE_ASSIGN(const Value right, comparable(c.b, op.right, rescaled));
  return c.b.map(left, right, relation);
}

Result<Value> add(Context& c, const Binary& op) { return addOrSubtract(c, op, std::plus<>()); }
Result<Value> sub(Context& c, const Binary& op) { return addOrSubtract(c, op, std::minus<>()); }

Result<Value> mul(Context& c, const Binary& op) {
  if (kComplex.contains(op.left.type())) return complexMul(c, op);
  const auto kernel = [](Scalar x, Scalar y, const Scales& scales) {
    const auto& [left, right, output] = scales;
    if (left.type == kInt16 && output.type != kInt16) return roundingShift(kFixed16.mul(x, y), 8);
    return multiply(x * y, Multiplier::of(left.scale * right.scale / output.scale));
  };
  return real(c, op, std::multiplies<Scalar>(), kernel);
}

Result<Value> divide(Context& c, const Binary& op) {
  if (!kFloats.contains(op.left.type())) {
    const auto& zeroPoints = op.right.quantization().zeroPoints;
    HEDDLE_TRY(checkDivisor(c, op, zeroPoints.empty() ? 0 : zeroPoints.front()));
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
  return real(c, op, std::divides<Scalar>(), kernel);
}

Result<Value> floorDivide(Context& c, const Binary& op) {
  HEDDLE_TRY(checkDivisor(c, op));
  const Type f64 = c.b.getF64Type();
  return mapPairs(c, op, [&](Scalar x, Scalar y) {
    if (x.isFloat()) return (x.to(f64) / y.to(f64)).apply<math::FloorOp>();
    return x.apply<arith::FloorDivSIOp>(y);
  });
}

Result<Value> floorModulo(Context& c, const Binary& op) {
  if (!kFloats.contains(op.left.type())) HEDDLE_TRY(checkDivisor(c, op));
  return mapPairs(c, op, [](Scalar x, Scalar y) {
    if (!x.isFloat()) return x - x.apply<arith::FloorDivSIOp>(y) * y;
    const Scalar remainder = x % y;
    return select(isRoundedUp(remainder, y), remainder + y, remainder);
  });
}

Result<Value> power(Context& c, const Binary& op) {
  HEDDLE_TRY(op.right.expectType(op.left.type()));
  if (op.left.type() == kInt32) {
    HEDDLE_TRY(c.check(c.b.map(op.right, [](Scalar y) { return y >= 0; }),
                       "an integer exponent is negative"));
  }
  const std::optional<double> fixed = onlyElement(op.right);
  return mapPairs(c, op, [&](Scalar x, Scalar y) {
    if (fixed == 2) return x * x;
    if (fixed == 3) return x * x * x;
    return x.isFloat() ? x.apply<math::PowFOp>(y) : integerPower(x, y, /*isSigned=*/true);
  });
}

Result<Value> squaredDifference(Context& c, const Binary& op) {
  const auto function = [](Scalar x, Scalar y) {
    const Scalar difference = x - y;
    return difference * difference;
  };
  return real(c, op, function, [&](Scalar x, Scalar y, const Scales& scales) {
    const Aligned both(x, y, scales, 7);
    return multiply(function(both.left, both.right),
                    Multiplier::of(both.unit * both.unit / std::ldexp(scales.output.scale, 14)));
  });
}

Result<Value> prelu(Context& c, const Binary& op) {
  return real(
      c, op, [](Scalar x, Scalar slope) { return select(x >= 0, x, x * slope); },
      [](Scalar x, Scalar slope, const Scales& scales) {
        const auto& [input, slopes, output] = scales;
        return select(
            x >= 0, multiply(x, Multiplier::of(input.scale / output.scale)),
            multiply(x * slope, Multiplier::of(input.scale * slopes.scale / output.scale)));
      });
}

Result<Value> maximumOf(Context& c, const Binary& op) {
  return mapPairs(c, op, [&](Scalar x, Scalar y) {
    return kUnsigned.contains(op.left.type()) ? x.apply<arith::MaxUIOp>(y) : maximum(y, x);
  });
}

Result<Value> minimumOf(Context& c, const Binary& op) {
  return mapPairs(c, op, [&](Scalar x, Scalar y) {
    return kUnsigned.contains(op.left.type()) ? x.apply<arith::MinUIOp>(y) : minimum(y, x);
  });
}

Result<Value> rightShift(Context& c, const Binary& op) {
  const ElementType type = op.left.type();
  const int most = bitsOf(type) - 1;
  return mapPairs(c, op, [&](Scalar x, Scalar places) {
    if (!kUnsigned.contains(type)) return x >> clamp(places, 0, most);
    return x.apply<arith::ShRUIOp>(places.apply<arith::MinUIOp>(places.like(most)));
  });
}

}  // namespace heddle::ops
