// Operators that change how numbers are stored.
#include "compiler/tflite/activation.h"
#include "compiler/tflite/custom_options.h"
#include "compiler/tflite/fixed_point.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

using namespace mlir;

namespace {

Value partOf(Builder& b, const Tensor& complex, int part) {
  return b.reshape(b.sliceAxis(complex, complex.rank(), part, 1), complex.shape());
}

Status realPart(Node& node) { return node.setOutput(partOf(node.b, node.input(0), 0)); }
Status imaginaryPart(Node& node) { return node.setOutput(partOf(node.b, node.input(0), 1)); }

Status complexAbs(Node& node) {
  Builder& b = node.b;
  const Value re = partOf(b, node.input(0), 0);
  const Value im = partOf(b, node.input(0), 1);
  return node.setOutput(b.map(re, im, [](Scalar x, Scalar y) {
    // Scaling by a power of two is exact, and keeps the squares from leaving the range.
    const double big = x.element().isF64() ? 0x1p500 : 0x1p60;
    const Scalar most = maximum(x.apply<math::AbsFOp>(), y.apply<math::AbsFOp>());
    const Scalar scale = select(most > big, x.like(0x1p-10 / big),
                                select(most < 1 / big, x.like(0x1p30 * big), x.like(1)));
    x = x * scale;
    y = y * scale;
    return (x * x + y * y).apply<math::SqrtOp>() / scale;
  }));
}

Status cast(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectOutputType({kBool, kNumbers, kPacked, kComplex}));
  const Tensor& input = node.input(0);
  const ElementType from = input.type();
  const ElementType to = node.output().type;
  const Type stored = node.storage(to);
  if (kComplex.contains(from) && kComplex.contains(to)) {
    return node.setOutput(b.convert(input, stored));
  }
  Value source = kComplex.contains(from) ? partOf(b, input, 0) : input.value;
  if (kFloat8s.contains(from)) {
    HEDDLE_ASSIGN(source, dequantize(node, input));
  }
  const Value result = b.map(source, [&](Scalar x) {
    if (kPacked.contains(to)) {
      return clamp(convert(x, from, b.getI32Type()), rangeOf(to).low, rangeOf(to).high).to(stored);
    }
    if (x.isFloat() && kUnsigned.contains(to)) return widenFloat(x).toUnsigned(stored);
    const bool isNarrowFloat = to == kFloat16 || to == kBFloat16;
    return isNarrowFloat ? convert(x, from, b.getF32Type()).to(stored)
                         : convert(widenFloat(x), from, stored);
  });
  if (!kComplex.contains(to)) return node.setOutput(result);
  Extents shape = input.shape();
  shape.push_back(1);
  return node.setOutput(b.padAxis(b.reshape(result, shape), input.rank(), 0, 1));
}

Status dequantizeTensor(Node& node) {
  HEDDLE_TRY(node.expectOutputType(kFloats));
  HEDDLE_ASSIGN(const Value real, dequantize(node, node.input(0)));
  return node.setOutput(node.b.convert(real, node.storage(node.output().type)));
}

Status quantizePerChannel(Node& node) {
  Builder& b = node.b;
  const Tensor& input = node.input(0);
  const auto& [scales, zeroPoints, axis] = node.output().quantization;
  HEDDLE_TRY(node.expectType(0, kFloat32));
  HEDDLE_TRY(node.expectRank(0, axis + 1, tflite::kMaxRank));
  HEDDLE_TRY(node.requireEqual(input.dim(axis), std::ssize(scales), "the channels and the scales"));
  const std::vector<float> offsets(zeroPoints.begin(), zeroPoints.end());
  const Values operands = {input, alongAxis(b, scales, axis, input.rank()),
                           alongAxis(b, offsets, axis, input.rank())};
  return node.setOutput(b.map(operands, [&](ArrayRef<Scalar> x) {
    return Affine{node.output().type}.quantizeSteps(roundAway(x[0] / x[1]) + x[2]);
  }));
}

