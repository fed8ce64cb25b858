// Matrix products.
#include "compiler/onnx/products.h"

#include "compiler/onnx/activations.h"
#include "compiler/onnx/operator_table.h"
#include "compiler/operators/math/einsum.h"
#include "compiler/operators/movement/movement.h"
#include "compiler/operators/nn/linear.h"

namespace heddle::onnx {

Result<Value> multiplyMatrices(Node& node, Value left, Value right, mlir::Type accumulator) {
  Builder& b = node.b;
  if (rankOf(left) == 0 || rankOf(right) == 0)
    return invalidArgument("it cannot multiply a scalar");
  const bool isRow = rankOf(left) == 1, isColumn = rankOf(right) == 1;
  if (isRow) left = withUnitAxis(b, left, 0);
  if (isColumn) right = withUnitAxis(b, right, 1);
  const auto batchOf = [](Value x) { return Extents(ArrayRef<Expr>(shapeOf(x)).drop_back(2)); };
  HEDDLE_ASSIGN(const Extents batch, node.broadcastShapes({batchOf(left), batchOf(right)}));
  for (Value* x : {&left, &right})
    *x = node.stretched(*x, joined({batch, ArrayRef<Expr>(shapeOf(*x)).take_back(2)}));
  HEDDLE_ASSIGN(const MatrixProduct product,
                MatrixProduct::of(node, shapeOf(left), shapeOf(right)));
  Value result = product(b, left, right, accumulator);
  if (isRow) result = withoutAxis(b, result, rankOf(result) - 2);
  return isColumn ? withoutAxis(b, result, rankOf(result) - 1) : result;
}

Item transposedIf(Node& node, Item matrix, std::string_view attribute) {
  if (!node.flag(attribute) || matrix.tensor.rank() < 2) return matrix;
  const auto swap = [&](Value& x) { x = x ? swapLastAxes(node.b, x) : x; };
  swap(matrix.tensor.value);
  swap(matrix.unrounded);
  if (std::optional<Quantized>& source = matrix.source) {
    for (Value* part : {&source->codes.value, &source->scale, &source->zeroPoint}) swap(*part);
  }
  return matrix;
}

Result<Value> finishGemm(Node& node, Value product, size_t addend) {
  Builder& b = node.b;
  const auto scaled = [&](Value x, float factor) {
    return factor == 1 ? x : b.map(x, [&](Scalar y) { return y * factor; });
  };
  product = scaled(product, node.real("alpha", 1));
  const float beta = node.real("beta", 1);
  if (!node.has(addend) || beta == 0) return product;
  const Value term = scaled(b.convert(node.input(addend), elementOf(product)), beta);
  return node.map({product, term}, [](ArrayRef<Scalar> x) { return x[0] + x[1]; });
}

namespace {

/// Of the first two inputs, in integers where both were dequantized.
Result<Value> multiplyInputs(Node& node) {
  HEDDLE_TRY(node.expectSameType({1, 2}));
  const Item left = transposedIf(node, node.item(0), "transA");
  const Item right = transposedIf(node, node.item(1), "transB");
  if (left.source && right.source) {
    HEDDLE_ASSIGN(const Value sums, multiplyScaled(node, *left.source, *right.source));
    if (sums) return sums;
  }
  const Value wide = left.wide(node.b);
  return multiplyMatrices(node, wide, right.wide(node.b), elementOf(wide));
}

Status importMatMul(Node& node) {
  if (node.flag("transBatchA") || node.flag("transBatchB"))
    return unsupported("it cannot transpose its batch");
  // ONNX Runtime ignores the flag there, against its own description.
  if (node.flag("transA") && node.input(0).rank() > 1 && node.input(1).rank() == 1)
    return unsupported("transA is ambiguous when the second input is a vector");
  HEDDLE_ASSIGN(const Value product, multiplyInputs(node));
  return node.set(finishGemm(node, product, 2));
}

Status importGemm(Node& node) {
  HEDDLE_TRY(node.input(1).expectRank(2));
  const auto isWhole = [&](std::string_view name) { return std::fmod(node.real(name, 1), 1) == 0; };
  if (!kFloats.contains(node.type()) && !(isWhole("alpha") && isWhole("beta")))
    return unsupported("it cannot scale integers by a fraction");
  HEDDLE_ASSIGN(Value result, multiplyInputs(node));
  HEDDLE_ASSIGN(result, finishGemm(node, result, 2));
  if (!node.hasAttribute("activation") || !kFloats.contains(node.type())) return node.set(result);
  HEDDLE_ASSIGN(Activation activation, Activation::named(node.text("activation", "")));
  for (auto [attribute, parameter] : llvm::zip_equal(activation.attributes, activation.parameters))
    parameter = node.real(fmt::format("activation_{}", attribute), parameter);
  return node.set(node.b.map(result, activation));
}

/// Each row times the matrices of the experts that it has chosen.
Status importGroupedMatMul(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectSameType({1, 3}));
  HEDDLE_TRY(node.input(2).expectType(kIndices));
  for (const size_t i : {0, 1, 2}) HEDDLE_TRY(node.input(i).expectRank(i == 1 ? 3 : 2));
  const Tensor weights = transposedIf(node, node.item(1), "transB").tensor;
  HEDDLE_ASSIGN(const Value chosen, gather(node, weights, node.input(2), 0, 0));
  const Value rows = withUnitAxis(b, withUnitAxis(b, node.wide(0), 1), 1);
  HEDDLE_ASSIGN(Value sums, multiplyMatrices(node, rows, widened(b, chosen), elementOf(rows)));
  sums = withoutAxis(b, sums, 2);
  if (!node.has(3)) return node.set(sums);
  HEDDLE_ASSIGN(const Value biases,
                node.withShape(node.wide(3), {weights.dim(0), weights.dim(2)}, "the bias"));
  HEDDLE_ASSIGN(const Value bias,
                gather(node, tensorOf(biases, node.wideType()), node.input(2), 0, 0));
  return node.set(b.map(sums, bias, std::plus<>()));
}

Status importEinsum(Node& node) {
  Values operands;
  for (size_t i = 0; i < node.inputCount(); ++i) {
    HEDDLE_TRY(node.expectSameType({i}));
    operands.push_back(node.wide(i));
  }
  return node.set(einsum(node, node.text("equation", ""), operands));
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"Einsum", importEinsum, {1, Arity::kAny}, kNumbers},
    {"Gemm", importGemm, {2, 3}, TypeSet{kFloats, kIndices, kUInt32, kUInt64}},
    {"GroupedMatMul", importGroupedMatMul, {3, 4}, kFloats},
    {"MatMul", importMatMul, 2, TypeSet{kFloats, kIndices, kUInt32, kUInt64}},
    {"com.microsoft.FusedGemm", importGemm, {2, 3}, kFloats},
    {"com.microsoft.FusedMatMul", importMatMul, 2, kFloats, "No transBatchA or transBatchB"},
};
// clang-format on

}  // namespace

OperatorRows productOperators() { return kRows; }

}  // namespace heddle::onnx
