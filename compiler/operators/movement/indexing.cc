// Operators that read or write at positions that data chooses.
#include "compiler/operators/movement/movement.h"

namespace heddle::ops {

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

/// The scales of a quantized table, as [rows or 1, blocks].
Result<Value> tableScales(Context& c, const Tensor& table) {
  if (table.blockSize != 0) {
    HEDDLE_TRY(table.expectRank(2));
    HEDDLE_TRY(c.require(-mod(table.dim(1), table.blockSize), "rows do not hold whole blocks"));
    return c.reshape(table.blockParameters[0],
                     {table.dim(0), floorDiv(table.dim(1), table.blockSize)});
  }
  const Quantization& quantization = table.quantization();
  const int64_t count = std::ssize(quantization.scales);
  if (count != 1 && (quantization.axis != 0 || table.dim(0) != count)) {
    return invalidArgument("the table must have one scale, or one for each row");
  }
  return c.b.constantOf<float>({count, 1}, c.b.getF32Type(), quantization.scales);
}

/// Writes `updates` over rows of a tensor that is otherwise `fill`.
Value scatterRows(Builder& b, Value fill, const Rows& rows, Value updates,
                  std::optional<Combiner> combiner) {
  const Expr width = product(rows.rowShape);
  return b.scatter(b.broadcast(fill, {rows.targetRows, width}),
                   b.reshape(updates, {sizeOf(rows.offsets), width}), rows.offsets, {0}, combiner);
}

/// What a segment holds before anything joins it. The extremes are finite.
mlir::TypedAttr emptySegment(Builder& b, Combiner combiner, mlir::Type element) {
  if (!element.isF32() || (combiner != Combiner::Max && combiner != Combiner::Min)) {
    return graph::identityOf(combiner, element);
  }
  const float largest = std::numeric_limits<float>::max();
  return b.getF32FloatAttr(combiner == Combiner::Max ? -largest : largest);
}

Result<Value> combineSegments(Context& c, const Tensor& data, const Tensor& ids, Combiner combiner,
                              const Expr& count) {
  HEDDLE_TRY(ids.expectRank(0, data.rank()));
  for (int64_t i = 0; i < ids.rank(); ++i) {
    HEDDLE_TRY(c.requireEqual(data.dim(i), ids.dim(i), "the sizes of the data and the ids"));
  }
  Builder& b = c.b;
  const Extents row = llvm::to_vector(llvm::drop_begin(data.shape(), ids.rank()));
  const Rows rows{laidAlong(b, ids, 0, 2), count, row, {}};
  const Value fill = b.splat({}, emptySegment(b, combiner, elementOf(data)));
  return b.reshape(scatterRows(b, fill, rows, data, combiner), joined({{count}, row}));
}

/// `on` where the two are equal, and `off` elsewhere.
Value whereEqual(Builder& b, Value left, Value right, Value on, Value off) {
  return b.map({left, right, on, off},
               [](ArrayRef<Scalar> x) { return select(x[0] == x[1], x[2], x[3]); });
}

/// `diagonal` has an element for each row of `matrices`.
Value withDiagonal(Builder& b, Value matrices, Value diagonal) {
  const Extents shape = shapeOf(matrices);
  const int64_t rank = std::ssize(shape);
  return whereEqual(b, b.iota(shape, rank - 2), b.iota(shape, rank - 1),
                    withUnitAxis(b, diagonal, rank - 1), matrices);
}

}  // namespace

Result<Value> gather(Context& c, const Tensor& source, const Tensor& positions, int64_t axis,
                     int64_t batch) {
  HEDDLE_TRY(positions.expectType({kInt16, kIndices}));
  HEDDLE_ASSIGN(axis, checkedAxis(axis, source.rank()));
  if (batch < 0 || batch > std::min(axis, positions.rank())) {
    return invalidArgument("there cannot be {} batch dimensions", batch);
  }
  for (int64_t i = 0; i < batch; ++i) {
    HEDDLE_TRY(c.requireEqual(source.dim(i), positions.dim(i), "the batch sizes"));
  }
  Builder& b = c.b;
  if (const auto index = positions.rank() == 0 ? positions.contents() : std::nullopt) {
    HEDDLE_TRY(c.require(index->front(), "the index is negative"));
    HEDDLE_TRY(c.require(source.dim(axis) - 1 - index->front(), "the index is out of range"));
    return withoutAxis(b, b.sliceAxis(source, axis, index->front(), 1), axis);
  }
  HEDDLE_ASSIGN(const Value indices, checkedIndices(c, positions, source.dim(axis)));
  return take(b, source, indices, axis, batch);
}

