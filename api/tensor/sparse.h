// Public. Tensors that are mostly zeros, stored as coordinates and values.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "api/tensor/tensor.h"

namespace heddle::tensor {

/// Entries in host memory. Those at the same coordinates add up.
struct SparseArray {
  Array indices;  ///< Integers, [entries, rank].
  Array values;   ///< [entries].
  Shape shape;
};

/// Each device holds the entries that lie in its part of the dense tensor.
///
/// They are kept in two dense tensors, so those can cross a Function's boundary, and the values can
/// have a gradient. With P the number of blocks along each dimension, `values` is [P..., capacity]
/// and `indices` is int32 [P..., capacity, rank], counted from the block's corner. An unused entry
/// has coordinates of -1. The capacity is a power of two, so that few counts need compiling.
class SparseTensor {
 public:
  /// From the parts of another SparseTensor of this shape and layout.
  static Result<SparseTensor> fromParts(Tensor indices, Tensor values, Shape shape, Layout layout);

  const Tensor& indices() const { return indices_; }
  const Tensor& values() const { return values_; }
  ElementType type() const { return values_.type(); }
  const Shape& shape() const { return shape_; }
  const Layout& layout() const { return layout_; }

 private:
  SparseTensor(Tensor indices, Tensor values, Shape shape, Layout layout)
      : indices_(std::move(indices)),
        values_(std::move(values)),
        shape_(std::move(shape)),
        layout_(std::move(layout)) {}

  Tensor indices_;
  Tensor values_;
  Shape shape_;
  Layout layout_;
};

/// Deals out entries that every process has in full.
Result<SparseTensor> sparseDistribute(const SparseArray& whole, const Layout& layout);
/// From one piece for each local device, with coordinates and a shape of its own.
Result<SparseTensor> sparsePack(const std::vector<SparseArray>& pieces, const Layout& layout);
/// The mirror of sparsePack.
Result<std::vector<SparseArray>> unpack(const SparseTensor& x);

Tensor toDense(const SparseTensor& x);
/// A sparse matrix times a dense matrix or vector.
Tensor matmul(const SparseTensor& a, const Tensor& b);

enum class Pooling : uint8_t {
  kSum,
  kMean,   ///< The sum, over the sum of the weights.
  kSqrtN,  ///< The sum, over the root of the sum of the weights' squares.
};

/// For each row of the sparse matrix `ids`, pools the rows of `table` that its values name. An
/// empty row gives zeros. `weights` has the same entries as `ids`, in the same order.
Tensor sparseEmbedding(const Tensor& table, const SparseTensor& ids,
                       Pooling pooling = Pooling::kSum,
                       const std::optional<SparseTensor>& weights = std::nullopt);

}  // namespace heddle::tensor
