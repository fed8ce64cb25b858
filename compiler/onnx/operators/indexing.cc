// Operators that read or write at positions that data chooses.
#include "compiler/flat/scalars.h"
#include "compiler/onnx/operator_table.h"
#include "compiler/onnx/scope.h"
#include "compiler/operators/elementwise/scalars.h"
#include "compiler/operators/math/reduction.h"
#include "compiler/operators/movement/movement.h"

namespace heddle::onnx {

namespace {

/// Negative indices count from the end.
Value fromEitherEnd(Builder& b, Value indices, const Expr& extent) {
  return b.map(indices, sizeValue(b, extent), [](Scalar index, Scalar size) {
    return select(index < 0, index + size.to(index.element()), index);
  });
}

Result<Value> gatherAlong(Node& node, const Tensor& source, const Tensor& indices, int64_t axis) {
  HEDDLE_TRY(indices.expectType(kIndices));
  Builder& b = node.b;
  const Expr extent = source.dim(axis);
  Tensor places = tensorOf(fromEitherEnd(b, indices, extent), indices.type());
  if (const auto known = sizeOf(indices) == 1 ? indices.contents() : std::nullopt) {
    Expr index = known->front();
    if (!node.holds(0, index)) index += extent * isLess(index, 0);
    places = tensorOf(b.reshape(b.sizes(index, b.getI64Type()), {}), kInt64);
  }
  HEDDLE_ASSIGN(const Value taken, gather(node, source, places, axis, 0));
  const Extents from = source.shape();
  return b.reshape(taken, joined({ArrayRef(from).take_front(axis), indices.shape(),
                                  ArrayRef(from).drop_front(axis + 1)}));
}

Status importGather(Node& node) {
  HEDDLE_ASSIGN(const int64_t axis, node.axis(0, node.input(0).rank()));
  return node.set(gatherAlong(node, node.input(0), node.input(1), axis));
}

/// The checked indices of GatherElements and ScatterElements.
Result<Value> elementIndices(Node& node, int64_t axis) {
  const Tensor data = node.input(0), indices = node.input(1);
  HEDDLE_TRY(indices.expectType(kIndices));
  HEDDLE_TRY(indices.expectRank(data.rank()));
  for (int64_t i = 0; i < data.rank(); ++i) {
    if (i != axis)
      HEDDLE_TRY(node.require(data.dim(i) - indices.dim(i), "the indices are too many"));
  }
  return placesIn(node, indices, data.dim(axis));
}

Status importGatherElements(Node& node) {
  const Tensor data = node.input(0);
  HEDDLE_ASSIGN(const int64_t axis, node.axis(0, data.rank()));
  HEDDLE_ASSIGN(const Value indices, elementIndices(node, axis));
  Extents used = shapeOf(indices);
  used[axis] = data.dim(axis);
  return node.set(node.b.gather(node.b.slice(data, Extents(used.size()), used), indices, {axis}));
}

Result<Value> scatterInto(Node& node, Value base, Value updates, mlir::ValueRange indices,
                          ArrayRef<int64_t> axes) {
  using enum flat::Combiner;
  HEDDLE_TRY(node.expectSameType({2}));
  HEDDLE_ASSIGN(const int reduction,
                node.choice("reduction", {"none", "add", "mul", "max", "min"}));
  if (reduction == 0) return node.b.scatter(base, updates, indices, axes);
  return flat::combine(node.b, node.type(), std::array{kAdd, kMultiply, kMax, kMin}[reduction - 1],
                       {base, updates}, [&](mlir::ValueRange x, Combiner how) {
                         return node.b.scatter(x[0], x[1], indices, axes, how);
                       });
}

Status importScatterElements(Node& node) {
  const Tensor data = node.input(0);
  HEDDLE_ASSIGN(const int64_t axis, node.axis(0, data.rank()));
  HEDDLE_ASSIGN(const Value places, elementIndices(node, axis));
  HEDDLE_ASSIGN(const Value updates, node.withShape(node.input(2), shapeOf(places), "the update"));
  Values indices;
  Axes axes;
  for (auto [i, extent] : llvm::enumerate(shapeOf(places))) {
    if (std::cmp_not_equal(i, axis) && extent == data.dim(i)) continue;
    axes.push_back(i);
    indices.push_back(std::cmp_equal(i, axis) ? places : counting(node.b, extent, i, data.rank()));
  }
  return node.set(scatterInto(node, data, updates, indices, axes));
}

/// The rows that the coordinates in the second input name, after `batch` shared dimensions.
Result<Rows> rowsOf(Node& node, int64_t batch) {
  Builder& b = node.b;
  const Tensor data = node.input(0), indices = node.input(1);
  HEDDLE_TRY(indices.expectType(kIndices));
  if (batch < 0 || batch >= indices.rank()) return invalidArgument("batch_dims is {}", batch);
  Extents outer = indices.shape();
  const int64_t depth = outer.pop_back_val().asConstant().value_or(kMaxRank + 1);
  if (batch + depth > data.rank()) return unsupported("its coordinates must be a fixed few");
  const Extents shape = data.shape();
  Value offsets = zeros(b, joined({outer, {1}}), b.getI32Type());
  for (int64_t axis = 0; axis < batch + depth; ++axis) {
    Value coordinate;
    if (axis < batch) {
      HEDDLE_TRY(node.requireEqual(outer[axis], shape[axis], "the batch sizes"));
      coordinate = counting(b, outer[axis], axis, indices.rank());
    } else {
      HEDDLE_ASSIGN(
          coordinate,
          placesIn(node, b.sliceAxis(indices, std::ssize(outer), axis - batch, 1), shape[axis]));
    }
    offsets = b.map({offsets, sizeValue(b, shape[axis]), coordinate},
                    [](ArrayRef<Scalar> x) { return x[0] * x[1] + x[2]; });
  }
  const Expr rows = product(ArrayRef(shape).take_front(batch + depth));
  HEDDLE_TRY(node.require(kMaxDimension - rows, "the indexed part has over 2^31 elements"));
  const ArrayRef<Expr> row = ArrayRef(shape).drop_front(batch + depth);
  return Rows{laidAlong(b, offsets, 0, 2), rows, Extents(row), joined({outer, row})};
}

Status importGatherNd(Node& node) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Rows rows, rowsOf(node, node.integer("batch_dims")));
  const Value source = b.reshape(node.input(0), {rows.targetRows, product(rows.rowShape)});
  return node.set(b.reshape(b.gather(source, rows.offsets, {0}), rows.listShape));
}

