// Operators that change how numbers are stored.
#include "compiler/operators/base/shapes.h"
#include "compiler/operators/elementwise/elementwise.h"
#include "compiler/operators/quantized/affine.h"
#include "compiler/operators/quantized/fixed_point.h"

namespace heddle::ops {

using namespace mlir;

namespace {

Result<Value> quantizePerChannel(Context& c, const Unary& op) {
  Builder& b = c.b;
  const Tensor& input = op.input;
  const auto& [scales, zeroPoints, axis] = op.output.quantization;
  HEDDLE_TRY(op.input.expectType(kFloat32));
  HEDDLE_TRY(op.input.expectRank(axis + 1, kMaxRank));
  HEDDLE_TRY(c.requireEqual(input.dim(axis), std::ssize(scales), "the channels and the scales"));
  const std::vector<float> offsets(zeroPoints.begin(), zeroPoints.end());
  const Values operands = {input, alongAxis(b, scales, axis, input.rank()),
                           alongAxis(b, offsets, axis, input.rank())};
  return b.map(operands, [&](ArrayRef<Scalar> x) {
    return Affine{op.output.type}.quantizeSteps(roundAway(x[0] / x[1]) + x[2]);
  });
}

}  // namespace

Value partOf(Builder& b, const Tensor& complex, int part) {
  return b.reshape(b.sliceAxis(complex, complex.rank(), part, 1), complex.shape());
}

Result<Value> complexAbs(Context& c, const Unary& op) {
  Builder& b = c.b;
  const Value re = partOf(b, op.input, 0);
  const Value im = partOf(b, op.input, 1);
  return b.map(re, im, [](Scalar x, Scalar y) {
    // Scaling by a power of two is exact, and keeps the squares from leaving the range.
    const double big = x.element().isF64() ? 0x1p500 : 0x1p60;
    const Scalar most = maximum(x.apply<math::AbsFOp>(), y.apply<math::AbsFOp>());
    const Scalar scale = select(most > big, x.like(0x1p-10 / big),
                                select(most < 1 / big, x.like(0x1p30 * big), x.like(1)));
    x = x * scale;
    y = y * scale;
    return (x * x + y * y).apply<math::SqrtOp>() / scale;
  });
}

Result<Value> castOf(Context& c, const Unary& op) {
  Builder& b = c.b;
  HEDDLE_TRY(expectOutput(op.output, {kBool, kNumbers, kPacked, kComplex}));
  const Tensor& input = op.input;
  const ElementType from = input.type();
  const ElementType to = op.output.type;
  const Type stored = c.storage(to);
  if (kComplex.contains(from) && kComplex.contains(to)) {
    return b.convert(input, stored);
  }
  Value source = kComplex.contains(from) ? partOf(b, input, 0) : input.value;
  if (kFloat8s.contains(from)) {
    HEDDLE_ASSIGN(source, dequantize(c, input));
  }
  const Value result = b.map(source, [&](Scalar x) {
    if (kPacked.contains(to)) {
      return clamp(convert(x, from, b.getI32Type()), rangeOf(to).low, rangeOf(to).high).to(stored);
    }
    // An f64 is rounded twice on its way to 16 bits.
    return castTo(stored.isF16() || stored.isBF16() ? castTo(x, from, kFloat32) : x, from, to);
  });
  if (!kComplex.contains(to)) return result;
  return b.padAxis(withUnitAxis(b, result, input.rank()), input.rank(), 0, 1);
}

Result<Value> quantizeOf(Context& c, const Unary& op) {
  Builder& b = c.b;
  HEDDLE_TRY(expectOutput(op.output, {kQuantized, kPacked, kInt32}));
  if (op.output.quantization.scales.size() > 1) return quantizePerChannel(c, op);
  HEDDLE_ASSIGN(const Affine to, Affine::of(op.output));
  if (kFloats.contains(op.input.type())) {
    return b.map(op.input, [&](Scalar stored) {
      const Scalar x = stored.to(b.getF32Type());
      return c.exact() ? to.quantizeSteps(roundAway(x / to.scale)) : to.quantize(x);
    });
  }
  HEDDLE_ASSIGN(const Affine from, Affine::of(op.input));
  const double ratio = double{from.scale} / to.scale;
  return b.map(op.input, [&](Scalar x) {
    if (ratio == 1) return to.store(from.centered(x));
    if (c.exact() || to.type == kInt32) {
      return to.store(multiply(from.centered(x), Multiplier::of(ratio)));
    }
    return to.quantize(from.dequantize(x));
  });
}

Result<Value> fakeQuantize(Context& c, Value x, int bits, Limits range) {
  if (bits < 1 || bits > 16 || !(range.low < range.high)) {
    return invalidArgument("it has {} bits for [{}, {}]", bits, range.low, range.high);
  }
  // The range moves a little, so that zero is one of its levels.
  const auto top = static_cast<float>((1 << bits) - 1);
  const float step = (range.high - range.low) / top;
  const float zero = std::round(std::clamp(-range.low / step, 0.0F, top));
  range = {-zero * step, (top - zero) * step};
  return c.b.map(x, [&](Scalar y) {
    return roundAway((range.apply(y) - range.low) * (1 / step)) * step + range.low;
  });
}

}  // namespace heddle::ops
