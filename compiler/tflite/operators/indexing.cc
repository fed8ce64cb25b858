// Operators that read or write at positions that data chooses.

#include "compiler/tflite/movement.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/scope.h"

namespace heddle::import {

using llvm::ArrayRef;

namespace {

/// NumPy's `take` of checked indices, whose first `batch` dimensions are also the source's.
Value take(Builder& b, Value source, Value indices, int64_t axis, int64_t batch = 0) {
  const Extents from = shapeOf(source), listed = shapeOf(indices);
  const ArrayRef<Expr> list = ArrayRef(listed).drop_front(batch);
  Extents aligned(ArrayRef(from).take_front(batch));
  aligned.resize(from.size(), 1);
  aligned[axis] = product(list);
  return b.reshape(
      b.gather(source, b.reshape(indices, aligned), {axis}),
      joined({ArrayRef(from).take_front(axis), list, ArrayRef(from).drop_front(axis + 1)}));
}

Status importGather(Node& node) {
  const auto& options = node.options<schema::GatherOptions>();
  const Tensor &source = node.input(0), &positions = node.input(1);
  HEDDLE_TRY(node.expectType(1, {kInt16, kIndices}));
  HEDDLE_ASSIGN(const int64_t axis, Node::axis(options.axis(), source.rank()));
  const int64_t batch = options.batch_dims() + (options.batch_dims() < 0 ? positions.rank() : 0);
  if (batch < 0 || batch > std::min(axis, positions.rank())) {
    return invalidArgument("there cannot be {} batch dimensions", options.batch_dims());
  }
  for (int64_t i = 0; i < batch; ++i) {
    HEDDLE_TRY(node.requireEqual(source.dim(i), positions.dim(i), "the batch sizes"));
  }
  Builder& b = node.b;
  if (const auto index = positions.rank() == 0 ? node.contents(1) : std::nullopt) {
    HEDDLE_TRY(node.require(index->front(), "the index is negative"));
    HEDDLE_TRY(node.require(source.dim(axis) - 1 - index->front(), "the index is out of range"));
    return node.setOutput(withoutAxis(b, b.sliceAxis(source, axis, index->front(), 1), axis));
  }
  HEDDLE_ASSIGN(const Value indices, checkedIndices(node, positions, source.dim(axis)));
  return node.setOutput(take(b, source, indices, axis, batch));
}

Status importGatherNd(Node& node) {
  HEDDLE_TRY(node.expectType(1, {kInt16, kIndices}));
  HEDDLE_ASSIGN(const Rows rows, Rows::of(node, node.input(1), node.input(0).shape()));
  Builder& b = node.b;
  const Value source = b.reshape(node.input(0), {rows.targetRows, product(rows.rowShape)});
  return node.setOutput(b.reshape(b.gather(source, rows.offsets, {0}), rows.listShape));
}

/// The scales of a quantized table, as [rows or 1, blocks].
Result<Value> tableScales(Node& node, const Tensor& table) {
  if (const auto& blocks = table.info->blocks) {
    HEDDLE_TRY(node.expectRank(1, 2));
    HEDDLE_TRY(
        node.require(-mod(table.dim(1), blocks->blockSize), "rows do not hold whole blocks"));
    HEDDLE_ASSIGN(const Tensor scales, node.scope().tensor(blocks->scales));
    return node.reshape(scales, {table.dim(0), floorDiv(table.dim(1), blocks->blockSize)});
  }
  const Quantization& quantization = table.quantization();
  const int64_t count = std::ssize(quantization.scales);
  if (count != 1 && (quantization.axis != 0 || table.dim(0) != count)) {
    return invalidArgument("the table must have one scale, or one for each row");
  }
  return node.b.constantOf<float>({count, 1}, node.b.getF32Type(), quantization.scales);
}

Status importEmbeddingLookup(Node& node) {
  const Tensor& table = node.input(1);
  HEDDLE_TRY(node.expectType(0, kInt32));
  HEDDLE_TRY(node.expectRank(0, 1));
  HEDDLE_TRY(node.expectRank(1, 2, tflite::kMaxRank));
  HEDDLE_ASSIGN(const Value ids, checkedIndices(node, node.input(0), table.dim(0)));
  Builder& b = node.b;
  const Value rows = take(b, table, ids, 0);
  const ElementType type = node.output().type;
  if (type == table.type() || !kFloats.contains(type)) return node.setOutput(rows);

  // Only the rows that are read are dequantized. As in LiteRT, uint8 tables hold signed bytes, and
  // zero points are ignored.
  HEDDLE_TRY(node.expectType(1, {kInt2, kInt4, kInt8, kUInt8}));
  HEDDLE_ASSIGN(const Value scales, tableScales(node, table));
  const Extents shape = shapeOf(rows);
  const Expr blocks = shapeOf(scales)[1];
  const Expr blockSize = floorDiv(product(ArrayRef(shape).drop_front()), blocks);
  const Value real =
      b.map(b.reshape(rows, {shape[0], blocks, blockSize}),
            withUnitAxis(b, take(b, scales, ids, 0), 2), [&](Scalar x, Scalar scale) {
              const mlir::Type f32 = b.getF32Type();
              return (x.to(f32) * scale.to(f32)).to(node.storage(type));
            });
  return node.setOutput(b.reshape(real, shape));
}

/// Writes `updates` over rows of a tensor that is otherwise `fill`.
Value scatterRows(Builder& b, Value fill, const Rows& rows, Value updates,
                  std::optional<Combiner> combiner) {
  const Expr width = product(rows.rowShape);
  return b.scatter(b.broadcast(fill, {rows.targetRows, width}),
                   b.reshape(updates, {sizeOf(rows.offsets), width}), rows.offsets, {0}, combiner);
}

Status importScatterNd(Node& node) {
  HEDDLE_TRY(node.expectType(0, kIndices));
  HEDDLE_ASSIGN(const Extents shape, shapeFrom(node, 2));
  HEDDLE_ASSIGN(const Rows rows, Rows::of(node, node.input(0), shape));
  HEDDLE_ASSIGN(const Value updates, node.withShape(node.input(1), rows.listShape, "the updates"));
  Builder& b = node.b;
  const Value sums = scatterRows(b, zeros(b, {}, elementOf(updates)), rows, updates, Combiner::Add);
  return node.setOutput(b.reshape(sums, shape));
}

Status importSparseToDense(Node& node) {
  HEDDLE_TRY(node.expectType(0, kIndices));
  HEDDLE_TRY(node.expectRank(0, 0, 2));
  HEDDLE_ASSIGN(const Extents shape, shapeFrom(node, 1));
  Builder& b = node.b;
  const Value indices =
      node.input(0).rank() == 2 ? node.input(0) : laidAlong(b, node.input(0), 0, 2);
  HEDDLE_ASSIGN(const Rows rows, Rows::of(node, indices, shape));
  if (!rows.rowShape.empty())
    return invalidArgument("an index must have a coordinate for each axis");
  Value values = node.input(2);
  if (rankOf(values) == 0) values = b.broadcast(values, rows.listShape);
  HEDDLE_ASSIGN(values, node.withShape(values, rows.listShape, "the values"));
  HEDDLE_ASSIGN(const Value fill, scalarOf(node, 3, 2));
  return node.setOutput(b.reshape(scatterRows(b, fill, rows, values, std::nullopt), shape));
}

/// What a segment holds before anything joins it. LiteRT's extremes are finite.
mlir::TypedAttr emptySegment(Builder& b, Combiner combiner, mlir::Type element) {
  if (!element.isF32() || (combiner != Combiner::Max && combiner != Combiner::Min)) {
    return graph::identityOf(combiner, element);
  }
  const float largest = std::numeric_limits<float>::max();
  return b.getF32FloatAttr(combiner == Combiner::Max ? -largest : largest);
}

/// Rows with a negative id are dropped.
Status combineSegments(Node& node, Combiner combiner, const Expr& count) {
  const Tensor &data = node.input(0), &ids = node.input(1);
  HEDDLE_TRY(node.expectRank(1, 0, data.rank()));
  for (int64_t i = 0; i < ids.rank(); ++i) {
    HEDDLE_TRY(node.requireEqual(data.dim(i), ids.dim(i), "the sizes of the data and the ids"));
  }
  Builder& b = node.b;
  const Extents row = llvm::to_vector(llvm::drop_begin(data.shape(), ids.rank()));
  const Rows rows{laidAlong(b, ids, 0, 2), count, row, {}};
  const Value fill = b.splat({}, emptySegment(b, combiner, elementOf(data)));
  return node.setOutput(
      b.reshape(scatterRows(b, fill, rows, data, combiner), joined({{count}, row})));
}

template <Combiner kCombiner>
Status importUnsortedSegment(Node& node) {
  HEDDLE_TRY(node.expectType(1, kInt32));
  HEDDLE_ASSIGN(const Extents count, sizesOf(node, 2, 1));
  const Value inside = node.b.map(node.input(1), sizeValue(node.b, count[0]),
                                  [](Scalar id, Scalar limit) { return id < limit; });
  HEDDLE_TRY(node.check(inside, "an id is not below the number of segments"));
  return combineSegments(node, kCombiner, count[0]);
}

Status importSegmentSum(Node& node) {
  HEDDLE_TRY(node.expectType(1, kInt32));
  HEDDLE_TRY(node.expectRank(1, 1));
  Builder& b = node.b;
  const Expr length = node.input(1).dim(0);
  const Value padded = b.padAxis(node.input(1), 0, 1, 0, b.getI32IntegerAttr(-1));
  const Value inOrder =
      b.map(node.input(1), b.sliceAxis(padded, 0, 0, length), [](Scalar id, Scalar previous) {
        return (id >= 0) & ((id == previous) | (id - 1 == previous));
      });
  HEDDLE_TRY(node.check(inOrder, "the ids must count up from 0, with no gaps"));
  const Value count = b.map(b.sliceAxis(padded, 0, length, 1), [](Scalar id) { return id + 1; });
  return combineSegments(node, Combiner::Add, node.defineDim(count));
}

Status importDynamicUpdateSlice(Node& node) {
  const Tensor& base = node.input(0);
  const int64_t rank = base.rank();
  HEDDLE_TRY(node.expectType(1, base.type()));
  HEDDLE_TRY(node.expectRank(1, rank));
  HEDDLE_TRY(node.expectType(2, kIndices));
  HEDDLE_ASSIGN(const Value starts, node.withShape(node.input(2), {rank}, "the start indices"));
  Builder& b = node.b;
  Values indices;
  Axes axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Expr extent = node.input(1).dim(axis), room = base.dim(axis) - extent;
    HEDDLE_TRY(node.require(room, "the update is larger than the operand"));
    if (room == 0) continue;
    axes.push_back(axis);
    indices.push_back(
        windowIndices(b, b.sliceAxis(starts, 0, axis, 1), room, counting(b, extent, axis, rank)));
  }
  return node.setOutput(axes.empty() ? node.input(1)
                                     : b.scatter(base, node.input(1), indices, axes));
}

/// `on` where the two are equal, and `off` elsewhere.
Value whereEqual(Builder& b, Value left, Value right, Value on, Value off) {
  return b.map({left, right, on, off},
               [](ArrayRef<Scalar> x) { return select(x[0] == x[1], x[2], x[3]); });
}

Status importOneHot(Node& node) {
  HEDDLE_TRY(node.expectType(0, kIndices));
  const int64_t rank = node.input(0).rank() + 1;
  HEDDLE_ASSIGN(const int64_t axis, Node::axis(node.options<schema::OneHotOptions>().axis(), rank));
  HEDDLE_ASSIGN(const Extents depth, sizesOf(node, 1, 1));
  HEDDLE_ASSIGN(const Value on, scalarOf(node, 2, 2));
  HEDDLE_ASSIGN(const Value off, scalarOf(node, 3, 2));
  Builder& b = node.b;
  const Value hot = withUnitAxis(b, b.convert(node.input(0), b.getI32Type()), axis);
  return node.setOutput(whereEqual(b, hot, counting(b, depth[0], axis, rank), on, off));
}

/// `diagonal` has an element for each row of `matrices`.
Value withDiagonal(Builder& b, Value matrices, Value diagonal) {
  const Extents shape = shapeOf(matrices);
  const int64_t rank = std::ssize(shape);
  return whereEqual(b, b.iota(shape, rank - 2), b.iota(shape, rank - 1),
                    withUnitAxis(b, diagonal, rank - 1), matrices);
}

Status importMatrixDiag(Node& node) {
  HEDDLE_TRY(node.expectRank(0, 1, tflite::kMaxRank - 1));
  const Extents shape = node.input(0).shape();
  const Value blank = zeros(node.b, joined({shape, shape.back()}), elementOf(node.input(0)));
  return node.setOutput(withDiagonal(node.b, blank, node.input(0)));
}

Status importMatrixSetDiag(Node& node) {
  HEDDLE_TRY(node.expectRank(0, 2, tflite::kMaxRank));
  HEDDLE_TRY(node.expectType(1, node.input(0).type()));
  Extents shape = node.input(0).shape();
  const Expr columns = shape.pop_back_val(), rows = shape.back();
  shape.back() = min(rows, columns);
  HEDDLE_ASSIGN(Value diagonal, node.reshape(node.input(1), shape));
  diagonal = node.b.padAxis(diagonal, std::ssize(shape) - 1, 0, rows - shape.back());
  return node.setOutput(withDiagonal(node.b, node.input(0), diagonal));
}

constexpr TypeSet kSegmentTypes = {kInt32, kFloat32};

constexpr OperatorRow kIndexingRows[] = {
    {"DYNAMIC_UPDATE_SLICE", importDynamicUpdateSlice, 3, kPlain},
    {"EMBEDDING_LOOKUP", importEmbeddingLookup, 2, kPlain, 1, 1},
    {"GATHER", importGather, 2, kMovable},
    {"GATHER_ND", importGatherNd, 2, {kPlain, kString}},
    {"MATRIX_DIAG", importMatrixDiag, 1, kPlain},
    {"MATRIX_SET_DIAG", importMatrixSetDiag, 2, kPlain},
    {"ONE_HOT", importOneHot, 4, kPlain, 1, 2},
    {"SCATTER_ND", importScatterNd, 3, {kBool, kIntegers, kFloat32}, 1, 1},
    {"SEGMENT_SUM", importSegmentSum, 2, kSegmentTypes},
    {"SPARSE_TO_DENSE", importSparseToDense, 4, kPlain, 1, 2},
    {"UNSORTED_SEGMENT_MAX", importUnsortedSegment<Combiner::Max>, 3, kSegmentTypes},
    {"UNSORTED_SEGMENT_MIN", importUnsortedSegment<Combiner::Min>, 3, kSegmentTypes},
    {"UNSORTED_SEGMENT_PROD", importUnsortedSegment<Combiner::Mul>, 3, kSegmentTypes},
    {"UNSORTED_SEGMENT_SUM", importUnsortedSegment<Combiner::Add>, 3, kSegmentTypes},
};

}  // namespace

OperatorRows indexingOperators() { return kIndexingRows; }

}  // namespace heddle::import