Result<Value> gatherNd(Context& c, const Tensor& input, const Tensor& indices) {
  HEDDLE_TRY(indices.expectType({kInt16, kIndices}));
  HEDDLE_ASSIGN(const Rows rows, Rows::of(c, indices, input.shape()));
  Builder& b = c.b;
  const Value source = b.reshape(input, {rows.targetRows, product(rows.rowShape)});
  return b.reshape(b.gather(source, rows.offsets, {0}), rows.listShape);
}

Result<Value> embeddingLookup(Context& c, const Tensor& indices, const Tensor& table,
                              const TensorInfo& output) {
  HEDDLE_TRY(indices.expectType(kInt32));
  HEDDLE_TRY(indices.expectRank(1));
  HEDDLE_TRY(table.expectRank(2, kMaxRank));
  HEDDLE_ASSIGN(const Value ids, checkedIndices(c, indices, table.dim(0)));
  Builder& b = c.b;
  const Value rows = take(b, table, ids, 0);
  const ElementType type = output.type;
  if (type == table.type() || !kFloats.contains(type)) return rows;

  HEDDLE_TRY(table.expectType({kInt2, kInt4, kInt8, kUInt8}));
  HEDDLE_ASSIGN(const Value scales, tableScales(c, table));
  const Extents shape = shapeOf(rows);
  const Expr blocks = shapeOf(scales)[1];
  const Expr blockSize = floorDiv(product(ArrayRef(shape).drop_front()), blocks);
  Value codes = b.reshape(rows, {shape[0], blocks, blockSize});
  if (table.blockParameters.size() > 1) {
    const Tensor& given = table.blockParameters[1];
    HEDDLE_TRY(given.expectType({kNumbers, kPacked}));
    HEDDLE_ASSIGN(const Value zeroPoints, c.reshape(given, shapeOf(scales)));
    codes = b.map(codes, withUnitAxis(b, take(b, zeroPoints, ids, 0), 2), [&](Scalar x, Scalar z) {
      return convert(x, table.type(), b.getF32Type()) - convert(z, given.type(), b.getF32Type());
    });
  }
  const Value real =
      b.map(codes, withUnitAxis(b, take(b, scales, ids, 0), 2), [&](Scalar x, Scalar scale) {
        const mlir::Type f32 = b.getF32Type();
        return (x.to(f32) * scale.to(f32)).to(c.storage(type));
      });
  return b.reshape(real, shape);
}

Result<Value> scatterNd(Context& c, const Tensor& indices, const Tensor& terms,
                        const Tensor& sizes) {
  HEDDLE_TRY(indices.expectType(kIndices));
  HEDDLE_ASSIGN(const Extents shape, shapeFrom(c, sizes));
  HEDDLE_ASSIGN(const Rows rows, Rows::of(c, indices, shape));
  HEDDLE_ASSIGN(const Value updates, c.withShape(terms, rows.listShape, "the updates"));
  Builder& b = c.b;
  const Value sums = scatterRows(b, zeros(b, {}, elementOf(updates)), rows, updates, Combiner::Add);
  return b.reshape(sums, shape);
}

Result<Value> sparseToDense(Context& c, const Tensor& coordinates, const Tensor& sizes,
                            const Tensor& entries, const Tensor& rest) {
  HEDDLE_TRY(coordinates.expectType(kIndices));
  HEDDLE_TRY(coordinates.expectRank(0, 2));
  HEDDLE_ASSIGN(const Extents shape, shapeFrom(c, sizes));
  Builder& b = c.b;
  const Value indices =
      coordinates.rank() == 2 ? coordinates.value : laidAlong(b, coordinates, 0, 2);
  HEDDLE_ASSIGN(const Rows rows, Rows::of(c, indices, shape));
  if (!rows.rowShape.empty())
    return invalidArgument("an index must have a coordinate for each axis");
  Value values = entries;
  if (rankOf(values) == 0) values = b.broadcast(values, rows.listShape);
  HEDDLE_ASSIGN(values, c.withShape(values, rows.listShape, "the values"));
  HEDDLE_ASSIGN(const Value fill, scalarOf(c, rest, entries));
  return b.reshape(scatterRows(b, fill, rows, values, std::nullopt), shape);
}

