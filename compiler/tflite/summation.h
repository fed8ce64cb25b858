// Long sums.
#pragma once

#include "compiler/tflite/node.h"

namespace heddle::import {

/// `Builder::reduce`, except that a long float sum over several axes takes the last one first.
/// That stage has many results, so threads share it, and it can follow its producer row by row.
inline Value reduceInStages(Builder& b, Value x, Combiner combiner, llvm::ArrayRef<int64_t> axes) {
  constexpr int64_t kLongSum = 1024;
  Expr count = 1;
  for (const int64_t axis : axes) count *= shapeOf(x)[axis];
  if (combiner == Combiner::Add && elementOf(x).isFloat() && !provablyAtMost(count, kLongSum)) {
    x = b.reduce(x, combiner, axes.back());
  }
  return b.reduce(x, combiner, axes);
}

/// The type that holds any sum of `count` integers of `bits` bits and a sign, with a bit to spare.
inline mlir::Type sumType(Builder& b, const Expr& count, int bits) {
  return provablyAtMost(count, int64_t{1} << (30 - bits)) ? b.getI32Type() : b.getI64Type();
}

}  // namespace heddle::import
