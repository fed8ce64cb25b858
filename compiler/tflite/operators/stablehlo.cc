// The StableHLO operators that LiteRT runs, and REDUCE_WINDOW, which is one without padding.
#include "compiler/operators/movement/movement.h"
#include "compiler/tflite/operator_table.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace heddle::import {

namespace {

using Code = schema::BuiltinOperator;
using HloFunction = schema::ReduceWindowFunction;

/// Runs `body` on values for which a primitive's signed `combiner` means the right thing.
Value combining(Builder& b, ElementType type, Combiner combiner, Value x, Value y,
                function_ref<Value(Value, Value)> body) {
  const bool compares = combiner == Combiner::Max || combiner == Combiner::Min;
  const auto flip = [&](Value value) { return compares ? flipUnsigned(b, value, type) : value; };
  return flip(body(flip(x), flip(y)));
}

Value combineElements(Builder& b, Combiner combiner, Value x, Value y) {
  return b.map(x, y, [&](Scalar p, Scalar q) { return graph::combine(combiner, p, q); });
}

Result<Value> secondOperand(Node& node) {
  HEDDLE_TRY(node.expectType(1, node.input(0).type()));
  return node.withShape(node.input(1), node.input(0).shape(), "the second operand");
}

template <Combiner kCombiner>
Status importCombine(Node& node) {
  HEDDLE_ASSIGN(const Value other, secondOperand(node));
  return node.setOutput(
      combining(node.b, node.input(0).type(), kCombiner, node.input(0), other,
                [&](Value x, Value y) { return combineElements(node.b, kCombiner, x, y); }));
}

Status importAnd(Node& node) {
  HEDDLE_ASSIGN(const Value other, secondOperand(node));
  return node.setOutput(node.b.map(node.input(0), other, [](Scalar x, Scalar y) { return x & y; }));
}

Status importShiftLeft(Node& node) {
  HEDDLE_ASSIGN(const Value other, secondOperand(node));
  const mlir::Type i32 = node.b.getI32Type();
  return node.setOutput(node.b.map(node.input(0), other, [&](Scalar x, Scalar count) {
    return (x.to(i32) << (count.to(i32) & 31)).to(x.element());
  }));
}

/// A list from the options, of `count` entries that are at least `least`.
Result<Integers> listOf(const flatbuffers::Vector<int64_t>* list, int64_t count, int64_t least,
                        std::string_view what) {
  const Integers entries = tflite::toVector<int64_t>(list);
  const auto fits = [&](int64_t entry) { return entry >= least && entry <= kMaxDimension; };
  if (std::ssize(entries) == count && llvm::all_of(entries, fits)) return entries;
  return invalidArgument("the {} must be {} numbers of at least {}", what, count, least);
}

/// A list from the options, of distinct axes.
Result<Integers> axisList(const flatbuffers::Vector<int64_t>* list, int64_t rank,
                          std::string_view what) {
  const Integers axes = tflite::toVector<int64_t>(list);
  for (const int64_t axis : axes) {
    if (axis < 0 || axis >= rank || llvm::count(axes, axis) > 1) {
      return invalidArgument("the {} must be distinct axes below {}", what, rank);
    }
  }
  return axes;
}

Status importHloPad(Node& node) {
  const auto& options = node.options<schema::StablehloPadOptions>();
  const int64_t rank = node.input(0).rank();
  HEDDLE_ASSIGN(const auto low,
                listOf(options.edge_padding_low(), rank, -kMaxDimension, "paddings"));
  HEDDLE_ASSIGN(const auto high,
                listOf(options.edge_padding_high(), rank, -kMaxDimension, "paddings"));
  HEDDLE_ASSIGN(auto factors, listOf(options.interior_padding(), rank, 0, "interior paddings"));
  for (int64_t& factor : factors) ++factor;
  HEDDLE_ASSIGN(const Value fill, scalarOf(node, node.input(1), node.input(0)));
  return node.setOutput(spread(node, node.input(0), fill, factors, low, high));
}

/// What a subgraph of one operator does. One with none is `UNSUPPORTED`.
Result<HloFunction> functionOf(const Node& node, int64_t subgraph) {
  const auto& subgraphs = node.model().subgraphs;
  if (subgraph < 0 || subgraph >= std::ssize(subgraphs)) {
    return invalidArgument("there is no subgraph {}", subgraph);
  }
  const auto& body = subgraphs[subgraph].operators;
  if (body.empty()) return HloFunction::UNSUPPORTED;
  switch (body.size() == 1 ? body[0].builtin() : Code::CUSTOM) {
    case Code::ADD:
    case Code::STABLEHLO_ADD:
      return HloFunction::ADD;
    case Code::MUL:
    case Code::STABLEHLO_MULTIPLY:
      return HloFunction::MUL;
    case Code::MAXIMUM:
    case Code::STABLEHLO_MAXIMUM:
      return HloFunction::MAXIMUM;
    case Code::MINIMUM:
    case Code::STABLEHLO_MINIMUM:
      return HloFunction::MINIMUM;
    case Code::LOGICAL_AND:
    case Code::STABLEHLO_AND:
      return HloFunction::ALL;
    case Code::LOGICAL_OR:
    case Code::STABLEHLO_OR:
      return HloFunction::ANY;
    default:
      return unsupported("its body must be one sum, product, minimum, maximum, and, or or");
  }
}

std::optional<Combiner> combinerOf(HloFunction function) {
  switch (function) {
    case HloFunction::ADD:
      return Combiner::Add;
    case HloFunction::MUL:
      return Combiner::Mul;
    case HloFunction::MAXIMUM:
    case HloFunction::ANY:
      return Combiner::Max;
    case HloFunction::MINIMUM:
    case HloFunction::ALL:
      return Combiner::Min;
    default:
      return std::nullopt;
  }
}

/// `window` holds the sizes, the strides and the dilations.
Status reduceWindows(Node& node, HloFunction function, Value input, Value initial,
                     ArrayRef<Integers> window) {
  const std::optional<Combiner> combiner = combinerOf(function);
  if (!combiner) return invalidArgument("it has no function to reduce with");
  Builder& b = node.b;
  const bool isLogical = function == HloFunction::ALL || function == HloFunction::ANY;
  const auto prepare = [&](Value value) {
    return isLogical ? b.map(value, [](Scalar x) { return x != 0; }) : value;
  };
  const Value result = combining(b, isLogical ? kBool : node.input(0).type(), *combiner,
                                 prepare(initial), prepare(input), [&](Value first, Value rest) {
                                   Value pooled =
                                       b.pool(rest, *combiner, window[0], window[1], window[2]);
                                   // A window may be larger than a resized input, and then has no
                                   // place.
                                   Extents shape = shapeOf(pooled);
                                   for (Expr& count : shape) count = max(count, 0);
                                   pooled.setType(graph::tensorType(shape, elementOf(pooled)));
                                   return combineElements(b, *combiner, first, pooled);
                                 });
  return node.setOutput(b.convert(result, elementOf(input)));
}

Status importReduceWindow(Node& node) {
  llvm::SmallVector<Integers> window;
  for (size_t input = 2; input < 5; ++input) {
    HEDDLE_TRY(sizesOf(node, node.input(input), node.input(0).rank(), 1).status());
    HEDDLE_ASSIGN(window.emplace_back(), node.input(input).constant());
  }
  HEDDLE_ASSIGN(const Value initial, scalarOf(node, node.input(1), node.input(0)));
  return reduceWindows(node, node.options<schema::ReduceWindowOptions>().reduce_function(),
                       node.input(0), initial, window);
}

Status importStablehloReduceWindow(Node& node) {
  const auto& options = node.options<schema::StablehloReduceWindowOptions>();
  const int64_t rank = node.input(0).rank();
  llvm::SmallVector<Integers> window;
  for (const auto* list : {options.window_dimensions(), options.window_strides(),
                           options.window_dilations(), options.base_dilations()}) {
    HEDDLE_ASSIGN(window.emplace_back(), list && list->size() > 0
                                             ? listOf(list, rank, 1, "window's parameters")
                                             : Integers(rank, 1));
  }
  Integers low(rank), high(rank);
  if (options.padding() && options.padding()->size() > 0) {
    HEDDLE_ASSIGN(const auto pairs,
                  listOf(options.padding(), 2 * rank, -kMaxDimension, "paddings"));
    for (int64_t i = 0; i < rank; ++i)
      std::tie(low[i], high[i]) = std::pair(pairs[2 * i], pairs[2 * i + 1]);
  }
  HEDDLE_ASSIGN(const HloFunction function, functionOf(node, options.body_subgraph_index()));
  HEDDLE_ASSIGN(const Value initial, scalarOf(node, node.input(1), node.input(0)));
  HEDDLE_ASSIGN(const Value input, spread(node, node.input(0), initial, window[3], low, high));
  return reduceWindows(node, function, input, initial, window);
}

/// The windows that a gather reads or a scatter writes. The tensor that holds them all has batch
/// and window axes in any order; here it is handled as [batch, one axis for each of the operand's].
struct Windows {
  using List = const flatbuffers::Vector<int64_t>*;