Status importScatterNd(Node& node) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Rows rows, rowsOf(node, 0));
  HEDDLE_ASSIGN(const Value updates, node.withShape(node.input(2), rows.listShape, "the update"));
  const Expr width = product(rows.rowShape);
  HEDDLE_ASSIGN(const Value result,
                scatterInto(node, b.reshape(node.input(0), {rows.targetRows, width}),
                            b.reshape(updates, {sizeOf(rows.offsets), width}), rows.offsets, {0}));
  return node.set(b.reshape(result, node.input(0).shape()));
}

Status importTensorScatter(Node& node) {
  Builder& b = node.b;
  const Tensor cache = node.input(0);
  const int64_t rank = cache.rank();
  HEDDLE_ASSIGN(const int64_t axis, node.axis(-2, rank));
  HEDDLE_ASSIGN(const int wraps, node.choice("mode", {"linear", "circular"}));
  HEDDLE_TRY(node.input(1).expectRank(rank));
  if (axis == 0) return invalidArgument("its axis is the batch's");
  Extents shape = cache.shape();
  shape[axis] = node.input(1).dim(axis);
  HEDDLE_ASSIGN(const Value update, shapedInput(node, node.input(1), node.type(), shape));
  HEDDLE_ASSIGN(const Value starts, node.has(2) ? shapedInput(node, node.input(2), kInt64, shape[0])
                                                : zeros(b, {1}, b.getI64Type()));
  const Value places = b.map({laidAlong(b, starts, 0, rank), counting(b, shape[axis], axis, rank),
                              sizeValue(b, cache.dim(axis))},
                             [&](ArrayRef<Scalar> x) {
                               const Scalar place = x[0] + x[1].to(b.getI64Type());
                               return wraps ? place % x[2].to(b.getI64Type()) : place;
                             });
  HEDDLE_ASSIGN(const Value indices, checkedIndices(node, places, cache.dim(axis)));
  return node.set(b.scatter(cache, update, indices, {axis}));
}

/// A row of coordinates for each element that is not zero.
Result<Value> nonzeroRows(Node& node, Tensor input) {
  if (const Value known = node.scope().nonzeroOf(input)) return known;
  const Value key = input;
  input.value = widened(node.b, input.rank() == 0 ? node.b.reshape(input, {1}) : input.value);
  HEDDLE_ASSIGN(const Value rows, nonzero(node, input));
  node.scope().setNonzero(key, rows);
  return rows;
}

