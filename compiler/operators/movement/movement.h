// Operators that only move elements. Sizes, axes and indices that are tensors may depend on data.
#pragma once

#include "compiler/operators/base/shapes.h"

namespace heddle::ops {

// Shapes.

/// One size may be -1. `isData` says that the sizes are symbols which might be.
Result<Value> reshapeTo(Context& c, const Tensor& input, Extents shape, bool isData);
/// With no axes, drops every size of 1.
Result<Value> squeeze(Context& c, const Tensor& input, Integers axes);
Result<Value> expandDims(Context& c, const Tensor& input, const Tensor& axis);
Result<Value> transpose(Context& c, const Tensor& input, const Tensor& order);
Result<Value> broadcastTo(Context& c, const Tensor& input, const Tensor& sizes);
/// The shape that two shapes broadcast to.
Result<Value> broadcastSizes(Context& c, const Tensor& first, const Tensor& second);
Result<Value> tile(Context& c, const Tensor& input, const Tensor& repeats);
Result<Value> range(Context& c, const Tensor& start, const Tensor& limit, const Tensor& step);
/// Between sizes of element, the last axis holds the parts of a wider one.
Result<Value> bitcast(Context& c, const Tensor& input, const TensorInfo& output);

// Slices.

/// A size of -1 reaches the end.
Result<Value> slice(Context& c, const Tensor& input, const Tensor& begins, const Tensor& sizes);

/// A slice of one axis, as in Python: an absent bound reaches as far as it can.
struct Stride {
  std::optional<Expr> begin;
  std::optional<Expr> end;
  Expr step;
  bool endIsLength = false;
  bool isData = false;  ///< Whether any of them depends on data.
};

Result<Value> strideAxis(Context& c, Value value, int64_t axis, const Stride& stride);
/// Takes one position and drops the axis. A negative index counts from the end.
Result<Value> indexAxis(Context& c, Value value, int64_t axis, const Expr& index);
Result<Values> splitInto(Context& c, const AlongAxis& along, ArrayRef<Expr> sizes);
Result<Value> concatenate(Context& c, Values parts, int64_t axis);
Result<Value> reverseAxes(Context& c, const Tensor& input, const Tensor& list);
/// For each position along `batch`, reverses that many elements along `axis`.
Result<Value> reverseSequences(Context& c, const Tensor& input, const Tensor& counts, int64_t axis,
                               int64_t batch);

// Padding. `paddings` and `crops` are [axes, 2].

/// `fill` has rank 0.
Result<Value> padConstant(Context& c, const Tensor& input, const Tensor& paddings, Value fill);
/// Without `repeatsEdge`, the mirror stands on the outermost element.
Result<Value> padMirrored(Context& c, const Tensor& input, const Tensor& paddings,
                          bool repeatsEdge);
/// Dilates by `factors`, then pads. A negative padding crops.
Result<Value> spread(Context& c, Value input, Value fill, ArrayRef<int64_t> factors,
                     ArrayRef<int64_t> low, ArrayRef<int64_t> high);
/// These four take images with channels last. The blocks come before the channels or the batch.
Result<Value> spaceToDepth(Context& c, const Tensor& input, const Expr& block);
Result<Value> depthToSpace(Context& c, const Tensor& input, const Expr& block);
Result<Value> spaceToBatch(Context& c, const Tensor& input, const Tensor& blocks,
                           const Tensor& paddings, Value fill);
Result<Value> batchToSpace(Context& c, const Tensor& input, const Tensor& blocks,
                           const Tensor& crops);

// Indexing. An index out of range fails at run time, unless noted.

/// NumPy's `take`, where the first `batch` dimensions of the positions are also the source's.
Result<Value> gather(Context& c, const Tensor& source, const Tensor& positions, int64_t axis,
                     int64_t batch);
/// The last axis of `indices` holds coordinates.
Result<Value> gatherNd(Context& c, const Tensor& input, const Tensor& indices);
/// Rows of a table. If the output is float and the table is not, only those rows are dequantized,
/// as signed numbers with no zero point.
Result<Value> embeddingLookup(Context& c, const Tensor& indices, const Tensor& table,
                              const TensorInfo& output);
/// Adds into zeros.
Result<Value> scatterNd(Context& c, const Tensor& indices, const Tensor& terms,
                        const Tensor& sizes);
Result<Value> sparseToDense(Context& c, const Tensor& coordinates, const Tensor& sizes,
                            const Tensor& entries, const Tensor& rest);
/// Combines the rows that have the same id. Those with a negative one are dropped.
Result<Value> unsortedSegments(Context& c, const Tensor& data, const Tensor& ids,
                               const Tensor& segments, Combiner combiner);
Result<Value> segmentSum(Context& c, const Tensor& data, const Tensor& ids);
/// The offsets are clamped, so that the update fits.
Result<Value> updateSlice(Context& c, const Tensor& base, const Tensor& update,
                          const Tensor& offsets);
Result<Value> oneHot(Context& c, const Tensor& indices, const Tensor& classes,
                     const Tensor& onValue, const Tensor& offValue, int64_t axis);
Result<Value> matrixDiag(Context& c, const Tensor& input);
Result<Value> matrixSetDiag(Context& c, const Tensor& input, const Tensor& entries);

}  // namespace heddle::ops