  static Result<Windows> of(Node& node, int64_t vectorAxis, List windowAxes, List droppedAxes,
                            List indexedAxes) {
    Builder& b = node.b;
    HEDDLE_TRY(node.expectType(1, kIndices));
    Value indices = node.input(1);
    if (vectorAxis == rankOf(indices)) indices = withUnitAxis(b, indices, vectorAxis);
    HEDDLE_ASSIGN(vectorAxis, checkedAxis(vectorAxis, rankOf(indices)));
    Windows windows;
    windows.batch = shapeOf(indices);
    windows.batch.erase(windows.batch.begin() + vectorAxis);

    const int64_t rank = node.input(0).rank();
    HEDDLE_ASSIGN(windows.dropped, axisList(droppedAxes, rank, "collapsed dimensions"));
    HEDDLE_ASSIGN(windows.indexed, axisList(indexedAxes, rank, "indexed dimensions"));
    const int64_t kept = rank - std::ssize(windows.dropped);
    const int64_t total = std::ssize(windows.batch) + kept;
    HEDDLE_ASSIGN(const Integers inner, axisList(windowAxes, total, "window dimensions"));
    if (std::ssize(inner) != kept)
      return invalidArgument("there must be {} window dimensions", kept);
    for (int64_t axis = 0; axis < total; ++axis) {
      if (!llvm::is_contained(inner, axis)) windows.batchFirst.push_back(axis);
    }
    llvm::append_range(windows.batchFirst, inner);

    HEDDLE_TRY(node.requireEqual(shapeOf(indices)[vectorAxis], std::ssize(windows.indexed),
                                 "the index vector's length and the indexed dimensions"));
    windows.starts.resize(rank, sizeValue(b, 0));
    for (auto [i, axis] : llvm::enumerate(windows.indexed)) {
      windows.starts[axis] = laidAlong(b, b.sliceAxis(indices, vectorAxis, i, 1), 0, rank + 1);
    }
    return windows;
  }

