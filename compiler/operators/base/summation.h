// Long sums, and their counts.
#pragma once

#include "compiler/operators/base/types.h"

namespace heddle::ops {

/// How many elements each result of a reduction over `axes` combines.
inline Expr countAlong(Value x, ArrayRef<int64_t> axes) {
  Expr count = 1;
  for (const int64_t axis : axes) count *= shapeOf(x)[axis];
  return count;
}

/// Maps `function` over the elements of `x`, with `count` as an `i64`.
inline Value withCount(Builder& b, Value x, const Expr& count,
                       function_ref<Scalar(Scalar, Scalar)> function) {
  if (!count.isConstant()) return b.map(x, b.reshape(b.sizes(count, b.getI64Type()), {}), function);
  return b.map(
      x, [&](Scalar y) { return function(y, y.constant(b.getI64IntegerAttr(count.constant()))); });
}

/// `Builder::reduce`, except that a long float sum over several axes takes the last one first.
/// That stage has many results, so threads share it, and it can follow its producer row by row.
inline Value reduceInStages(Builder& b, Value x, Combiner combiner, ArrayRef<int64_t> axes) {
  constexpr int64_t kLongSum = 1024;
  if (combiner == Combiner::Add && elementOf(x).isFloat() &&
      !provablyAtMost(countAlong(x, axes), kLongSum)) {
    x = b.reduce(x, combiner, axes.back());
  }
  return b.reduce(x, combiner, axes);
}

/// The type that holds any sum of `count` integers of `bits` bits and a sign, with a bit to spare.
inline mlir::Type sumType(Builder& b, const Expr& count, int bits) {
  return provablyAtMost(count, int64_t{1} << (30 - bits)) ? b.getI32Type() : b.getI64Type();
}

}  // namespace heddle::ops
