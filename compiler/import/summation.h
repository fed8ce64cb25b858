// Long sums of floats.
#pragma once

#include "compiler/import/node.h"

namespace heddle::import {

/// `Builder::reduce`, except that a long float sum over several axes takes the last one first. One
/// running total would lose a digit or two over an image, most of all over a flat one.
inline Value reduceInStages(Builder& b, Value x, Combiner combiner, llvm::ArrayRef<int64_t> axes) {
  constexpr int64_t kLongSum = 1024;
  Expr count = 1;
  for (const int64_t axis : axes) count *= shapeOf(x)[axis];
  if (combiner == Combiner::Add && elementOf(x).isFloat() && !provablyAtMost(count, kLongSum)) {
    x = b.reduce(x, combiner, axes.back());
  }
  return b.reduce(x, combiner, axes);
}

}  // namespace heddle::import