  Extents batch;
  Integers dropped;  ///< The operand's axes along which a window has size 1 and no axis.
  Integers indexed;
  Axes batchFirst;  ///< The permutation that puts the batch axes in front.
  Values starts;    ///< For each of the operand's axes.
};

Status importHloGather(Node& node) {
  const auto& options = node.options<schema::StablehloGatherOptions>();
  const Tensor& operand = node.input(0);
  const int64_t rank = operand.rank();
  HEDDLE_ASSIGN(const Windows windows,
                Windows::of(node, options.index_vector_dim(), options.offset_dims(),
                            options.collapsed_slice_dims(), options.start_index_map()));
  HEDDLE_ASSIGN(const Integers sizes, listOf(options.slice_sizes(), rank, 0, "slice sizes"));
  Builder& b = node.b;
  Value source = withUnitAxis(b, operand, 0);
  Extents shape = windows.batch;
  Values indices = {zeros(b, joined({{product(shape)}, Extents(rank, 1)}), b.getI32Type())};
  Axes axes = {0};
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Expr room = operand.dim(axis) - sizes[axis];
    HEDDLE_TRY(node.require(room, "a slice is larger than the operand"));
    if (!llvm::is_contained(windows.dropped, axis)) {
      shape.push_back(sizes[axis]);
    } else if (sizes[axis] != 1) {
      return invalidArgument("a collapsed dimension must have a slice size of 1");
    }
    if (room == 0 || !llvm::is_contained(windows.indexed, axis)) {
      source = b.sliceAxis(source, axis + 1, 0, sizes[axis]);
      continue;
    }
    axes.push_back(axis + 1);
    indices.push_back(
        windowIndices(b, windows.starts[axis], room, counting(b, sizes[axis], axis + 1, rank + 1)));
  }
  return node.setOutput(b.transpose(b.reshape(b.gather(source, indices, axes), shape),
                                    mlir::invertPermutationVector(windows.batchFirst)));
}