Status importNonZero(Node& node) {
  HEDDLE_ASSIGN(const Value rows, nonzeroRows(node, node.input(0)));
  return node.set(node.b.transpose(rows, {1, 0}), kInt64);
}

/// The input and the attribute 'axis'; without that, the flattened input and 0.
Result<std::pair<Tensor, int64_t>> alongAxisOrFlat(Node& node) {
  const Tensor input = node.input(0);
  if (!node.hasAttribute("axis"))
    return std::pair(tensorOf(laidAlong(node.b, input, 0, 1), input.type()), int64_t{0});
  HEDDLE_ASSIGN(const int64_t axis, node.axis(0, input.rank()));
  return std::pair(input, axis);
}

Status importCompress(Node& node) {
  HEDDLE_ASSIGN(const auto along, alongAxisOrFlat(node));
  const auto& [input, axis] = along;
  HEDDLE_TRY(node.input(1).expectType(kBool));
  HEDDLE_TRY(node.input(1).expectRank(1));
  const Value flags =
      node.b.sliceAxis(node.input(1), 0, 0, min(node.input(1).dim(0), input.dim(axis)));
  HEDDLE_ASSIGN(const Value rows, nonzeroRows(node, tensorOf(flags, kBool)));
  return node.set(gather(node, input, tensorOf(withoutAxis(node.b, rows, 1), kInt64), axis, 0));
}

Status importUnique(Node& node) {
  constexpr int64_t kMostColumns = 64;
  Builder& b = node.b;
  const mlir::Type i32 = b.getI32Type();
  HEDDLE_ASSIGN(const auto along, alongAxisOrFlat(node));
  const auto& [input, axis] = along;
  const Expr count = input.dim(axis);
  Extents others = input.shape();
  others.erase(&others[axis]);
  const int64_t width = product(others).asConstant().value_or(0);
  if (width < 1 || width > kMostColumns)
    return unsupported("its slices must have a fixed few elements");
  const auto take = [&](Value x, Value places) { return b.gather(x, places, {0}); };
  const Value keys =
      b.reshape(moveAxis(b, b.map(input, [&](Scalar x) { return flat::sortKey(x, node.type()); }),
                         axis, input.rank() - 1),
                {width, count});
  // Stable sorts from the last column to the first order the slices, and keep equal ones in order.
  Value order = b.iota({count}, 0);
  for (int64_t column = width - 1; column >= 0; --column) {
    const Value key = b.reshape(b.sliceAxis(keys, 0, column, 1), {count});
    order = take(order, b.sort(take(key, order), false, count));
  }
  const Value positions = b.iota({count}, 0);
  const Value before = take(order, b.map(positions, [](Scalar i) { return i - 1; }));
  const auto keysAt = [&](Value places) { return b.gather(keys, withUnitAxis(b, places, 0), {1}); };
  const Value differs = b.map({keysAt(order), keysAt(before), positions}, [&](ArrayRef<Scalar> x) {
    return ((x[0] != x[1]) | (x[2] == 0)).to(i32);
  });
  const Value isFirst = b.reshape(b.reduce(differs, Combiner::Max, {0}), {count});
  HEDDLE_ASSIGN(const Value rows, nonzero(node, tensorOf(isFirst, kInt32)));
  const Expr distinct = sizeOf(rows);
  Value firsts = take(order, b.convert(b.reshape(rows, distinct), i32));
  Value groups = b.map(b.scan(isFirst, Combiner::Add, 0), [](Scalar seen) { return seen - 1; });
  if (!node.flag("sorted", true)) {
    const Value arrival = b.sort(firsts, false, distinct);
    firsts = take(firsts, arrival);
    groups = take(b.scatter(firsts, b.iota({distinct}, 0), arrival, {0}), groups);
  }
  const Value ones = b.splat({count}, b.getI32IntegerAttr(1));
  const Values lists = {firsts, b.scatter(groups, groups, order, {0}),
                        b.scatter(zeros(b, {distinct}, i32), ones, groups, {0}, Combiner::Add)};
  for (auto [i, list] : llvm::enumerate(lists))
    HEDDLE_TRY(node.set(b.convert(list, b.getI64Type()), kInt64, i + 1));
  return node.set(b.gather(input, laidAlong(b, firsts, axis, input.rank()), {axis}));
}

