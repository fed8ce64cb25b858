// Pools over the spatial dimensions of [N, spatial..., C], on tensors of any encoding.
#pragma once

#include "compiler/operators/base/context.h"
#include "compiler/operators/elementwise/scalars.h"

namespace heddle::ops {

/// A quantized pool keeps its input's scale, whatever the output declares.
struct Pool : Unary {
  Window window;
  Limits limits;
};

Result<Value> averagePoolOf(Context& c, const Pool& op);
/// The root of the mean square.
Result<Value> l2PoolOf(Context& c, const Pool& op);
Result<Value> maxPoolOf(Context& c, const Pool& op);

/// Of a float image: the maxima, and each one's row-major position in its window as an `i32`.
Result<Values> maxPoolWithPositions(Context& c, const Pool& op);
/// Puts each element back at its position, among zeros.
Result<Value> maxUnpool(Context& c, Value x, Value positions, const Window& window);
/// The same for offsets into each image, whose size follows from the window.
Result<Value> maxUnpoolToOffsets(Context& c, Value x, Value offsets, const Window& window);

/// Divides by (bias + alpha * sum)^beta, for the sum of squares of the channels within `radius`.
Value localResponseNorm(Builder& b, Value x, int64_t radius, float bias, float alpha, float beta);

}  // namespace heddle::ops
