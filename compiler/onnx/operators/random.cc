// Random numbers. No two implementations of ONNX draw the same ones.
#include "compiler/onnx/operator_table.h"
#include "compiler/operators/base/calls.h"
#include "compiler/operators/elementwise/scalars.h"

namespace heddle::onnx {

namespace {

Value draw(Node& node, std::string_view callee, ArrayRef<CallInput> inputs,
           const CallOutput& output) {
  // Dropout's seed is an integer, and the others' a float.
  const uint64_t seed = std::bit_cast<uint32_t>(node.real("seed", 0)) + node.integer("seed");
  const calls::RandomOptions options = {seed, node.hasAttribute("seed") ? 1U : 0U};
  return createCall(node.b, callee, inputs, output, stored(options)).getResult(0);
}

Result<ElementType> resultType(Node& node, TypeSet types, ElementType absent) {
  HEDDLE_ASSIGN(const ElementType type, node.elementType("dtype", absent));
  if (!types.contains(type)) return unsupported("it cannot give {}", nameOf(type));
  return type;
}

template <bool kIsNormal>
Status importRandomFloats(Node& node) {
  HEDDLE_ASSIGN(const ElementType type,
                resultType(node, kFloats, node.has(0) ? node.type() : kFloat32));
  const Integers sizes = node.integers("shape");
  HEDDLE_TRY(checkShape(sizes));
  const float offset = node.real(kIsNormal ? "mean" : "low", 0);
  const float scale = kIsNormal ? node.real("scale", 1) : node.real("high", 1) - offset;
  const Value drawn = draw(node, kIsNormal ? calls::kRandomNormal : calls::kRandomUniform, {},
                           {kFloat32, node.has(0) ? node.input(0).shape() : toExtents(sizes)});
  return node.set(
      node.b.map(drawn, [&](Scalar x) { return (x * scale + offset).to(node.storage(type)); }),
      type);
}

/// True with these probabilities.
Value toss(Node& node, Value probabilities, const Extents& shape) {
  return node.b.map(draw(node, calls::kRandomUniform, {}, {kFloat32, shape}), probabilities,
                    [](Scalar x, Scalar p) { return x < p.to(x.element()); });
}

Status importBernoulli(Node& node) {
  HEDDLE_ASSIGN(const ElementType type, resultType(node, kSimple, node.type()));
  const Value flags = toss(node, node.input(0), node.input(0).shape());
  return node.set(node.b.map(flags, [&](Scalar x) { return castTo(x, kBool, type); }), type);
}

Status importMultinomial(Node& node) {
  Builder& b = node.b;
  const Tensor logits = node.input(0);
  HEDDLE_TRY(logits.expectRank(2));
  HEDDLE_TRY(node.require(logits.dim(1) - 1, "there are no classes"));
  HEDDLE_ASSIGN(const ElementType type, resultType(node, kIndices, kInt32));
  const int64_t samples = node.integer("sample_size", 1);
  HEDDLE_TRY(checkShape(Shape{samples}));
  const Value drawn =
      draw(node, calls::kMultinomial, CallInput(b.convert(logits, b.getF32Type()), kFloat32),
           {kInt64, {logits.dim(0), samples}});
  return node.set(b.convert(drawn, node.storage(type)), type);
}

Status importDropout(Node& node) {
  Builder& b = node.b;
  node.ignore({"ratio", "seed"});
  const Tensor input = node.input(0);
  const auto known = constantNumbers(node.input(2));
  if (!node.has(2) || known == std::vector<double>{0}) {
    // Before opset 10 the mask has the input's type.
    const ElementType type = node.opset() < 10 ? input.type() : kBool;
    HEDDLE_TRY(node.set(b.splat(input.shape(), b.getOneAttr(node.storage(type))), type, 1));
    return node.set(node.item(0));
  }
  HEDDLE_TRY(node.input(2).expectType(kBool));
  if (node.has(1)) HEDDLE_TRY(node.input(1).expectType(kFloats));
  HEDDLE_ASSIGN(const Value trains, node.reshape(node.input(2), {}));
  HEDDLE_ASSIGN(const Value ratio, node.has(1) ? node.reshape(node.input(1), {})
                                               : b.splat({}, b.getF32FloatAttr(0.5)));
  const Value x = widened(b, input);
  const Value share = b.map(trains, b.convert(ratio, elementOf(x)),
                            [](Scalar is, Scalar r) { return select(is, 1 - r, r.like(1)); });
  const Value kept = toss(node, share, input.shape());
  HEDDLE_TRY(node.set(kept, kBool, 1));
  return node.set(b.map({kept, x, share}, [](ArrayRef<Scalar> y) {
    return select(y[0], y[1] / y[2], y[1].like(0));
  }));
}

constexpr std::string_view kOwnNumbers = "A seed gives other numbers than ONNX Runtime's";

constexpr OperatorRow kRows[] = {
    {"Bernoulli", importBernoulli, 1, kFloats, kOwnNumbers},
    {"Dropout", importDropout, {1, 3}, kFloats},
    {"Multinomial", importMultinomial, 1, kFloats, kOwnNumbers},
    {"RandomNormal", importRandomFloats<true>, 0, kPlain, kOwnNumbers},
    {"RandomNormalLike", importRandomFloats<true>, 1, kPlain, kOwnNumbers},
    {"RandomUniform", importRandomFloats<false>, 0, kPlain, kOwnNumbers},
    {"RandomUniformLike", importRandomFloats<false>, 1, kPlain, kOwnNumbers},
};

}  // namespace

OperatorRows randomOperators() { return kRows; }

}  // namespace heddle::onnx
