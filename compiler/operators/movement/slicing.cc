// Operators that cut tensors apart, join them, and reorder their elements.
#include "compiler/operators/movement/movement.h"

namespace heddle::ops {

namespace {

Status requireInside(Context& c, const Expr& start, const Expr& count, const Expr& extent) {
  return c.require(min(min(start, count), extent - start - count),
                   "the slice does not lie inside the input");
}

/// The length of a forward slice with constant bounds, such as [1:-1], or at most 0 if it is empty.
/// This form names the extent once, so that it stays short along a chain of such slices.
std::optional<Expr> croppedSpan(const Stride& stride, const Expr& extent) {
  const Expr begin = stride.begin.value_or(0);
  if (!provablyAtMost(1, stride.step) || !begin.isConstant() || begin.constant() < 0)
    return std::nullopt;
  if (!stride.end) return extent - begin;
  if (!stride.end->isConstant()) return std::nullopt;
  return (stride.end->constant() < 0 ? extent + *stride.end : min(*stride.end, extent)) - begin;
}

/// Reverses the first `lengths` elements along `axis`. `lengths` broadcasts against the others.
Value reversePrefixes(Builder& b, Value value, int64_t axis, Value lengths) {
  const Value indices =
      b.map(counting(b, shapeOf(value)[axis], axis, rankOf(value)), lengths,
            [](Scalar i, Scalar length) { return select(i < length, length - 1 - i, i); });
  return b.gather(value, indices, {axis});
}

}  // namespace

Result<Value> slice(Context& c, const Tensor& input, const Tensor& begins, const Tensor& sizes) {
  HEDDLE_ASSIGN(Extents starts, sizesOf(c, begins, input.rank()));
  HEDDLE_ASSIGN(Extents shape, sizesOf(c, sizes, input.rank(), -1));
  const bool isData = !sizes.contents();
  for (auto [start, count, extent] : llvm::zip_equal(starts, shape, input.shape())) {
    if (isData || count == -1) count = choose(isLess(count, 0), extent - start, max(count, 0));
    HEDDLE_TRY(requireInside(c, start, count, extent));
    if (isData || !begins.contents()) count = asSymbol(c, count);
  }
  shape = storedShape(shape, input);
  starts.resize(shape.size());
  return c.b.slice(input, starts, shape);
}

Result<Value> strideAxis(Context& c, Value value, int64_t axis, const Stride& stride) {
  const Expr extent = shapeOf(value)[axis];
  const Expr backward = isLess(stride.step, 0);
  const Expr magnitude = max(stride.step, -stride.step);
  HEDDLE_TRY(c.require(magnitude - 1, "a stride is 0"));
  const auto place = [&](const Expr& index) {
    return min(max(index + extent * isLess(index, 0), -backward), extent - backward);
  };
  const Expr start = stride.begin ? place(*stride.begin) : backward * (extent - 1);
  Expr span = (stride.end ? place(*stride.end) : extent - backward * (extent + 1)) - start;
  if (const auto cropped = croppedSpan(stride, extent)) span = *cropped;
  if (stride.endIsLength && stride.end) span = *stride.end;
  Expr count = ceilDiv(max(span * (1 - 2 * backward), 0), magnitude);
  if (stride.endIsLength) {
    const Expr last = start + (count - 1) * stride.step;
    HEDDLE_TRY(c.require(min(count, 1) * min(min(start, last), extent - 1 - max(start, last)),
                         "the slice does not lie inside the input"));
  }
  if (stride.isData) count = asSymbol(c, count);
  Builder& b = c.b;
  if (stride.step.isConstant()) {
    return b.sliceAxis(value, axis, count == 0 ? 0 : start, count, stride.step.constant());
  }
  const Value indices = b.map(
      {sizeValue(b, start), counting(b, count, axis, rankOf(value)), sizeValue(b, stride.step)},
      [](ArrayRef<Scalar> x) { return x[0] + x[1] * x[2]; });
  return b.gather(value, indices, {axis});
}

Result<Value> indexAxis(Context& c, Value value, int64_t axis, const Expr& index) {
  const Expr extent = shapeOf(value)[axis];
  const Expr start = max(index + extent * isLess(index, 0), 0);
  HEDDLE_TRY(requireInside(c, start, 1, extent));
  return withoutAxis(c.b, c.b.sliceAxis(value, axis, start, 1), axis);
}

Result<Values> splitInto(Context& c, const AlongAxis& along, ArrayRef<Expr> sizes) {
  Expr total;
  for (const Expr& size : sizes) total += size;
  HEDDLE_TRY(c.requireEqual(total, along.extent(), "the sum of the parts and the input's size"));
  Values parts;
  Expr start;
  for (const Expr& size : sizes) {
    HEDDLE_TRY(requireInside(c, start, size, along.extent()));
    parts.push_back(along.restore(c.b, c.b.sliceAxis(along.value, along.axis, start, size)));
    start += size;
  }
  return parts;
}

Result<Value> concatenate(Context& c, Values parts, int64_t axis) {
  // Of sizes that are only equal at run time, the static one is kept.
  Extents shape = shapeOf(parts[0]);
  for (const Value part : parts) {
    if (rankOf(part) != std::ssize(shape)) return invalidArgument("the inputs differ in rank");
    for (auto [extent, other] : llvm::zip_equal(shape, shapeOf(part))) {
      if (!extent.isConstant() && other.isConstant()) extent = other;
    }
  }
  for (Value& part : parts) {
    shape[axis] = shapeOf(part)[axis];
    HEDDLE_ASSIGN(part, c.withShape(part, shape, "an input"));
  }
  return c.b.concat(parts, axis);
}

Result<Value> reverseAxes(Context& c, const Tensor& input, const Tensor& list) {
  const int64_t count = std::min(sizeOf(list).constant(), input.rank());
  HEDDLE_ASSIGN(const Extents axes, axesOf(c, list, count, input.rank()));
  Builder& b = c.b;
  Value value = input;
  for (int64_t axis = 0; axis < input.rank(); ++axis) {
    Expr isNamed;
    for (const Expr& named : axes) isNamed = max(isNamed, isEqual(named, axis));
    if (isNamed == 0) continue;
    value = isNamed == 1 ? b.reverse(value, axis)
                         : reversePrefixes(b, value, axis, sizeValue(b, isNamed * input.dim(axis)));
  }
  return value;
}

Result<Value> reverseSequences(Context& c, const Tensor& input, const Tensor& counts, int64_t axis,
                               int64_t batch) {
  HEDDLE_ASSIGN(axis, checkedAxis(axis, input.rank()));
  HEDDLE_ASSIGN(batch, checkedAxis(batch, input.rank()));
  if (axis == batch) return invalidArgument("the sequence axis is also the batch axis");
  HEDDLE_TRY(counts.expectType(kIndices));
  HEDDLE_ASSIGN(Value lengths, c.withShape(counts, {input.dim(batch)}, "the lengths"));
  Builder& b = c.b;
  lengths = b.map(lengths, [](Scalar length) { return maximum(length, 0); });
  HEDDLE_ASSIGN(lengths, checkedIndices(c, lengths, input.dim(axis) + 1));
  return reversePrefixes(b, input, axis, laidAlong(b, lengths, batch, input.rank()));
}

}  // namespace heddle::ops
