// Softmax, norms, and what is built on them. Each takes any float type, computes in at least f32,
// and gives the type of its input.
#pragma once

#include "compiler/operators/base/types.h"

namespace heddle::ops {

/// Each element less the greatest along `axis`: a shift that no softmax or its gradient notices.
Value belowPeak(Builder& b, Value x, int64_t axis);

/// Of `beta * x`.
Value softmax(Builder& b, Value x, int64_t axis, double beta = 1);
Value logSoftmax(Builder& b, Value x, int64_t axis);
/// The same with one more sum, for which results near 0 keep their digits.
Value preciseLogSoftmax(Builder& b, Value x, int64_t axis);
/// The loss of each example, for `logits` [..., classes] and checked `i32` labels [...].
Value crossEntropy(Builder& b, Value logits, Value labels);

struct Norm {
  double epsilon = 1e-5;  ///< Added to the variance.
  bool centers = true;    ///< Without this, it is an RMS norm.
  /// A product and a sum that follow, where they are not null. Both broadcast against the input.
  Value scale;
  Value bias;
};

/// To mean 0 and variance 1 along `axes`.
Value layerNorm(Builder& b, Value x, ArrayRef<int64_t> axes, const Norm& norm);
/// Of [N, spatial..., C], for each example and each of `groups` equal runs of channels.
Value groupNorm(Builder& b, Value x, int64_t groups, const Norm& norm);

struct Attention {
  /// What the leading dimensions of the queries, keys and values broadcast to.
  Extents batch;
  /// Null, or broadcast to [batch..., queries, keys]. Bools say which keys a query sees; floats are
  /// added to the scores.
  Value mask;
  bool causal = false;          ///< Query i sees keys 0 to i.
  std::optional<double> scale;  ///< Of the scores. Unset: 1 / sqrt(depth).
  double softcap = 0;  ///< If positive, the scaled scores go through softcap * tanh(x / softcap).

  /// The scores when scaled, when capped and when masked, and then the weights.
  using Stages = std::array<Value, 4>;
  Stages* stages = nullptr;  ///< Filled in, unless it is null.
};

/// softmax(scale * queries keys^T) values, for [..., M, D], [..., L, D] and [..., L, E]. A query
/// that sees no key gives zeros.
Value attend(Builder& b, Value queries, Value keys, Value values, const Attention& options);

}  // namespace heddle::ops
