#include "compiler/operators/nn/pooling.h"

#include "compiler/operators/base/shapes.h"
#include "compiler/operators/base/summation.h"
#include "compiler/operators/nn/windows.h"
#include "compiler/operators/quantized/affine.h"
#include "compiler/operators/quantized/fixed_point.h"

namespace heddle::ops {

using namespace mlir;

namespace {

Result<Placement> placementOf(Context& c, const Pool& op) {
  HEDDLE_TRY(op.input.expectRank(std::ssize(op.window.taps) + 2));
  HEDDLE_TRY(expectOutput(op.output, op.input.type()));
  return c.place(op.window, op.input.shape());
}

/// The integers that a result may be.
Result<Interval> boundsOf(const Pool& op) {
  if (!isQuantized(op.output)) return rangeOf(op.output.type);
  HEDDLE_ASSIGN(const Affine output, Affine::of(op.output));
  return output.boundsOf(op.limits);
}

/// The coordinate along `axis`, in the padded image, of the taps at `positions`.
Value coordinateOf(Builder& b, const Window& window, Value positions, int64_t axis) {
  return b.map(b.iota(shapeOf(positions), axis), positions, [&](Scalar place, Scalar position) {
    const int64_t width = window.taps[1];
    return place * window.strides[axis - 1] + (axis == 1 ? position / width : position % width);
  });
}

}  // namespace

Result<Value> averagePoolOf(Context& c, const Pool& op) {
  Builder& b = c.b;
  HEDDLE_ASSIGN(const Placement placement, placementOf(c, op));
  const Tensor& input = op.input;
  const Type stored = elementOf(input);
  if (kFloats.contains(input.type())) {
    return averagePool(b, widened(b, input), placement, [&](Scalar sum, Scalar count) {
      return op.limits.apply(sum / count).to(stored);
    });
  }
  HEDDLE_ASSIGN(const Interval bounds, boundsOf(op));
  const Expr taps = product(toExtents(op.window.taps));
  const Type accumulator = sumType(b, taps, bitsOf(input.type()));
  const Value wide = b.map(input, [&](Scalar x) { return convert(x, input.type(), accumulator); });
  return averagePool(b, wide, placement, [&](Scalar sum, Scalar count) {
    const auto [low, high] = bounds;
    if (c.exact() || accumulator.isInteger(64)) {
      return clamp(select(sum > 0, sum + count / 2, sum - count / 2) / count, low, high).to(stored);
    }
    // A quarter moves ties away from zero, and moves nothing else past one.
    const Scalar total = sum.to(b.getF32Type());
    const Scalar nudged = total + total.like(0.25).apply<math::CopySignOp>(total);
    return (nudged * (1 / count.to(b.getF32Type()))).quantize(stored, 0, low, high);
  });
}

Result<Value> l2PoolOf(Context& c, const Pool& op) {
  HEDDLE_ASSIGN(const Placement placement, placementOf(c, op));
  const Value squares = c.b.map(op.input, [](Scalar x) { return x * x; });
  return averagePool(c.b, squares, placement, [&](Scalar sum, Scalar count) {
    return op.limits.apply((sum / count).apply<math::SqrtOp>());
  });
}

Result<Value> maxPoolOf(Context& c, const Pool& op) {
  Builder& b = c.b;
  HEDDLE_ASSIGN(const Placement placement, placementOf(c, op));
  HEDDLE_ASSIGN(const Interval bounds, boundsOf(op));
  const ElementType type = op.input.type();
  const Value most =
      flipUnsigned(b, pool(b, flipUnsigned(b, op.input, type), Combiner::Max, placement), type);
  if (std::isinf(op.limits.low)) return most;
  return b.map(most, [&](Scalar x) {
    if (x.isFloat()) return op.limits.apply(x);
    return clamp(convert(x, type, b.getI32Type()), bounds.low, bounds.high).to(x.element());
  });
}

Result<Values> maxPoolWithPositions(Context& c, const Pool& op) {
  Builder& b = c.b;
  const Window& window = op.window;
  HEDDLE_ASSIGN(const Placement placement, placementOf(c, op));
  const ArrayRef<Expr> output = placement.output;
  const int64_t taps = window.taps[0] * window.taps[1];

  const Value positions = b.iota({1, output[1], output[2], taps, 1}, 3);
  const Value padded = b.pad(op.input, placement.low, placement.high,
                             graph::identityOf(Combiner::Max, elementOf(op.input)));
  const Value patches = b.gather(
      withUnitAxis(b, padded, 3),
      {coordinateOf(b, window, positions, 1), coordinateOf(b, window, positions, 2)}, {1, 2});
  const Value most = b.reduce(patches, Combiner::Max, {3});
  const Value candidates = b.map({patches, most, positions}, [&](ArrayRef<Scalar> x) {
    return select(x[0] == x[1], x[2], x[2].like(taps - 1));
  });
  const Value first = b.reshape(b.reduce(candidates, Combiner::Min, {3}), output);
  return Values{b.map(b.reshape(most, output), [&](Scalar x) { return op.limits.apply(x); }),
                first};
}

Result<Value> maxUnpool(Context& c, Value x, Value positions, const Window& window) {
  Builder& b = c.b;
  Extents shape = shapeOf(x);
  HEDDLE_ASSIGN(positions, c.withShape(positions, shape, "the list of positions"));
  HEDDLE_TRY(Placement::of(window, {shape.data(), shape.size()}).status());
  Values coordinates;
  for (const int64_t axis : {1, 2}) {
    const int64_t taps = window.taps[axis - 1];
    const int64_t excess = std::max<int64_t>(window.strides[axis - 1] - taps, 0);
    const Value before = sizeValue(b, floorDiv(max(shape[axis] - 1, 0) * excess, 2));
    coordinates.push_back(b.map(coordinateOf(b, window, positions, axis), before, std::minus<>()));
    shape[axis] *= taps;
  }
  return b.scatter(zeros(b, shape, elementOf(x)), x, coordinates, {1, 2});
}

Result<Value> maxUnpoolToOffsets(Context& c, Value x, Value offsets, const Window& window) {
  Builder& b = c.b;
  Extents shape = shapeOf(x);
  HEDDLE_ASSIGN(offsets, c.withShape(offsets, shape, "the list of offsets"));
  HEDDLE_TRY(Placement::of(window, {shape.data(), shape.size()}).status());
  const Extents rows = {shape[0], product(ArrayRef(shape).drop_front())};
  for (const int64_t axis : {1, 2}) {
    const int64_t stride = window.strides[axis - 1];
    shape[axis] *= stride;
    if (window.padding != Padding::kSame) {
      shape[axis] = max(shape[axis] + (window.taps[axis - 1] - stride), 0);
    }
  }
  const Expr image = product(ArrayRef(shape).drop_front());
  HEDDLE_ASSIGN(offsets, checkedIndices(c, b.reshape(offsets, rows), image));
  return b.reshape(
      b.scatter(zeros(b, {shape[0], image}, elementOf(x)), b.reshape(x, rows), offsets, {1}),
      shape);
}

Value localResponseNorm(Builder& b, Value x, int64_t radius, float bias, float alpha, float beta) {
  radius = std::min(radius, shapeOf(x).back().range().high);
  const Value squares =
      b.padAxis(b.map(x, [](Scalar y) { return y * y; }), rankOf(x) - 1, radius, radius);
  const Integers ones(rankOf(x), 1);
  Integers window = ones;
  window.back() = 2 * radius + 1;
  return b.map(x, b.pool(squares, Combiner::Add, window, ones, ones), [&](Scalar y, Scalar sum) {
    const Scalar base = sum * alpha + bias;
    if (beta == 0.5F) return y / base.apply<math::SqrtOp>();
    return y * base.apply<math::PowFOp>(base.like(-beta));
  });
}

}  // namespace heddle::ops