Status quantizeTensor(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectOutputType({kQuantized, kPacked, kInt32}));
  if (node.output().quantization.scales.size() > 1) return quantizePerChannel(node);
  HEDDLE_ASSIGN(const Affine to, Affine::of(node.output()));
  if (kFloats.contains(node.input(0).type())) {
    return node.setOutput(b.map(node.input(0), [&](Scalar stored) {
      const Scalar x = stored.to(b.getF32Type());
      return node.exact() ? to.quantizeSteps(roundAway(x / to.scale)) : to.quantize(x);
    }));
  }
  HEDDLE_ASSIGN(const Affine from, Affine::of(node.input(0)));
  const double ratio = double{from.scale} / to.scale;
  return node.setOutput(b.map(node.input(0), [&](Scalar x) {
    if (ratio == 1) return to.store(from.centered(x));
    if (node.exact() || to.type == kInt32) {
      return to.store(multiply(from.centered(x), Multiplier::of(ratio)));
    }
    return to.quantize(from.dequantize(x));
  }));
}

Status fakeQuant(Node& node) {
  const auto& options = node.options<schema::FakeQuantOptions>();
  if (options.narrow_range()) return unsupported("narrow ranges are only for training");
  if (options.num_bits() < 1 || options.num_bits() > 16 || !(options.min() < options.max())) {
    return invalidArgument("it has {} bits for [{}, {}]", options.num_bits(), options.min(),
                           options.max());
  }
  // The range moves a little, so that zero is one of its levels.
  const auto top = static_cast<float>((1 << options.num_bits()) - 1);
  const float step = (options.max() - options.min()) / top;
  const float zero = std::round(std::clamp(-options.min() / step, 0.0F, top));
  const Limits range{-zero * step, (top - zero) * step};
  return node.setOutput(node.b.map(node.input(0), [&](Scalar x) {
    return roundAway((range.apply(x) - range.low) * (1 / step)) * step + range.low;
  }));
}

/// A debugging aid: how far a quantized tensor is from the float one that it stands for.
Status numericVerify(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectType(1, kFloat32));
  HEDDLE_ASSIGN(const flexbuffers::Map options, namedOptions(node));
  HEDDLE_ASSIGN(const Value real, dequantize(node, node.input(0)));
  HEDDLE_ASSIGN(const Value expected, node.withShape(node.input(1), shapeOf(real), "input 1"));
  const Value errors = b.map(real, expected, std::minus<>());
  const float tolerance = options["tolerance"].AsFloat();
  if (options["log_if_failed"].AsBool() && tolerance >= 0.1F) {
    HEDDLE_ASSIGN(const Affine affine, Affine::of(node.input(0)));
    const Value close = b.map(
        errors, [&](Scalar x) { return ~(x.apply<math::AbsFOp>() > tolerance * affine.scale); });
    HEDDLE_TRY(node.check(close, fmt::format("its inputs differ by over {} steps", tolerance)));
  }
  return node.setOutput(errors);
}

/// Sparse constants are made dense as they are loaded.
Status densify(Node& node) { return node.setOutput(node.input(0)); }

constexpr OperatorRow kConversionRows[] = {
    {"CAST", cast, 1, {kPlain, kComplex}},
    {"COMPLEX_ABS", complexAbs, 1, kComplex},
    {"DENSIFY", densify, 1, kPlain},
    {"DEQUANTIZE", dequantizeTensor, 1, {kFloats, kFloat8s, kQuantized, kUInt16, kInt32, kPacked}},
    {"FAKE_QUANT", fakeQuant, 1, kFloat32},
    {"IMAG", imaginaryPart, 1, kComplex},
    {"NumericVerify", numericVerify, 2, {kFloat16, kQuantized}},
    {"QUANTIZE", quantizeTensor, 1, {kFloats, kQuantized, kInt32}},
    {"REAL", realPart, 1, kComplex},
};

}  // namespace

OperatorRows conversionOperators() { return kConversionRows; }

}  // namespace heddle::import
