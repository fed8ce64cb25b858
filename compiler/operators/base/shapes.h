// Sizes, axes and indices, as operands give them and as operators build with them.
//
// A size, offset or axis that is only known at run time becomes a symbol, so each operator is
// written once, on expressions, and its conditions fold away when the operands are constant.
#pragma once

#include "compiler/operators/base/context.h"

namespace heddle::ops {

using Axes = llvm::SmallVector<int64_t>;

// Conditions, as expressions that are 1 or 0.

Expr isEqual(const Expr& a, const Expr& b);
/// Both choices must be nonnegative.
Expr choose(const Expr& condition, const Expr& ifTrue, const Expr& ifFalse);
/// The nonnegative entry at a position that may be symbolic.
Expr entryAt(ArrayRef<Expr> entries, const Expr& position);

/// One symbol for a size that depends on data. Offsets multiply sizes, and the code for a product
/// of sums grows exponentially with the rank.
Expr asSymbol(Context& c, const Expr& size);

// Operands.

/// The elements of a short integer input. Those that depend on data become new symbols, which
/// fail at run time if they are below `least`.
Result<Extents> sizesIn(Context& c, const Tensor& input, int64_t least = 0);
/// The `count` elements of an integer input, of either sign. Data is clamped to ±2^30.
Result<Extents> integersOf(Context& c, const Tensor& input, int64_t count);
/// The same for elements that must be at least `least`.
Result<Extents> sizesOf(Context& c, const Tensor& input, int64_t count, int64_t least = 0);
/// An input that holds a shape.
Result<Extents> shapeFrom(Context& c, const Tensor& input);
/// The `count` axes in an input, made nonnegative.
Result<Extents> axesOf(Context& c, const Tensor& input, int64_t count, int64_t rank);
/// An input of one element, of the same type as `like`, as a tensor of rank 0.
Result<Value> scalarOf(Context& c, const Tensor& input, const Tensor& like);
/// An input that must be present, of a type in `types` and of this shape.
Result<Value> shapedInput(Context& c, const Tensor& input, TypeSet types, ArrayRef<Expr> shape);
/// Fails at run time unless every index is in [0, extent). Gives them as `i32`.
Result<Value> checkedIndices(Context& c, Value indices, const Expr& extent);

/// Turns coordinates along the last axis of `indices` into checked offsets in the leading
/// dimensions of a tensor of shape `target`, which it then sees as a list of rows.
struct Rows {
  static Result<Rows> of(Context& c, Value indices, ArrayRef<Expr> target);

  Value offsets;      ///< [count, 1]
  Expr targetRows;    ///< The product of the leading dimensions.
  Extents rowShape;   ///< The other dimensions.
  Extents listShape;  ///< The shape of `indices` less its last axis, then `rowShape`.
};

/// A tensor and an axis to work along. If the axis is not constant, `value` is [before, axis,
/// after].
struct AlongAxis {
  static Result<AlongAxis> of(Context& c, const Tensor& input, const Tensor& axisInput);

  Expr extent() const { return shapeOf(value)[axis]; }
  /// Gives a result, which differs from `value` along the axis only, the input's other dimensions.
  Value restore(Builder& b, Value result) const;
  /// The same for a result of size 1 along the axis, which is dropped.
  Value drop(Builder& b, Value result) const;

  Value value;
  int64_t axis = 0;
  Extents inputShape;
  Expr inputAxis;
};

// Building.

/// `shape`, and the dimension that holds the parts if `tensor` is complex.
Extents storedShape(Extents shape, const Tensor& tensor);
Extents joined(std::initializer_list<ArrayRef<Expr>> parts);
Value withUnitAxis(Builder& b, Value value, int64_t axis);
Value withoutAxis(Builder& b, Value value, int64_t axis);
Value moveAxis(Builder& b, Value value, int64_t from, int64_t to);
Value swapLastAxes(Builder& b, Value matrices);
/// Reshapes to rank `rank`, with all elements along `axis`.
Value laidAlong(Builder& b, Value value, int64_t axis, int64_t rank);
/// 0, 1, ... along `axis` of a tensor whose other dimensions are 1.
Value counting(Builder& b, const Expr& count, int64_t axis, int64_t rank);
/// An `i32` of rank 0, for a map to read.
Value sizeValue(Builder& b, const Expr& size);
Value zeros(Builder& b, ArrayRef<Expr> shape, mlir::Type element);
/// Pads with `fill`, a tensor of rank 0 that need not be constant.
Value padWith(Builder& b, Value value, Value fill, ArrayRef<Expr> low, ArrayRef<Expr> high);
/// Puts `factors[i] - 1` copies of `fill` between neighbours along each axis i.
Value dilate(Builder& b, Value value, Value fill, ArrayRef<Expr> factors);
/// `offsets` plus `starts`, which are first clamped to [0, room].
Value windowIndices(Builder& b, Value starts, const Expr& room, Value offsets);

}  // namespace heddle::ops