Result<Value> unsortedSegments(Context& c, const Tensor& data, const Tensor& ids,
                               const Tensor& segments, Combiner combiner) {
  HEDDLE_TRY(ids.expectType(kInt32));
  HEDDLE_ASSIGN(const Extents count, sizesOf(c, segments, 1));
  const Value inside =
      c.b.map(ids, sizeValue(c.b, count[0]), [](Scalar id, Scalar limit) { return id < limit; });
  HEDDLE_TRY(c.check(inside, "an id is not below the number of segments"));
  return combineSegments(c, data, ids, combiner, count[0]);
}

Result<Value> segmentSum(Context& c, const Tensor& data, const Tensor& ids) {
  HEDDLE_TRY(ids.expectType(kInt32));
  HEDDLE_TRY(ids.expectRank(1));
  Builder& b = c.b;
  const Expr length = ids.dim(0);
  const Value padded = b.padAxis(ids, 0, 1, 0, b.getI32IntegerAttr(-1));
  const Value inOrder =
      b.map(ids, b.sliceAxis(padded, 0, 0, length), [](Scalar id, Scalar previous) {
        return (id >= 0) & ((id == previous) | (id - 1 == previous));
      });
  HEDDLE_TRY(c.check(inOrder, "the ids must count up from 0, with no gaps"));
  const Value count = b.map(b.sliceAxis(padded, 0, length, 1), [](Scalar id) { return id + 1; });
  return combineSegments(c, data, ids, Combiner::Add, c.defineDim(count));
}

Result<Value> updateSlice(Context& c, const Tensor& base, const Tensor& update,
                          const Tensor& offsets) {
  const int64_t rank = base.rank();
  HEDDLE_TRY(update.expectType(base.type()));
  HEDDLE_TRY(update.expectRank(rank));
  HEDDLE_TRY(offsets.expectType(kIndices));
  HEDDLE_ASSIGN(const Value starts, c.withShape(offsets, {rank}, "the start indices"));
  Builder& b = c.b;
  Values indices;
  Axes axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Expr extent = update.dim(axis), room = base.dim(axis) - extent;
    HEDDLE_TRY(c.require(room, "the update is larger than the operand"));
    if (room == 0) continue;
    axes.push_back(axis);
    indices.push_back(
        windowIndices(b, b.sliceAxis(starts, 0, axis, 1), room, counting(b, extent, axis, rank)));
  }
  return axes.empty() ? update : b.scatter(base, update, indices, axes);
}

Result<Value> oneHot(Context& c, const Tensor& indices, const Tensor& classes,
                     const Tensor& onValue, const Tensor& offValue, int64_t axis) {
  HEDDLE_TRY(indices.expectType(kIndices));
  const int64_t rank = indices.rank() + 1;
  HEDDLE_ASSIGN(axis, checkedAxis(axis, rank));
  HEDDLE_ASSIGN(const Extents depth, sizesOf(c, classes, 1));
  HEDDLE_ASSIGN(const Value on, scalarOf(c, onValue, onValue));
  HEDDLE_ASSIGN(const Value off, scalarOf(c, offValue, onValue));
  Builder& b = c.b;
  const Value hot = withUnitAxis(b, b.convert(indices, b.getI32Type()), axis);
  return whereEqual(b, hot, counting(b, depth[0], axis, rank), on, off);
}

Result<Value> matrixDiag(Context& c, const Tensor& input) {
  HEDDLE_TRY(input.expectRank(1, kMaxRank - 1));
  const Extents shape = input.shape();
  const Value blank = zeros(c.b, joined({shape, shape.back()}), elementOf(input));
  return withDiagonal(c.b, blank, input);
}

Result<Value> matrixSetDiag(Context& c, const Tensor& input, const Tensor& entries) {
  HEDDLE_TRY(input.expectRank(2, kMaxRank));
  HEDDLE_TRY(entries.expectType(input.type()));
  Extents shape = input.shape();
  const Expr columns = shape.pop_back_val(), rows = shape.back();
  shape.back() = min(rows, columns);
  HEDDLE_ASSIGN(Value diagonal, c.reshape(entries, shape));
  diagonal = c.b.padAxis(diagonal, std::ssize(shape) - 1, 0, rows - shape.back());
  return withDiagonal(c.b, input, diagonal);
}

}  // namespace heddle::ops
