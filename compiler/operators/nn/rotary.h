// Rotary position embeddings.
#pragma once

#include "compiler/operators/base/shapes.h"

namespace heddle::ops {

/// Rotates the first pairs of features, along the last axis, by one angle each. A pair is two
/// neighbours if `interleaved`, and otherwise lies in the two halves of the rotated part. The
/// cosines and sines have the rank of `x`, and broadcast against it on the other axes.
Value rotaryEmbedding(Builder& b, Value x, Value cosines, Value sines, bool interleaved);

}  // namespace heddle::ops
