// Comparisons, Boolean operators and selection.
#include "compiler/tflite/fixed_point.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/quantization.h"

namespace heddle::import {

using namespace mlir;

namespace {

/// What LiteRT compares. An answer cannot be one step off, so both modes round as it does.
Result<Value> comparable(Node& node, const Tensor& tensor, TypeSet rescaled) {
  if (!isQuantized(*tensor.info) || !rescaled.contains(tensor.type())) {
    return node.b.map(flipUnsigned(node.b, tensor, tensor.type()), widenFloat);
  }
  HEDDLE_ASSIGN(const Affine affine, Affine::of(tensor));
  return node.b.map(tensor, [&](Scalar x) {
    return multiply(affine.centered(x) << 8, Multiplier::of(affine.scale));
  });
}

template <typename Relation, bool kRescalesInt16 = false>
Status compare(Node& node) {
  HEDDLE_TRY(node.expectType(1, node.input(0).type()));
  HEDDLE_TRY(node.broadcastInputs());
  TypeSet rescaled = kRescalesInt16 ? kQuantized : TypeSet{kInt8, kUInt8};
  if (!isQuantized(*node.input(0).info) || !isQuantized(*node.input(1).info)) rescaled = {};
  HEDDLE_ASSIGN(const Value left, comparable(node, node.input(0), rescaled));
  HEDDLE_ASSIGN(const Value right, comparable(node, node.input(1), rescaled));
  return node.setOutput(node.b.map(left, right, Relation()));
}

Status logicalNot(Node& node) {
  return node.setOutput(node.b.map(node.input(0), std::bit_not<>()));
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

constexpr TypeSet kEquatable = {kBool, kNumbers, kString};

constexpr OperatorRow kLogicRows[] = {
    {"EQUAL", compare<std::equal_to<>, true>, 2, kEquatable},
    {"GREATER", compare<std::greater<>>, 2, kNumbers},
    {"GREATER_EQUAL", compare<std::greater_equal<>>, 2, kNumbers},
    {"LESS", compare<std::less<>>, 2, kNumbers},
    {"LESS_EQUAL", compare<std::less_equal<>>, 2, kNumbers},
    {"LOGICAL_AND", compare<std::bit_and<>>, 2, kBool},
    {"LOGICAL_NOT", logicalNot, 1, kBool},
    {"LOGICAL_OR", compare<std::bit_or<>>, 2, kBool},
    {"NOT_EQUAL", compare<std::not_equal_to<>, true>, 2, kEquatable},
    {"SELECT", selectV1, 3, kPlain, 1, 1},
    {"SELECT_V2", selectV2, 3, kPlain, 1, 1},
};

}  // namespace

OperatorRows logicOperators() { return kLogicRows; }

}  // namespace heddle::import
