// Operators that work on each element by itself.
#include "compiler/operators/elementwise/elementwise.h"

#include "compiler/flat/scalars.h"
#include "compiler/onnx/activations.h"
#include "compiler/onnx/operator_table.h"
#include "compiler/operators/movement/movement.h"

namespace heddle::onnx {

namespace {

using Function = flat::Scalar;
using enum flat::Scalar;

constexpr TypeSet kBits = {kIntegers, kBool};

Scalar applyTo(Function function, ElementType type, Scalar x, Scalar y) {
  // These forms are the ones that shape arithmetic can follow.
  if (kSigned.contains(type) && function == kMaximum) return maximum(x, y);
  if (kSigned.contains(type) && function == kMinimum) return minimum(x, y);
  return flat::applyScalar(function, type, {x, y});
}

/// `function` of all inputs, from left to right.
Result<Value> fold(Node& node, function_ref<Scalar(Scalar, Scalar)> function) {
  Value result = node.wide(0);
  for (size_t i = 1; i < node.inputCount(); ++i) {
    HEDDLE_TRY(node.expectSameType({i}));
    HEDDLE_ASSIGN(result, node.map({result, node.wide(i)},
                                   [&](ArrayRef<Scalar> x) { return function(x[0], x[1]); }));
  }
  return result;
}

Result<Value> fold(Node& node, Function function) {
  return fold(node, [&](Scalar x, Scalar y) { return applyTo(function, node.wideType(), x, y); });
}

template <Function kFunction>
Status importUnary(Node& node) {
  return node.set(node.b.map(
      node.wide(0), [&](Scalar x) { return flat::applyScalar(kFunction, node.wideType(), x); }));
}

template <Function kFunction>
Status importFold(Node& node) {
  return node.set(fold(node, kFunction));
}

template <Function kRelation>
Status importComparison(Node& node) {
  HEDDLE_TRY(node.expectSameType({1}));
  const auto relate = [&](ArrayRef<Scalar> x) {
    return flat::applyScalar(kRelation, node.type(), x);
  };
  return node.set(node.map({node.input(0), node.input(1)}, relate), kBool);
}

/// Integers are computed as f64, and truncated.
Status mapReals(Node& node, function_ref<Scalar(Scalar)> function) {
  const ElementType type = node.type();
  if (kFloats.contains(type)) return node.set(node.b.map(node.wide(0), function));
  return node.set(node.b.map(node.input(0), [&](Scalar x) {
    return castTo(function(castTo(x, type, kFloat64)), kFloat64, type);
  }));
}

Result<Activation> activationOf(Node& node, std::string_view name) {
  HEDDLE_ASSIGN(Activation activation, Activation::named(name));
  for (auto [attribute, parameter] : llvm::zip_equal(activation.attributes, activation.parameters))
    parameter = node.real(attribute, parameter);
  return activation;
}

Status importActivation(Node& node) {
  HEDDLE_ASSIGN(const Activation activation, activationOf(node, node.operatorName()));
  if (activation.name == "Relu") return node.set(node.b.map(node.wide(0), activation));
  return mapReals(node, activation);
}

Status checkDivisor(Node& node) {
  if (kFloats.contains(node.type())) return {};
  return node.check(node.b.map(node.input(1), [](Scalar x) { return x != 0; }),
                    "an integer is divided by zero");
}

Status importDiv(Node& node) {
  HEDDLE_TRY(checkDivisor(node));
  return importFold<kDivide>(node);
}

Status importMod(Node& node) {
  HEDDLE_TRY(checkDivisor(node));
  if (!node.flag("fmod") || kUnsigned.contains(node.type())) return importFold<kRemainder>(node);
  return node.set(fold(node, [](Scalar x, Scalar y) { return x % y; }));
}

Status importMean(Node& node) {
  HEDDLE_ASSIGN(const Value sum, fold(node, kAdd));
  return node.set(node.b.map(sum, [&](Scalar x) { return x / node.inputCount(); }));
}

Status importPow(Node& node) {
  const Tensor base = node.input(0), exponent = node.input(1);
  HEDDLE_TRY(exponent.expectType(kNumbers));
  const auto known = constantNumbers(exponent);
  const double small = known && known->size() == 1 ? known->front() : 0;
  return node.set(node.map({node.wide(0), exponent}, [&](ArrayRef<Scalar> x) {
    const Scalar wide = x[0];
    if (small == 1) return wide;
    if (small == 2) return wide * wide;
    if (small == 3) return wide * wide * wide;
    if (wide.isFloat())
      return wide.apply<mlir::math::PowFOp>(convert(x[1], exponent.type(), wide.element()));
    if (!x[1].isFloat()) {
      const Scalar power = integerPower(castTo(x[0], base.type(), kInt64),
                                        castTo(x[1], exponent.type(), kInt64), /*isSigned=*/true);
      return power.to(x[0].element());
    }
    const Scalar real = castTo(x[0], base.type(), kFloat64);
    return castTo(real.apply<mlir::math::PowFOp>(castTo(x[1], exponent.type(), kFloat64)), kFloat64,
                  base.type());
  }));
}

Status importClip(Node& node) {
  if (node.opset() < 11) return importActivation(node);
  HEDDLE_TRY(node.expectSameType({1, 2}));
  Value result = node.input(0);
  for (const size_t i : {1, 2}) {
    if (!node.has(i)) continue;
    HEDDLE_ASSIGN(const Value limit, node.reshape(node.input(i), {}));
    result = node.b.map(result, limit, [&](Scalar x, Scalar y) {
      if (!x.isFloat()) return applyTo(i == 1 ? kMaximum : kMinimum, node.type(), x, y);
      return i == 1 ? maximum(widenFloat(x), widenFloat(y)) : minimum(widenFloat(x), widenFloat(y));
    });
  }
  return node.set(result);
}

Status importPRelu(Node& node) {
  return node.set(fold(node, [&](Scalar x, Scalar slope) {
    return kUnsigned.contains(node.type()) ? x : leakyRelu(x, slope);
  }));
}

/// Of the first input, plus the second if there is one.
Status setGelu(Node& node, bool approximate) {
  HEDDLE_TRY(node.expectSameType({1}));
  Value x = node.wide(0);
  if (node.has(1)) {
    HEDDLE_ASSIGN(x, node.map({x, node.wide(1)}, [](ArrayRef<Scalar> y) { return y[0] + y[1]; }));
  }
  return node.set(node.b.map(x, [&](Scalar y) { return gelu(y, approximate); }));
}

Status importGelu(Node& node) {
  HEDDLE_ASSIGN(const int approximate, node.choice("approximate", {"none", "tanh"}));
  return setGelu(node, approximate == 1);
}

Status setGated(Node& node, function_ref<Scalar(Scalar)> gate) {
  return node.set(fold(node, [&](Scalar x, Scalar y) { return gate(x) * y; }));
}

Status importGeGlu(Node& node) {
  HEDDLE_ASSIGN(const int approximate, node.choice("approximate", {"none", "tanh"}));
  return setGated(node, [&](Scalar x) { return gelu(x, approximate == 1); });
}

Status importSwiGlu(Node& node) {
  HEDDLE_ASSIGN(const Activation swish, activationOf(node, "Swish"));
  return setGated(node, swish);
}

Status importBitShift(Node& node) {
  if (!node.hasAttribute("direction")) return invalidArgument("it has no direction");
  HEDDLE_ASSIGN(const int direction, node.choice("direction", {"LEFT", "RIGHT"}));
  return node.set(fold(node, direction == 0 ? kShiftLeft : kShiftRight));
}

Status importIsInf(Node& node) {
  const bool negative = node.flag("detect_negative", true);
  const bool positive = node.flag("detect_positive", true);
  const Value flags = node.b.map(widened(node.b, node.input(0)), [&](Scalar x) {
    return (x == (negative ? -INFINITY : NAN)) | (x == (positive ? INFINITY : NAN));
  });
  return node.set(flags, kBool);
}

Status importIsNan(Node& node) {
  const auto isNan = [](Scalar x) { return x != x; };  // NOLINT(misc-redundant-expression)
  return node.set(node.b.map(node.wide(0), isNan), kBool);
}

Status importWhere(Node& node) {
  const ElementType type = node.input(1).type();
  HEDDLE_TRY(node.input(2).expectType(type));
  return node.set(node.map({node.input(0), node.input(1), node.input(2)},
                           [](ArrayRef<Scalar> x) { return select(x[0], x[1], x[2]); }),
                  type);
}

Status castInto(Node& node, ElementType type) {
  node.ignore({"saturate", "round_mode"});  // They concern 8-bit floats.
  if (type == node.type() && !node.item(0).unrounded) return node.set(node.item(0));
  if (!kSimple.contains(type)) return unsupported("it cannot give {}", nameOf(type));
  return node.set(castOf(node, {node.input(0), *tensorOf({}, type).info}), type);
}

Result<ElementType> targetOf(Node& node) {
  if (!node.hasAttribute("to")) return invalidArgument("it has no attribute 'to'");
  return node.elementType("to", kFloat32);
}

Status importCast(Node& node) {
  HEDDLE_ASSIGN(const ElementType type, targetOf(node));
  return castInto(node, type);
}

Status importBitCast(Node& node) {
  HEDDLE_ASSIGN(const ElementType type, targetOf(node));
  if (bitsOf(type) != bitsOf(node.type())) return invalidArgument("the types differ in width");
  return node.set(bitcast(node, node.input(0), *tensorOf({}, type).info), type);
}

constexpr Arity kSome = {1, Arity::kAny};
constexpr std::string_view kCastRemark = "Not to types of under 8 bits, or to 8-bit floats";

// clang-format off
constexpr OperatorRow kRows[] = {
    {"Abs", importUnary<kAbs>, 1, kNumbers},
    {"Acos", importUnary<kAcos>, 1, kFloats},
    {"Acosh", importUnary<kAcosh>, 1, kFloats},
    {"Add", importFold<kAdd>, 2, kNumbers},
    {"And", importFold<kAnd>, 2, kBool},
    {"Asin", importUnary<kAsin>, 1, kFloats},
    {"Asinh", importUnary<kAsinh>, 1, kFloats},
    {"Atan", importUnary<kAtan>, 1, kFloats},
    {"Atanh", importUnary<kAtanh>, 1, kFloats},
    {"BitCast", importBitCast, 1, kSimple},
    {"BitShift", importBitShift, 2, kIntegers},
    {"BitwiseAnd", importFold<kAnd>, 2, kBits},
    {"BitwiseNot", importUnary<kNot>, 1, kBits},
    {"BitwiseOr", importFold<kOr>, 2, kBits},
    {"BitwiseXor", importFold<kXor>, 2, kBits},
    {"Cast", importCast, 1, kPlain, kCastRemark},
    {"CastLike", [](Node& n) { return castInto(n, n.input(1).type()); }, 2, kPlain, kCastRemark},
    {"Ceil", importUnary<kCeil>, 1, kFloats},
    {"Celu", importActivation, 1, kFloats},
    {"Clip", importClip, {1, 3}, kNumbers},
    {"Cos", importUnary<kCos>, 1, kFloats},
    {"Cosh", importUnary<kCosh>, 1, kFloats},
    {"Div", importDiv, 2, kNumbers},
    {"Elu", importActivation, 1, kFloats},
    {"Equal", importComparison<kEqual>, 2, kSimple},
    {"Erf", importUnary<kErf>, 1, kFloats},
    {"Exp", importUnary<kExp>, 1, kFloats},
    {"Expm1", importUnary<kExpm1>, 1, kFloats},
    {"Floor", importUnary<kFloor>, 1, kFloats},
    {"GeGLU", importGeGlu, 2, kFloats},
    {"Gelu", importGelu, 1, kFloats},
    {"Greater", importComparison<kGreater>, 2, kNumbers},
    {"GreaterOrEqual", importComparison<kGreaterEqual>, 2, kNumbers},
    {"HardSigmoid", importActivation, 1, kFloats},
    {"HardSwish", importActivation, 1, kFloats},
    {"IsInf", importIsInf, 1, kFloats},
    {"IsNaN", importIsNan, 1, kFloats},
    {"LeakyRelu", importActivation, 1, kFloats},
    {"Less", importComparison<kLess>, 2, kNumbers},
    {"LessOrEqual", importComparison<kLessEqual>, 2, kNumbers},
    {"Log", importUnary<kLog>, 1, kFloats},
    {"Log1p", importUnary<kLog1p>, 1, kFloats},
    {"Max", importFold<kMaximum>, kSome, kNumbers},
    {"Mean", importMean, kSome, kFloats},
    {"Min", importFold<kMinimum>, kSome, kNumbers},
    {"Mish", importActivation, 1, kFloats},
    {"Mod", importMod, 2, kNumbers},
    {"Mul", importFold<kMultiply>, 2, kNumbers},
    {"Neg", importUnary<kNegate>, 1, TypeSet{kFloats, kSigned}},
    {"Not", importUnary<kNot>, 1, kBool},
    {"Or", importFold<kOr>, 2, kBool},
    {"PRelu", importPRelu, 2, kNumbers},
    {"Pow", importPow, 2, kNumbers},
    {"Reciprocal", [](Node& n) { return mapReals(n, [](Scalar x) { return 1 / x; }); }, 1, kFloats},
    {"Relu", importActivation, 1, TypeSet{kFloats, kSigned}},
    {"Round", importUnary<kRound>, 1, kFloats},
    {"Selu", importActivation, 1, kFloats},
    {"Shrink", importActivation, 1, kNumbers},
    {"Sigmoid", importActivation, 1, kFloats},
    {"Sign", importUnary<kSign>, 1, kNumbers},
    {"Sin", importUnary<kSin>, 1, kFloats},
    {"Sinh", importUnary<kSinh>, 1, kFloats},
    {"Softplus", importActivation, 1, kFloats},
    {"Softsign", importActivation, 1, kFloats},
    {"Sqrt", importUnary<kSqrt>, 1, kFloats},
    {"Sub", importFold<kSubtract>, 2, kNumbers},
    {"Sum", importFold<kAdd>, kSome, kFloats},
    {"SwiGLU", importSwiGlu, 2, kFloats},
    {"Swish", importActivation, 1, kFloats},
    {"Tan", importUnary<kTan>, 1, kFloats},
    {"Tanh", importActivation, 1, kFloats},
    {"ThresholdedRelu", importActivation, 1, kFloats},
    {"Where", importWhere, 3, kBool},
    {"Xor", importFold<kXor>, 2, kBool},
    {"com.microsoft.BiasGelu", [](Node& n) { return setGelu(n, false); }, 2, kFloats},
    {"com.microsoft.FastGelu", [](Node& n) { return setGelu(n, true); }, {1, 2}, kFloats},
    {"com.microsoft.Gelu", importGelu, 1, kFloats},
    {"com.microsoft.QuickGelu", importActivation, 1, kFloats},
};
// clang-format on

}  // namespace

OperatorRows elementwiseOperators() { return kRows; }

}  // namespace heddle::onnx
