// Element-wise operators and conversions, and softmax and its like, which also keep the shape.
#include "compiler/operators/elementwise/elementwise.h"
#include "compiler/operators/quantized/affine.h"
#include "compiler/operators/quantized/normalization.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/options.h"

namespace heddle::import {

using namespace mlir;

namespace {

// Of one input.

template <Scalar (*kFunction)(Scalar)>
Status mapped(Node& node) {
  return node.setOutput(mapWidened(node.b, node.input(0), kFunction));
}

template <typename Op>
Scalar applied(Scalar x) {
  return x.apply<Op>();
}
Scalar negated(Scalar x) { return -x; }
Scalar squared(Scalar x) { return x * x; }
Scalar inverted(Scalar x) { return ~x; }

template <int kPart>
Status complexPart(Node& node) {
  return node.setOutput(partOf(node.b, node.input(0), kPart));
}

Status dequantizeTensor(Node& node) {
  HEDDLE_TRY(node.expectOutputType(kFloats));
  HEDDLE_ASSIGN(const Value real, dequantize(node, node.input(0)));
  return node.setOutput(node.b.convert(real, node.storage(node.output().type)));
}

Status fakeQuant(Node& node) {
  const auto& options = node.options<schema::FakeQuantOptions>();
  if (options.narrow_range()) return unsupported("narrow ranges are only for training");
  return node.setOutput(
      fakeQuantize(node, node.input(0), options.num_bits(), {options.min(), options.max()}));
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

// Of two inputs or more.

Binary operandsOf(const Node& node) { return {node.input(0), node.input(1), node.output()}; }

template <auto kFunction>
Status binary(Node& node) {
  return node.setOutput(kFunction(node, operandsOf(node)));
}

template <auto kFunction, typename Options>
Status activated(Node& node) {
  Binary op = operandsOf(node);
  if (const Options* options = node.op().findOptions<Options>()) {
    op.limits = limitsOf(options->fused_activation_function());
    if constexpr (requires { options->pot_scale_int16(); })
      op.addsByShifts = options->pot_scale_int16();
  }
  return node.setOutput(kFunction(node, op));
}

Result<Value> arcTangent(Context& c, const Binary& op) {
  return mapPairs(c, op, [](Scalar y, Scalar x) { return y.apply<math::Atan2Op>(x); });
}

Result<Value> bitwiseXor(Context& c, const Binary& op) { return mapPairs(c, op, std::bit_xor<>()); }

/// LiteRT orders int16 by the stored values.
template <typename Relation, bool kRescalesInt16 = false>
Status related(Node& node) {
  return node.setOutput(compare(node, operandsOf(node), Relation(),
                                kRescalesInt16 ? kQuantized : TypeSet{kInt8, kUInt8}));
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

Status selectBy(Node& node, Value condition) {
  HEDDLE_TRY(node.expectType(0, kBool));
  HEDDLE_TRY(node.expectType(2, node.input(1).type()));
  HEDDLE_TRY(node.broadcastShape({shapeOf(condition), node.input(1).shape(), node.input(2).shape()})
                 .status());
  return node.setOutput(node.b.map({condition, node.input(1), node.input(2)},
                                   [](ArrayRef<Scalar> x) { return select(x[0], x[1], x[2]); }));
}

/// A condition of rank 1 chooses whole slices along the first axis.
Status selectV1(Node& node) {
  Extents shape = shapeOf(node.input(0));
  if (shape.size() == 1) shape.resize(std::max<int64_t>(node.input(1).rank(), 1), 1);
  return selectBy(node, node.b.reshape(node.input(0), shape));
}

Status selectV2(Node& node) { return selectBy(node, node.input(0)); }

constexpr TypeSet kReals = {kFloats, kSigned, kUInt8};
constexpr TypeSet kUnaryReals = {kFloats, kQuantized};
constexpr TypeSet kSignedReals = {kFloats, kInt8, kInt16};
constexpr TypeSet kEightBit = {kFloats, kInt8, kUInt8};
constexpr TypeSet kEquatable = {kBool, kNumbers, kString};

// clang-format off
constexpr OperatorRow kRows[] = {
    {"ABS", 5, direct<absOf>, 1, {kSignedReals, kInt32}},
    {"ADD", 6, activated<add, schema::AddOptions>, 2, kReals},
    {"ADD_N", 1, addN, {1, Arity::kAny}, {kFloat32, kInt32}},
    {"ATAN2", 1, binary<arcTangent>, 2, kFloats},
    {"BITWISE_XOR", 1, binary<bitwiseXor>, 2, kIntegers},
    {"CAST", 9, direct<castOf>, 1, {kPlain, kComplex}},
    {"CEIL", 1, mapped<applied<math::CeilOp>>, 1, kFloats},
    {"COMPLEX_ABS", 1, direct<complexAbs>, 1, kComplex},
    {"COS", 2, mapped<applied<math::CosOp>>, 1, kFloats},
    {"DENSIFY", 1, densify, 1, kPlain},
    {"DEQUANTIZE", 9, dequantizeTensor, 1,
     {kFloats, kFloat8s, kQuantized, kUInt16, kInt32, kPacked}},
    {"DIV", 2, activated<divide, schema::DivOptions>, 2, {kFloats, kInt32, kQuantized}},
    {"ELU", 1, direct<eluOf>, 1, {kFloats, kInt8}},
    {"EQUAL", 5, related<std::equal_to<>, true>, 2, kEquatable},
    {"EXP", 2, direct<expOf>, 1, kSignedReals},
    {"FAKE_QUANT", 2, fakeQuant, 1, kFloat32},
    {"FLOOR", 1, mapped<applied<math::FloorOp>>, 1, kFloats},
    {"FLOOR_DIV", 3, binary<floorDivide>, 2, {kFloats, kSigned}},
    {"FLOOR_MOD", 2, binary<floorModulo>, 2, {kFloats, kSigned}},
    {"GELU", 3, direct<geluOf, &schema::GeluOptions::approximate>, 1, kUnaryReals},
    {"GREATER", 2, related<std::greater<>>, 2, kNumbers},
    {"GREATER_EQUAL", 3, related<std::greater_equal<>>, 2, kNumbers},
    {"HARD_SWISH", 1, direct<hardSwishOf>, 1, kEightBit},
    {"IMAG", 1, complexPart<1>, 1, kComplex},
    {"L2_NORMALIZATION", 2, direct<l2NormalizationOf>, 1, kEightBit},
    {"LEAKY_RELU", 2, direct<leakyReluOf, &schema::LeakyReluOptions::alpha>, 1, kUnaryReals},
    {"LESS", 3, related<std::less<>>, 2, kNumbers},
    {"LESS_EQUAL", 2, related<std::less_equal<>>, 2, kNumbers},
    {"LOG", 2, direct<logOf>, 1, kSignedReals},
    {"LOGICAL_AND", 1, related<std::bit_and<>>, 2, kBool},
    {"LOGICAL_NOT", 1, mapped<inverted>, 1, kBool},
    {"LOGICAL_OR", 1, related<std::bit_or<>>, 2, kBool},
    {"LOGISTIC", 3, direct<logisticOf>, 1, kUnaryReals},
    {"LOG_SOFTMAX", 2, direct<logSoftmaxOf>, 1, kEightBit},
    {"MAXIMUM", 4, binary<maximumOf>, 2, kNumbers},
    {"MINIMUM", 4, binary<minimumOf>, 2, kNumbers},
    {"MUL", 8, activated<mul, schema::MulOptions>, 2, {kReals, kUInt32, kComplex64}},
    {"NEG", 1, mapped<negated>, 1, {kFloats, kIndices}},
    {"NOT_EQUAL", 4, related<std::not_equal_to<>, true>, 2, kEquatable},
    {"NumericVerify", 1, numericVerify, 2, {kFloat16, kQuantized}},
    {"POW", 1, binary<power>, 2, {kFloats, kInt32}},
    {"PRELU", 1, binary<prelu>, 2, kUnaryReals},
    {"QUANTIZE", 6, direct<quantizeOf>, 1, {kUnaryReals, kInt32}},
    {"REAL", 1, complexPart<0>, 1, kComplex},
    {"RELU", 3, direct<clampOf, Limits{0}>, 1, kUnaryReals},
    {"RELU6", 3, direct<clampOf, Limits{0, 6}>, 1, kUnaryReals},
    {"RELU_0_TO_1", 1, direct<clampOf, Limits{0, 1}>, 1, kUnaryReals},
    {"RELU_N1_TO_1", 1, direct<clampOf, Limits{-1, 1}>, 1, kUnaryReals},
    {"RIGHT_SHIFT", 1, binary<rightShift>, 2, kIntegers},
    {"ROUND", 1, mapped<applied<math::RoundEvenOp>>, 1, kFloats},
    {"RSQRT", 3, direct<rsqrtOf>, 1, kSignedReals},
    {"SELECT", 4, selectV1, 3, kPlain, 1, 1},
    {"SELECT_V2", 2, selectV2, 3, kPlain, 1, 1},
    {"SIGN", 2, mapped<sign>, 1, {kFloats, kIndices}},
    {"SIN", 2, mapped<applied<math::SinOp>>, 1, kFloats},
    {"SOFTMAX", 4, direct<softmaxOf, &schema::SoftmaxOptions::beta>, 1, kUnaryReals},
    {"SQRT", 2, direct<sqrtOf>, 1, kSignedReals},
    {"SQUARE", 1, mapped<squared>, 1, {kFloats, kIndices}},
    {"SQUARED_DIFFERENCE", 2, binary<squaredDifference>, 2, {kFloats, kInt32, kInt8}},
    {"SUB", 5, activated<sub, schema::SubOptions>, 2, kReals},
    {"TANH", 3, direct<tanhOf>, 1, kUnaryReals},
};
// clang-format on

}  // namespace

OperatorRows elementwiseOperators() { return kRows; }

}  // namespace heddle::import