Status importOneHot(Node& node) {
  Builder& b = node.b;
  const auto whole = [&](const Tensor& tensor) {
    return b.map(tensor, [&](Scalar x) { return castTo(x, tensor.type(), kInt64); });
  };
  const Tensor values = node.input(2);
  HEDDLE_TRY(node.input(1).expectType(kNumbers));
  HEDDLE_ASSIGN(const Value depth, node.reshape(whole(node.input(1)), {}));
  HEDDLE_ASSIGN(const Extents classes, node.entriesOf(depth, 1));
  HEDDLE_TRY(node.require(classes[0] - 1, "its depth is below 1"));
  HEDDLE_ASSIGN(const Value pair, node.reshape(values, {2}));
  const int64_t rank = node.input(0).rank() + 1;
  HEDDLE_ASSIGN(const int64_t axis, node.axis(-1, rank));
  const Values operands = {
      withUnitAxis(b, fromEitherEnd(b, whole(node.input(0)), classes[0]), axis),
      counting(b, classes[0], axis, rank), b.sliceAxis(pair, 0, 1, 1), b.sliceAxis(pair, 0, 0, 1)};
  const auto choose = [&](ArrayRef<Scalar> x) {
    return select(x[0] == x[1].to(b.getI64Type()), x[2], x[3]);
  };
  return node.set(b.map(operands, choose), values.type());
}

/// For each element of the last two axes, its column less its row, as an `i64`.
Value diagonals(Builder& b, const Extents& shape) {
  const ArrayRef<Expr> matrix = ArrayRef(shape).take_back(2);
  return b.map(b.iota(matrix, 1), b.iota(matrix, 0),
               [&](Scalar column, Scalar row) { return (column - row).to(b.getI64Type()); });
}

Status importEyeLike(Node& node) {
  HEDDLE_TRY(node.input(0).expectRank(2));
  HEDDLE_ASSIGN(const ElementType type, node.elementType("dtype", node.type()));
  if (!kSimple.contains(type)) return unsupported("it cannot give {}", nameOf(type));
  const int64_t k = node.integer("k");
  return node.set(node.b.map(diagonals(node.b, node.input(0).shape()),
                             [&](Scalar x) { return castTo(x == k, kBool, type); }),
                  type);
}

Status importTrilu(Node& node) {
  Builder& b = node.b;
  const Tensor input = node.input(0);
  HEDDLE_TRY(input.expectRank(2, kMaxRank));
  if (node.has(1)) HEDDLE_TRY(node.input(1).expectType(kInt64));
  HEDDLE_ASSIGN(const Value k,
                node.has(1) ? node.reshape(node.input(1), {}) : zeros(b, {}, b.getI64Type()));
  const bool isUpper = node.flag("upper", true);
  return node.set(b.map({diagonals(b, input.shape()), k, input}, [&](ArrayRef<Scalar> x) {
    return select(isUpper ? x[0] >= x[1] : x[0] <= x[1], x[2], x[2].like(0));
  }));
}

Status importReverseSequence(Node& node) {
  return node.set(reverseSequences(node, node.input(0), node.input(1), node.integer("time_axis"),
                                   node.integer("batch_axis", 1)));
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"Compress", importCompress, 2, kPlain},
    {"EyeLike", importEyeLike, 1, kPlain},
    {"Gather", importGather, 2, kPlain},
    {"GatherElements", importGatherElements, 2, kPlain},
    {"GatherND", importGatherNd, 2, kPlain},
    {"NonZero", importNonZero, 1, kSimple},
    {"OneHot", importOneHot, 3, kNumbers},
    {"ReverseSequence", importReverseSequence, 2, kPlain},
    {"Scatter", importScatterElements, 3, kSimple},
    {"ScatterElements", importScatterElements, 3, kSimple},
    {"ScatterND", importScatterNd, 3, kSimple},
    {"TensorScatter", importTensorScatter, {2, 3}, kPlain},
    {"Trilu", importTrilu, {1, 2}, kSimple},
    {"Unique", importUnique, 1, kSimple, "Along an axis, slices have at most 64 elements"},
};
// clang-format on

}  // namespace

Result<Value> placesIn(Node& node, Value indices, const Expr& extent) {
  return checkedIndices(node, fromEitherEnd(node.b, indices, extent), extent);
}

OperatorRows indexingOperators() { return kRows; }

}  // namespace heddle::onnx