Status importScatter(Node& node) {
  const auto& options = node.options<schema::StablehloScatterOptions>();
  const Tensor& operand = node.input(0);
  const int64_t rank = operand.rank();
  HEDDLE_ASSIGN(const HloFunction function,
                functionOf(node, options.update_computation_subgraph_index()));
  if (function == HloFunction::ALL || function == HloFunction::ANY) {
    return unsupported("its body cannot be a logical operator");
  }
  HEDDLE_ASSIGN(
      const Windows windows,
      Windows::of(node, options.index_vector_dim(), options.update_window_dims(),
                  options.inserted_window_dims(), options.scatter_dims_to_operand_dims()));
  HEDDLE_TRY(node.expectType(2, operand.type()));
  HEDDLE_TRY(node.expectRank(2, std::ssize(windows.batchFirst)));
  Builder& b = node.b;
  Value updates = b.transpose(node.input(2), windows.batchFirst);
  const Extents given = shapeOf(updates);
  Extents shape = {product(windows.batch)};
  Values indices = {sizeValue(b, 0)};
  Axes axes = {0};
  size_t next = windows.batch.size();
  for (int64_t axis = 0; axis < rank; ++axis) {
    shape.push_back(llvm::is_contained(windows.dropped, axis) ? 1 : given[next++]);
    if (shape.back() == operand.dim(axis) && !llvm::is_contained(windows.indexed, axis)) continue;
    axes.push_back(axis + 1);
    indices.push_back(b.map(windows.starts[axis], counting(b, shape.back(), axis + 1, rank + 1),
                            [&](Scalar start, Scalar offset) {
                              const mlir::Type i64 = b.getI64Type();
                              const Scalar index = start.to(i64) + offset.to(i64);
                              return minimum(maximum(index, -1), kMaxDimension).to(b.getI32Type());
                            }));
  }
  HEDDLE_ASSIGN(updates, node.reshape(updates, shape));
  const std::optional<Combiner> combiner = combinerOf(function);
  const Value result = combining(
      b, operand.type(), combiner.value_or(Combiner::Add), withUnitAxis(b, operand, 0), updates,
      [&](Value base, Value changes) { return b.scatter(base, changes, indices, axes, combiner); });
  return node.setOutput(withoutAxis(b, result, 0));
}

constexpr TypeSet kCombinable = {kBool, kNumbers};
constexpr TypeSet kWindowTypes = {kBool, kIntegers, kFloat32, kFloat64};

constexpr OperatorRow kRows[] = {
    {"REDUCE_WINDOW", 1, importReduceWindow, 5, kWindowTypes},
    {"STABLEHLO_ADD", 1, importCombine<Combiner::Add>, 2, kCombinable},
    {"STABLEHLO_AND", 1, importAnd, 2, {kBool, kIntegers}},
    {"STABLEHLO_GATHER", 1, importHloGather, 2, kPlain},
    {"STABLEHLO_MAXIMUM", 1, importCombine<Combiner::Max>, 2, kCombinable},
    {"STABLEHLO_MINIMUM", 1, importCombine<Combiner::Min>, 2, kCombinable},
    {"STABLEHLO_MULTIPLY", 1, importCombine<Combiner::Mul>, 2, kCombinable},
    {"STABLEHLO_PAD", 1, importHloPad, 2, kPlain},
    {"STABLEHLO_REDUCE_WINDOW", 1, importStablehloReduceWindow, 2, kWindowTypes},
    {"STABLEHLO_SCATTER", 1, importScatter, 3, kCombinable},
    {"STABLEHLO_SHIFT_LEFT", 1, importShiftLeft, 2, {kInt8, kInt16, kInt32}},
};

}  // namespace

OperatorRows stablehloOperators() { return kRows; }

}  // namespace heddle::import
