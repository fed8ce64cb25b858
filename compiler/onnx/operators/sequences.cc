// Sequences and optionals.
#include "compiler/onnx/operator_table.h"
#include "compiler/onnx/sequence.h"
#include "compiler/operators/movement/movement.h"

namespace heddle::onnx {

namespace {

/// Up to this many parts of a split are tensors of their own.
constexpr int64_t kMostListed = 1024;

template <Status (*kImport)(Node&, const Sequence&)>
Status onSequence(Node& node) {
  if (!node.item(0).sequence) return invalidArgument("input 0 must be a sequence");
  return kImport(node, *node.item(0).sequence);
}

Status setSequence(Node& node, Result<Sequence> result) {
  HEDDLE_TRY(result.status());
  return node.set(itemOf(*std::move(result)));
}

Status importEmpty(Node& node) {
  HEDDLE_ASSIGN(const ElementType type, node.elementType("dtype", kFloat32));
  return setSequence(node, Sequence(type, {}));
}

Status importConstruct(Node& node) {
  Values elements;
  for (size_t i = 0; i < node.inputCount(); ++i) {
    HEDDLE_TRY(node.expectSameType({i}));
    HEDDLE_TRY(node.input(i).expectRank(node.input(0).rank()));
    elements.push_back(node.input(i));
  }
  return setSequence(node, Sequence(node.type(), elements));
}

Status importLength(Node& node, const Sequence& sequence) {
  const Value count = node.b.reshape(node.b.sizes(sequence.count(), node.b.getI64Type()), {});
  return node.set(Item{.tensor = tensorOf(count, kInt64), .isKnown = true});
}

Status importAt(Node& node, const Sequence& sequence) {
  HEDDLE_ASSIGN(const Expr position, node.size(1));
  return node.set(sequence.at(node, position), sequence.type());
}

Status importInsert(Node& node, const Sequence& sequence) {
  HEDDLE_TRY(node.input(1).expectType(sequence.type()));
  HEDDLE_ASSIGN(const Expr position, node.has(2) ? node.size(2) : sequence.count());
  return setSequence(node, sequence.inserted(node, node.input(1), position));
}

Status importErase(Node& node, const Sequence& sequence) {
  HEDDLE_ASSIGN(const Expr position, node.has(1) ? node.size(1) : Expr(-1));
  return setSequence(node, sequence.erased(node, position));
}

Status importConcat(Node& node, const Sequence& sequence) {
  return node.set(sequence.concatenated(node, node.integer("axis"), node.flag("new_axis")),
                  sequence.type());
}

/// Parts of `lengths`, an `i32` list whose count is not fixed.
Result<Sequence> splitUnevenly(Node& node, int64_t axis, Value lengths) {
  Builder& b = node.b;
  const Tensor input = node.input(0);
  const int64_t rank = input.rank();
  HEDDLE_TRY(checkedIndices(node, lengths, input.dim(axis) + 1).status());
  HEDDLE_TRY(node.check(b.map(b.reduce(lengths, Combiner::Add, {0}), sizeValue(b, input.dim(axis)),
                              std::equal_to<>()),
                        "the parts do not add up to the input"));
  const Expr longest = node.defineDim(
      b.map(b.reduce(lengths, Combiner::Max, {0}), [](Scalar x) { return maximum(x, 0); }));
  const Value starts = b.map(b.scan(lengths, Combiner::Add, 0), lengths, std::minus<>());
  const Value places = b.map(laidAlong(b, starts, 0, rank + 1),
                             counting(b, longest, axis + 1, rank + 1), std::plus<>());
  const Value sizes = b.map({b.sizes(joined({input.shape(), {1}}), b.getI32Type()),
                             b.iota({rank + 1}, 0), laidAlong(b, lengths, 0, 2)},
                            [&](ArrayRef<Scalar> x) { return select(x[1] == axis, x[2], x[0]); });
  return Sequence(node.type(), b.gather(withUnitAxis(b, input, 0), places, {axis + 1}), sizes);
}

Status importSplit(Node& node) {
  Builder& b = node.b;
  const Tensor input = node.input(0), split = node.input(1);
  HEDDLE_ASSIGN(const int64_t axis, node.axis(0, input.rank()));
  const Expr extent = input.dim(axis);
  const bool keepsAxis = node.flag("keepdims", true);
  if (!node.has(1)) {
    const Value stack = moveAxis(b, input, axis, 0);
    return setSequence(
        node, Sequence(node.type(), keepsAxis ? withUnitAxis(b, stack, axis + 1) : stack, {}));
  }
  HEDDLE_TRY(split.expectType(kIndices));
  HEDDLE_TRY(split.expectRank(0, 1));
  Extents sizes;
  if (split.rank() == 0) {
    HEDDLE_ASSIGN(const Expr size, node.size(1, 1));
    const Expr count = ceilDiv(extent, size);
    if (!provablyAtMost(count, kMostListed) || !count.isConstant()) {
      const Value lengths =
          b.map({b.iota({count}, 0), sizeValue(b, size), sizeValue(b, extent)},
                [](ArrayRef<Scalar> x) { return minimum(x[1], x[2] - x[0] * x[1]); });
      return setSequence(node, splitUnevenly(node, axis, lengths));
    }
    for (int64_t i = 0; i < count.constant(); ++i) sizes.push_back(min(size, extent - i * size));
  } else if (split.dim(0).isConstant() && split.dim(0).constant() <= kMostListed) {
    HEDDLE_ASSIGN(sizes, node.list(1, 0));
  } else {
    HEDDLE_ASSIGN(const Value lengths, checkedIndices(node, split, extent + 1));
    return setSequence(node, splitUnevenly(node, axis, lengths));
  }
  HEDDLE_ASSIGN(const Values parts, splitInto(node, {input, axis, input.shape(), axis}, sizes));
  return setSequence(node, Sequence(node.type(), parts));
}

Status importOptional(Node& node) {
  node.ignore({"type"});
  return node.set(node.item(0));
}

Status importGetElement(Node& node) {
  return node.has(0) ? node.set(node.item(0)) : invalidArgument("the optional is empty");
}

Status importHasElement(Node& node) {
  return node.set(node.b.splat({}, node.b.getBoolAttr(node.has(0))), kBool);
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"ConcatFromSequence", onSequence<importConcat>, 1, std::nullopt},
    {"Optional", importOptional, {0, 1}, std::nullopt, "Whether it is empty cannot depend on data"},
    {"OptionalGetElement", importGetElement, 1, std::nullopt},
    {"OptionalHasElement", importHasElement, {0, 1}, std::nullopt},
    {"SequenceAt", onSequence<importAt>, 2, std::nullopt},
    {"SequenceConstruct", importConstruct, {1, Arity::kAny}, kSimple, "The tensors have one rank"},
    {"SequenceEmpty", importEmpty, 0, std::nullopt},
    {"SequenceErase", onSequence<importErase>, {1, 2}, std::nullopt},
    {"SequenceInsert", onSequence<importInsert>, {2, 3}, std::nullopt},
    {"SequenceLength", onSequence<importLength>, 1, std::nullopt},
    {"SplitToSequence", importSplit, {1, 2}, kSimple},
};
// clang-format on

}  // namespace

OperatorRows sequenceOperators() { return kRows; }

}  // namespace heddle::onnx
