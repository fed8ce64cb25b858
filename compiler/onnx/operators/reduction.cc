// Operators that reduce, search, sort or accumulate along axes.
#include "compiler/operators/math/reduction.h"

#include "compiler/flat/scalars.h"
#include "compiler/onnx/operator_table.h"
#include "compiler/operators/base/summation.h"
#include "compiler/operators/elementwise/scalars.h"

namespace heddle::onnx {

using namespace mlir::math;

namespace {

using Reducer = function_ref<Value(Value x, ArrayRef<int64_t> axes)>;

Status reduceNode(Node& node, Reducer reducer) {
  const Tensor input = tensorOf(node.wide(0), node.wideType());
  HEDDLE_ASSIGN(Extents axes, node.axes("axes", 1, input.rank()));
  if (!node.flag("noop_with_empty_axes") && axes.empty())
    axes = toExtents(llvm::to_vector(llvm::seq(input.rank())));
  return node.set(
      reduceWith(node, {{input, *input.info}, axes, node.flag("keepdims", true)}, reducer));
}

Value combined(Node& node, flat::Combiner combiner, Value x, ArrayRef<int64_t> axes) {
  return flat::combine(node.b, node.wideType(), combiner, x, [&](mlir::ValueRange y, Combiner how) {
    return axes.empty() ? y[0] : reduceInStages(node.b, y[0], how, axes);
  });
}

template <flat::Combiner kCombiner>
Status importReduce(Node& node) {
  return reduceNode(node, [&](Value x, auto axes) { return combined(node, kCombiner, x, axes); });
}

/// Gives `reducer` floats, in which integers are f64, and converts its result back.
Status reduceReals(Node& node, Reducer reducer) {
  Builder& b = node.b;
  const ElementType type = node.type();
  return reduceNode(node, [&](Value x, auto axes) {
    if (kFloats.contains(type)) return reducer(x, axes);
    const Value real = b.map(x, [&](Scalar y) { return castTo(y, type, kFloat64); });
    return b.map(reducer(real, axes), [&](Scalar y) { return castTo(y, kFloat64, type); });
  });
}

Value sumOf(Builder& b, Value x, ArrayRef<int64_t> axes) {
  return axes.empty() ? x : reduceInStages(b, x, Combiner::Add, axes);
}

Scalar same(Scalar x) { return x; }
Scalar square(Scalar x) { return x * x; }
Scalar logarithm(Scalar x) { return x.apply<LogOp>(); }
Scalar root(Scalar x) { return x.apply<SqrtOp>(); }

template <Scalar (*kBefore)(Scalar), Scalar (*kAfter)(Scalar)>
Status importSumOf(Node& node) {
  Builder& b = node.b;
  return reduceReals(
      node, [&](Value x, auto axes) { return b.map(sumOf(b, b.map(x, kBefore), axes), kAfter); });
}

/// These two keep integers exact.
template <bool kSquares>
Status importExactSum(Node& node) {
  Builder& b = node.b;
  return reduceNode(node, [&](Value x, auto axes) {
    const auto term = [&](Scalar y) {
      if (kSquares) return square(y);
      return y.isFloat() ? y.apply<AbsFOp>()
                         : flat::applyScalar(flat::Scalar::kAbs, node.type(), y);
    };
    return sumOf(b, b.map(x, term), axes);
  });
}

Status importMean(Node& node) {
  Builder& b = node.b;
  return reduceReals(node, [&](Value x, auto axes) {
    return withCount(b, sumOf(b, x, axes), countAlong(x, axes),
                     [](Scalar sum, Scalar count) { return sum / count.to(sum.element()); });
  });
}

/// The greatest element along the axes where that is finite, and else 0.
Value finitePeak(Builder& b, Value x, ArrayRef<int64_t> axes) {
  return b.map(b.reduce(x, Combiner::Max, axes),
               [](Scalar y) { return select(y.apply<AbsFOp>() < INFINITY, y, y.like(0)); });
}

Status importLogSumExp(Node& node) {
  Builder& b = node.b;
  return reduceReals(node, [&](Value x, auto axes) {
    const Value peak = finitePeak(b, x, axes);
    const Value exps =
        b.map(x, peak, [](Scalar y, Scalar most) { return (y - most).apply<ExpOp>(); });
    return b.map(sumOf(b, exps, axes), peak,
                 [](Scalar sum, Scalar most) { return logarithm(sum) + most; });
  });
}

Tensor axisTensor(Builder& b, int64_t axis) { return tensorOf(sizeValue(b, axis), kInt32); }

/// With the axis kept.
Result<Value> bestPosition(Node& node, Value x, int64_t axis, Combiner best) {
  HEDDLE_ASSIGN(const Value position,
                argBest(node, tensorOf(x, node.type()), axisTensor(node.b, axis),
                        *tensorOf({}, kInt32).info, best));
  return withUnitAxis(node.b, position, axis);
}

template <Combiner kBest>
Status importArgBest(Node& node) {
  Builder& b = node.b;
  const Tensor input = node.input(0);
  HEDDLE_ASSIGN(const int64_t axis, node.axis(0, input.rank()));
  const bool isLast = node.flag("select_last_index");
  HEDDLE_ASSIGN(Value position,
                bestPosition(node, isLast ? b.reverse(input, axis) : input.value, axis, kBest));
  if (isLast) position = b.map(sizeValue(b, input.dim(axis) - 1), position, std::minus<>());
  if (!node.flag("keepdims", true)) position = withoutAxis(b, position, axis);
  return node.set(b.convert(position, b.getI64Type()), kInt64);
}

Status importTopK(Node& node) {
  Builder& b = node.b;
  const Tensor input = node.input(0);
  const int64_t last = input.rank() - 1;
  node.ignore({"sorted"});
  HEDDLE_ASSIGN(const int64_t axis, node.axis(-1, input.rank()));
  HEDDLE_ASSIGN(const Expr k, node.has(1) ? node.size(1, 0) : Expr(node.integer("k", -1)));
  HEDDLE_TRY(node.require(min(k, input.dim(axis) - k), "k is not within the axis"));
  const Value keys = b.map(moveAxis(b, input, axis, last),
                           [&](Scalar x) { return flat::sortKey(x, node.type()); });
  const Value places = moveAxis(b, b.sort(keys, node.flag("largest", true), k), last, axis);
  HEDDLE_TRY(node.set(b.convert(places, b.getI64Type()), kInt64, 1));
  return node.set(b.gather(input, places, {axis}));
}

template <Combiner kCombiner>
Status importCumulative(Node& node) {
  Tensor input = node.input(0);
  input.value = widened(node.b, input);
  return node.set(cumulate(node, input, node.input(1), kCombiner, node.flag("exclusive"),
                           node.flag("reverse")));
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"ArgMax", importArgBest<Combiner::Max>, 1, kNumbers},
    {"ArgMin", importArgBest<Combiner::Min>, 1, kNumbers},
    {"CumProd", importCumulative<Combiner::Mul>, 2, kNumbers},
    {"CumSum", importCumulative<Combiner::Add>, 2, kNumbers},
    {"ReduceL1", importExactSum<false>, {1, 2}, kNumbers},
    {"ReduceL2", importSumOf<square, root>, {1, 2}, kNumbers},
    {"ReduceLogSum", importSumOf<same, logarithm>, {1, 2}, kNumbers},
    {"ReduceLogSumExp", importLogSumExp, {1, 2}, kNumbers},
    {"ReduceMax", importReduce<flat::Combiner::kMax>, {1, 2}, kSimple},
    {"ReduceMean", importMean, {1, 2}, kNumbers},
    {"ReduceMin", importReduce<flat::Combiner::kMin>, {1, 2}, kSimple},
    {"ReduceProd", importReduce<flat::Combiner::kMultiply>, {1, 2}, kNumbers},
    {"ReduceSum", importReduce<flat::Combiner::kAdd>, {1, 2}, kNumbers},
    {"ReduceSumSquare", importExactSum<true>, {1, 2}, kNumbers},
    {"TopK", importTopK, {1, 2}, kNumbers},
};
// clang-format on

}  // namespace

OperatorRows reductionOperators() { return kRows; }

}  // namespace heddle::onnx
