// Operators that reduce, search, sort or accumulate along axes.
#pragma once

#include "compiler/operators/base/context.h"

namespace heddle::ops {

struct Reduce : Unary {
  Extents axes;  ///< Nonnegative. Symbolic ones must not repeat, unless the dimensions are kept.
  bool keepDims = false;
};

/// `reducer` combines along ascending axes, and keeps them with size 1.
Result<Value> reduceWith(Context& c, const Reduce& op,
                         function_ref<Value(Value x, ArrayRef<int64_t> axes)> reducer);
Result<Value> reduceOf(Context& c, const Reduce& op, Combiner combiner);
Result<Value> meanOf(Context& c, const Reduce& op);

/// The position of the first greatest or least element along an axis, which is dropped.
Result<Value> argBest(Context& c, const Tensor& input, const Tensor& axis, const TensorInfo& output,
                      Combiner best);
/// The `i32` positions of the k greatest elements of each row, in order. NaN is the least.
Result<Value> topK(Context& c, const Tensor& input, const Tensor& count);
Result<Value> cumulate(Context& c, const Tensor& input, const Tensor& axis, Combiner combiner,
                       bool exclusive, bool reverse);
/// The coordinates of the elements that are not zero, as an `i64` row for each.
Result<Value> nonzero(Context& c, const Tensor& input);
/// How many of `bounds` each element has reached.
Result<Value> bucketize(Context& c, const Tensor& input, ArrayRef<float> bounds);

}  // namespace heddle::ops
