// Operators that search, sort or accumulate along an axis.
#include "compiler/operators/base/shapes.h"
#include "compiler/operators/math/reduction.h"

namespace heddle::ops {

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Signed integers or floats that compare as the elements of `value` do.
Value comparable(Builder& b, Value value, ElementType type) {
  if (type == kBool) return b.convert(value, b.getI8Type());
  return widened(b, flipUnsigned(b, value, type));
}

}  // namespace

Result<Value> argBest(Context& c, const Tensor& input, const Tensor& axis, const TensorInfo& output,
                      Combiner best) {
  HEDDLE_TRY(expectOutput(output, kIndices));
  HEDDLE_ASSIGN(const AlongAxis along, AlongAxis::of(c, input, axis));
  HEDDLE_TRY(c.require(along.extent() - 1, "the axis is empty"));
  Builder& b = c.b;
  const Value positions = counting(b, along.extent(), along.axis, rankOf(along.value));
  const Value keys = comparable(b, along.value, input.type());
  // NaN is never the best, and equals nothing. Where there is no other element, the answer is 0.
  const Value numbers = b.map(keys, [&](Scalar x) {
    return x.isFloat() ? select(x == x, x, x.constant(graph::identityOf(best, x.element()))) : x;
  });
  const Value candidates =
      b.map({keys, b.reduce(numbers, best, {along.axis}), positions},
            [](ArrayRef<Scalar> x) { return select(x[0] == x[1], x[2], x[2].like(INT32_MAX)); });
  const Value first = b.map(b.reduce(candidates, Combiner::Min, {along.axis}),
                            [](Scalar i) { return select(i == INT32_MAX, i.like(0), i); });
  return b.convert(along.drop(b, first), c.storage(output.type));
}

Result<Value> topK(Context& c, const Tensor& input, const Tensor& count) {
  HEDDLE_TRY(input.expectRank(1, kMaxRank));
  HEDDLE_ASSIGN(const Extents k, integersOf(c, count, 1));
  const int64_t last = input.rank() - 1;
  HEDDLE_TRY(c.require(input.dim(last) - k[0], "k is larger than the last dimension"));
  Builder& b = c.b;
  const Value keys = b.map(comparable(b, input, input.type()), [](Scalar x) {
    return x.isFloat() ? select(x == x, x, x.like(-kInfinity)) : x;
  });
  return b.sort(keys, true, max(k[0], 0));
}

Result<Value> cumulate(Context& c, const Tensor& input, const Tensor& axis, Combiner combiner,
                       bool exclusive, bool reverse) {
  HEDDLE_ASSIGN(const AlongAxis along, AlongAxis::of(c, input, axis));
  Builder& b = c.b;
  const auto oriented = [&](Value x) { return reverse ? b.reverse(x, along.axis) : x; };
  Value terms = oriented(along.value);
  if (exclusive) {
    terms = b.sliceAxis(
        b.padAxis(terms, along.axis, 1, 0, graph::identityOf(combiner, elementOf(terms))),
        along.axis, 0, along.extent());
  }
  return along.restore(b, oriented(b.scan(terms, combiner, along.axis)));
}

Result<Value> nonzero(Context& c, const Tensor& input) {
  HEDDLE_TRY(input.expectRank(1, kMaxRank));
  Builder& b = c.b;
  const mlir::Type i32 = b.getI32Type();
  const Extents shape = input.shape();
  HEDDLE_TRY(c.require(kMaxDimension - product(shape), "the input has over 2^31 elements"));
  const Value flags = b.map(laidAlong(b, input, 0, 1), [&](Scalar x) { return (x != 0).to(i32); });
  const Expr count = c.defineDim(b.reduce(flags, Combiner::Add, {0}));
  // Each true element writes its offset to the next free slot, and the others to slot -1.
  const Value slots = b.map(flags, b.scan(flags, Combiner::Add, 0),
                            [](Scalar flag, Scalar seen) { return flag * seen - 1; });
  const Value offsets = b.scatter(zeros(b, {count}, i32), b.iota(shapeOf(flags), 0), slots, {0});
  // A map for each axis, since dividing by a constant is a multiplication.
  Values columns;
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    const Expr stride = product(ArrayRef(shape).drop_front(axis + 1));
    columns.push_back(
        b.map({withUnitAxis(b, offsets, 1), sizeValue(b, stride), sizeValue(b, extent)},
              [&, isFirst = axis == 0](ArrayRef<Scalar> x) {
                return (isFirst ? x[0] / x[1] : x[0] / x[1] % x[2]).to(b.getI64Type());
              }));
  }
  return b.concat(columns, 1);
}

Result<Value> bucketize(Context& c, const Tensor& input, ArrayRef<float> bounds) {
  if (!llvm::is_sorted(bounds)) return invalidArgument("the boundaries are not sorted");
  Builder& b = c.b;
  const Value boundaries = b.constantOf<float>({std::ssize(bounds), 1}, b.getF32Type(), bounds);
  const Value passed = b.map(laidAlong(b, input, 0, 1), boundaries, [&](Scalar x, Scalar bound) {
    if (x.isFloat()) return (~(x < bound.to(x.element()))).to(b.getI32Type());
    // No float holds every integer, so they are compared as integers.
    const Scalar least = bound.apply<mlir::math::CeilOp>().to(b.getI64Type());
    return ((bound < 0x1p63) & (x.to(b.getI64Type()) >= least)).to(b.getI32Type());
  });
  return b.reshape(b.reduce(passed, Combiner::Add, {0}), input.shape());
}

}  // namespace heddle::ops
