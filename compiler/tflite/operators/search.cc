// Operators that search, sort or accumulate along an axis.

#include "compiler/tflite/movement.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

using llvm::ArrayRef;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Signed integers or floats that compare as the elements of `value` do.
Value comparable(Builder& b, Value value, ElementType type) {
  if (type == kBool) return b.convert(value, b.getI8Type());
  if (type == kFloat16 || type == kBFloat16) return b.convert(value, b.getF32Type());
  return flipUnsigned(b, value, type);
}

template <Combiner kBest>
Status importArgBest(Node& node) {
  HEDDLE_TRY(node.expectOutputType(kIndices));
  HEDDLE_ASSIGN(const AlongAxis along, AlongAxis::of(node, 0, 1));
  HEDDLE_TRY(node.require(along.extent() - 1, "the axis is empty"));
  Builder& b = node.b;
  const Value positions = counting(b, along.extent(), along.axis, rankOf(along.value));
  const Value keys = comparable(b, along.value, node.input(0).type());
  // NaN is never the best, and equals nothing. Where there is no other element, the answer is 0.
  const Value numbers = b.map(keys, [](Scalar x) {
    return x.isFloat() ? select(x == x, x, x.constant(graph::identityOf(kBest, x.element()))) : x;
  });
  const Value candidates =
      b.map({keys, b.reduce(numbers, kBest, {along.axis}), positions},
            [](ArrayRef<Scalar> x) { return select(x[0] == x[1], x[2], x[2].like(INT32_MAX)); });
  const Value first = b.map(b.reduce(candidates, Combiner::Min, {along.axis}),
                            [](Scalar i) { return select(i == INT32_MAX, i.like(0), i); });
  return node.setOutput(b.convert(along.drop(b, first), node.storage(node.output().type)));
}

Status importTopK(Node& node) {
  const Tensor& input = node.input(0);
  HEDDLE_TRY(node.expectRank(0, 1, tflite::kMaxRank));
  HEDDLE_TRY(node.expectOutputType({kInt16, kIndices}, 1));
  HEDDLE_ASSIGN(const Extents k, integersOf(node, 1, 1));
  const int64_t last = input.rank() - 1;
  HEDDLE_TRY(node.require(input.dim(last) - k[0], "k is larger than the last dimension"));
  Builder& b = node.b;
  const Value keys = b.map(comparable(b, input, input.type()), [](Scalar x) {
    return x.isFloat() ? select(x == x, x, x.like(-kInfinity)) : x;
  });
  const Value order = b.sort(keys, true, max(k[0], 0));
  return node.setOutputs(
      {b.gather(input, order, {last}), b.convert(order, node.storage(node.output(1).type))});
}

Status importCumsum(Node& node) {
  const auto& options = node.options<schema::CumsumOptions>();
  HEDDLE_ASSIGN(const AlongAxis along, AlongAxis::of(node, 0, 1));
  Builder& b = node.b;
  const auto oriented = [&](Value x) { return options.reverse() ? b.reverse(x, along.axis) : x; };
  Value terms = oriented(along.value);
  if (options.exclusive()) {
    terms = b.sliceAxis(b.padAxis(terms, along.axis, 1, 0), along.axis, 0, along.extent());
  }
  return node.setOutput(along.restore(b, oriented(b.scan(terms, Combiner::Add, along.axis))));
}

Status importWhere(Node& node) {
  HEDDLE_TRY(node.expectRank(0, 1, tflite::kMaxRank));
  Builder& b = node.b;
  const mlir::Type i32 = b.getI32Type();
  const Extents shape = node.input(0).shape();
  HEDDLE_TRY(node.require(kMaxDimension - product(shape), "the input has over 2^31 elements"));
  const Value flags =
      b.map(laidAlong(b, node.input(0), 0, 1), [&](Scalar x) { return (x != 0).to(i32); });
  const Expr count = node.defineDim(b.reduce(flags, Combiner::Add, {0}));
  // Each true element writes its offset to the next free slot, and the others to slot -1.
  const Value slots = b.map(flags, b.scan(flags, Combiner::Add, 0),
                            [](Scalar flag, Scalar seen) { return flag * seen - 1; });
  const Value offsets = b.scatter(zeros(b, {count}, i32), b.iota(shapeOf(flags), 0), slots, {0});
  Extents strides;
  for (size_t i = 1; i <= shape.size(); ++i)
    strides.push_back(product(ArrayRef(shape).drop_front(i)));
  return node.setOutput(
      b.map({withUnitAxis(b, offsets, 1), b.sizes(strides, i32), b.sizes(shape, i32)},
            [&](ArrayRef<Scalar> x) { return (x[0] / x[1] % x[2]).to(b.getI64Type()); }));
}

Status importBucketize(Node& node) {
  const auto bounds =
      tflite::toVector<float>(node.options<schema::BucketizeOptions>().boundaries());
  if (!llvm::is_sorted(bounds)) return invalidArgument("the boundaries are not sorted");
  Builder& b = node.b;
  const Tensor& input = node.input(0);
  const Value boundaries = b.constantOf<float>({std::ssize(bounds), 1}, b.getF32Type(), bounds);
  const Value passed = b.map(laidAlong(b, input, 0, 1), boundaries, [&](Scalar x, Scalar bound) {
    if (x.isFloat()) return (~(x < bound.to(x.element()))).to(b.getI32Type());
    // No float holds every integer, so they are compared as integers.
    const Scalar least = bound.apply<mlir::math::CeilOp>().to(b.getI64Type());
    return ((bound < 0x1p63) & (x.to(b.getI64Type()) >= least)).to(b.getI32Type());
  });
  return node.setOutput(b.reshape(b.reduce(passed, Combiner::Add, {0}), input.shape()));
}

constexpr OperatorRow kSearchRows[] = {
    {"ARG_MAX", importArgBest<Combiner::Max>, 2, {kBool, kNumbers}},
    {"ARG_MIN", importArgBest<Combiner::Min>, 2, {kBool, kNumbers}},
    {"BUCKETIZE", importBucketize, 1, {kIndices, kFloat32, kFloat64}},
    {"CUMSUM", importCumsum, 2, {kIndices, kFloat32}},
    {"TOPK_V2", importTopK, 2, kNumbers, 2},
    {"WHERE", importWhere, 1, {kBool, kNumbers}},
};

}  // namespace

OperatorRows searchOperators() { return kSearchRows; }

}  // namespace heddle::import
