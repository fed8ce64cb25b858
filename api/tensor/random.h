// Public. Random tensors.
//
// There is no hidden state: an element follows from the seed and its row-major position alone, so
// no mesh or layout changes it, and each device computes only its own piece. A seed is an integer
// scalar. Another seed, or other bounds, do not compile the operation again.
#pragma once

#include "api/tensor/operations.h"

namespace heddle::tensor::random {

/// An independent seed for each integer in `data`, such as a step or the index of a layer.
Tensor fold(const Tensor& seed, const Tensor& data);

/// In [low, high), which are broadcast to `shape`. The type defaults to float32.
Tensor uniform(const Tensor& seed, const Shape& shape, const Tensor& low = 0,
               const Tensor& high = 1, const CreateOptions& options = {});
Tensor normal(const Tensor& seed, const Shape& shape, const Tensor& mean = 0,
              const Tensor& deviation = 1, const CreateOptions& options = {});
/// In [low, high). The type defaults to int64.
Tensor integers(const Tensor& seed, const Shape& shape, const Tensor& low, const Tensor& high,
                const CreateOptions& options = {});
/// True with the given probability. The type defaults to bool.
Tensor bernoulli(const Tensor& seed, const Shape& shape, const Tensor& probability = 0.5,
                 const CreateOptions& options = {});
/// 0 to `count` - 1, shuffled. The type defaults to int64.
Tensor permutation(const Tensor& seed, int64_t count, const CreateOptions& options = {});

/// Zeroes each element with probability `rate`, and scales the others to keep the mean.
Tensor dropout(const Tensor& seed, const Tensor& x, const Tensor& rate);

}  // namespace heddle::tensor::random
