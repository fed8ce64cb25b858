#include "compiler/onnx/sequence.h"

#include "compiler/operators/math/reduction.h"
#include "compiler/operators/movement/movement.h"

namespace heddle::onnx {

namespace {

Extents largest(Extents shape, ArrayRef<Expr> other) {
  for (auto [extent, size] : llvm::zip_equal(shape, other)) extent = max(extent, size);
  return shape;
}

/// Pads the last axes of `x` to `shape`.
Value paddedTo(Builder& b, Value x, ArrayRef<Expr> shape) {
  const Extents from = shapeOf(x);
  const Extents to = joined({ArrayRef(from).drop_back(shape.size()), shape});
  Extents high;
  for (auto [have, want] : llvm::zip_equal(from, to)) high.push_back(want - have);
  return b.pad(x, Extents(high.size()), high);
}

/// Without the row at `place`, or with `row` there.
Value spliced(Builder& b, Value rows, const Expr& place, Value row = {}) {
  const Expr rest = row ? place : place + 1;
  Values parts = {b.sliceAxis(rows, 0, 0, place)};
  if (row) parts.push_back(withUnitAxis(b, row, 0));
  parts.push_back(b.sliceAxis(rows, 0, rest, shapeOf(rows)[0] - rest));
  return b.concat(parts, 0);
}

/// A row of sizes has one more, so that a scalar's is not empty.
Value sizesRow(Builder& b, ArrayRef<Expr> shape) {
  return b.sizes(joined({shape, {1}}), b.getI32Type());
}

}  // namespace

std::optional<Extents> Sequence::elementShape() const {
  if (stack_) return llvm::to_vector(llvm::drop_begin(shapeOf(stack_)));
  if (elements_.empty()) return std::nullopt;
  Extents shape = shapeOf(elements_.front());
  for (const Value element : elements_) shape = largest(shape, shapeOf(element));
  return shape;
}

Values Sequence::stacked(Builder& b, ArrayRef<Expr> like) const {
  const auto fixed = [](const Expr& extent) { return Expr(extent.asConstant().value_or(0)); };
  const Extents shape = elementShape().value_or(llvm::map_to_vector(like, fixed));
  if (stack_ && sizes_) return {stack_, sizes_};
  if (elements_.empty()) {
    return {stack_ ? stack_ : zeros(b, joined({{0}, shape}), storageType(b.getContext(), type_)),
            b.broadcast(sizesRow(b, shape), {count(), std::ssize(shape) + 1})};
  }
  Values rows, sizes;
  for (const Value element : elements_) {
    rows.push_back(withUnitAxis(b, paddedTo(b, element, shape), 0));
    sizes.push_back(withUnitAxis(b, sizesRow(b, shapeOf(element)), 0));
  }
  return {b.concat(rows, 0), b.concat(sizes, 0)};
}

Result<Expr> Sequence::placeOf(Context& c, const Expr& position, const Expr& limit) const {
  const Expr place = position + count() * isLess(position, 0);
  HEDDLE_TRY(c.require(limit == -1 ? limit : min(place, limit - place),
                       "the position is outside the sequence"));
  return place;
}

Result<Value> Sequence::at(Context& c, Expr position) const {
  Builder& b = c.b;
  HEDDLE_ASSIGN(const Expr place, placeOf(c, position, count() - 1));
  if (!stack_ && place.isConstant()) return elements_[place.constant()];
  const Values parts = stacked(b);
  Extents shape = *elementShape();
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    const auto isFull = [&, i = axis, size = extent](Value x) { return shapeOf(x)[i] == size; };
    if (!sizes_ && llvm::all_of(elements_, isFull)) continue;
    extent = c.defineDim(b.slice(parts[1], {place, axis}, {1, 1}));
  }
  return withoutAxis(
      b, b.slice(parts[0], joined({place, Extents(shape.size())}), joined({{1}, shape})), 0);
}

Result<Sequence> Sequence::inserted(Context& c, Value element, Expr position) const {
  Builder& b = c.b;
  HEDDLE_ASSIGN(const Expr place, placeOf(c, position, count()));
  const Extents own = shapeOf(element), known = elementShape().value_or(own);
  if (known.size() != own.size())
    return unsupported("the tensors of a sequence must have one rank");
  if (!stack_ && place.isConstant()) {
    Values elements = elements_;
    elements.insert(elements.begin() + place.constant(), element);
    return Sequence(type_, elements);
  }
  const Values parts = stacked(b, own);
  const Extents shape = largest(known, own);
  return Sequence(type_,
                  spliced(b, paddedTo(b, parts[0], shape), place, paddedTo(b, element, shape)),
                  spliced(b, parts[1], place, sizesRow(b, own)));
}

Result<Sequence> Sequence::erased(Context& c, Expr position) const {
  HEDDLE_ASSIGN(const Expr place, placeOf(c, position, count() - 1));
  if (!stack_ && place.isConstant()) {
    Values elements = elements_;
    elements.erase(&elements[place.constant()]);
    return Sequence(type_, elements);
  }
  const Values parts = stacked(c.b);
  return Sequence(type_, spliced(c.b, parts[0], place), spliced(c.b, parts[1], place));
}

Result<Value> Sequence::concatenated(Context& c, int64_t axis, bool isNewAxis) const {
  Builder& b = c.b;
  HEDDLE_TRY(c.require(count() - 1, "the sequence is empty"));
  Extents shape = *elementShape();
  const int64_t rank = std::ssize(shape);
  HEDDLE_ASSIGN(axis, checkedAxis(axis, rank + isNewAxis));
  if (!stack_) {
    return concatenate(
        c,
        llvm::map_to_vector(elements_,
                            [&](Value x) { return isNewAxis ? withUnitAxis(b, x, axis) : x; }),
        axis);
  }
  if (sizes_) {
    const Value fits = b.map(
        {sizes_, sizesRow(b, shape), b.iota({rank + 1}, 0)},
        [&](ArrayRef<Scalar> x) { return (x[0] == x[1]) | (x[2] == (isNewAxis ? -1 : axis)); });
    HEDDLE_TRY(c.check(fits, "the tensors of the sequence differ in shape"));
  }
  const Value moved = moveAxis(b, stack_, 0, axis);
  if (isNewAxis) return moved;
  const Expr longest = shape[axis];
  shape[axis] *= count();
  const Value padded = b.reshape(moved, shape);
  if (!sizes_) return padded;
  const Value isReal =
      b.map(counting(b, longest, 1, 2), b.sliceAxis(sizes_, 1, axis, 1), std::less<>());
  HEDDLE_ASSIGN(const Value places, nonzero(c, tensorOf(laidAlong(b, isReal, 0, 1), kBool)));
  return b.gather(padded, laidAlong(b, b.convert(places, b.getI32Type()), axis, rank), {axis});
}

}  // namespace heddle::onnx
