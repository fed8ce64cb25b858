// Public. The operations of neural networks.
//
// Integers are promoted to float32, except by relu, conv and maxPool. With 16-bit floats, sums and
// statistics are made in float32. Channels come last.
#pragma once

#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "api/tensor/operations.h"

namespace heddle::tensor::nn {

Tensor relu(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor silu(const Tensor& x);
/// `approximate` uses tanh in place of erf.
Tensor gelu(const Tensor& x, bool approximate = false);

Tensor softmax(const Tensor& x, int64_t axis = -1);
Tensor logSoftmax(const Tensor& x, int64_t axis = -1);
/// The loss of each example, for `logits` [..., classes] and integer `labels` [...]. A label that
/// is no class fails the result when it is computed.
Tensor crossEntropy(const Tensor& logits, const Tensor& labels);

/// What follows a normalization: a product with `scale`, then a sum with `bias`.
struct NormOptions {
  std::optional<Tensor> scale;
  std::optional<Tensor> bias;
  double epsilon = 1e-5;  ///< Added to the variance.
};

/// To mean 0 and variance 1 along `axes`. Over all but the last, it is batch normalization.
Tensor layerNorm(const Tensor& x, const NormOptions& options = {}, const Integers& axes = {-1});
/// To a mean square of 1 along `axes`.
Tensor rmsNorm(const Tensor& x, const NormOptions& options = {}, const Integers& axes = {-1});
/// Of [N, spatial..., C], for each example and each of `groups` runs of channels.
Tensor groupNorm(const Tensor& x, int64_t groups, const NormOptions& options = {});

struct AttentionOptions {
  /// Broadcast to [..., queries, keys]. Bools say which keys a query sees; floats are added to the
  /// scores. A query that sees no key gives zeros.
  std::optional<Tensor> mask;
  bool causal = false;          ///< Query i sees keys 0 to i.
  std::optional<double> scale;  ///< Of the scores. Unset: 1 / sqrt(depth).
};

/// softmax(scale * query key^T) value, for [..., queries, depth], [..., keys, depth] and
/// [..., keys, features]. The leading dimensions are broadcast, which lets heads share keys.
Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options = {});

/// As much padding as gives ceil(size / stride) results, with the odd element at the end.
struct Same {};
/// Or the elements before and after. Empty stands for none.
using Padding = std::variant<std::vector<std::pair<int64_t, int64_t>>, Same>;

/// Each list has an entry for each spatial dimension, or one for all.
struct Window {
  /// Empty stands for 1 in a convolution, and for the window's size in a pool.
  Integers strides;
  Integers dilations;
  Padding padding;
};

/// Cross-correlates [N, spatial..., C] with [taps..., C / groups, F] into [N, spatial..., F].
Tensor conv(const Tensor& x, const Tensor& filter, const Window& window = {}, int64_t groups = 1);
/// Over the spatial dimensions of [N, spatial..., C]. Padding takes no part in either.
Tensor maxPool(const Tensor& x, const Integers& size, const Window& window = {});
Tensor averagePool(const Tensor& x, const Integers& size, const Window& window = {});

}  // namespace heddle::tensor::nn
