// Operators that reduce, search, sort or accumulate along axes.
#include "compiler/operators/math/reduction.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

namespace {

template <auto kFunction, Combiner... kCombiner>
Status reduced(Node& node) {
  Reduce op{{node.input(0), node.output()}, {}, node.options<schema::ReducerOptions>().keep_dims()};
  const std::optional<int64_t> listed = sizeOf(node.input(1)).asConstant();
  if (!listed) return unsupported("its list of axes must have a fixed length");
  if (op.input.rank() > 0) {
    HEDDLE_ASSIGN(op.axes, axesOf(node, node.input(1), *listed, op.input.rank()));
  }
  return node.setOutput(kFunction(node, op, kCombiner...));
}

template <Combiner kCombiner>
constexpr auto reduce = reduced<reduceOf, kCombiner>;

Status importTopK(Node& node) {
  HEDDLE_TRY(node.expectOutputType({kInt16, kIndices}, 1));
  HEDDLE_ASSIGN(const Value order, topK(node, node.input(0), node.input(1)));
  return node.setOutputs({node.b.gather(node.input(0), order, rankOf(order) - 1),
                          node.b.convert(order, node.storage(node.output(1).type))});
}

Status importBucketize(Node& node) {
  const auto* bounds = node.options<schema::BucketizeOptions>().boundaries();
  return node.setOutput(bucketize(node, node.input(0), tflite::toVector<float>(bounds)));
}

using Cumsum = schema::CumsumOptions;

constexpr TypeSet kReducedReals = {kFloats, kSigned, kUInt8};
constexpr std::string_view kDistinctAxes = "Axes that are not constant must not repeat.";

Result<Value> cumulativeSum(Context& c, const Tensor& input, const Tensor& axis, bool exclusive,
                            bool reverse) {
  return cumulate(c, input, axis, Combiner::Add, exclusive, reverse);
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"MEAN", 3, reduced<meanOf>, 2, kReducedReals, 1, 0, kDistinctAxes},
    {"REDUCE_ALL", 1, reduce<Combiner::Mul>, 2, kBool, 1, 0, kDistinctAxes},
    {"REDUCE_ANY", 1, reduce<Combiner::Add>, 2, kBool, 1, 0, kDistinctAxes},
    {"REDUCE_MAX", 3, reduce<Combiner::Max>, 2, {kReducedReals, kBool}, 1, 0, kDistinctAxes},
    {"REDUCE_MIN", 3, reduce<Combiner::Min>, 2, {kReducedReals, kBool}, 1, 0, kDistinctAxes},
    {"REDUCE_PROD", 2, reduce<Combiner::Mul>, 2, kReducedReals, 1, 0,
     "A quantized product has constant axes and at most 256 factors."},
    {"SUM", 2, reduce<Combiner::Add>, 2, kReducedReals, 1, 0, kDistinctAxes},
    {"ARG_MAX", 3, direct<argBest, Combiner::Max>, 2, {kBool, kNumbers}},
    {"ARG_MIN", 3, direct<argBest, Combiner::Min>, 2, {kBool, kNumbers}},
    {"BUCKETIZE", 1, importBucketize, 1, {kIndices, kFloat32, kFloat64}},
    {"CUMSUM", 1, direct<cumulativeSum, &Cumsum::exclusive, &Cumsum::reverse>, 2,
     {kIndices, kFloat32}},
    {"TOPK_V2", 3, importTopK, 2, kNumbers, 2},
    {"WHERE", 2, direct<nonzero>, 1, {kBool, kNumbers}},
};
// clang-format on

}  // namespace

OperatorRows reductionOperators() { return kRows; }

}  // namespace heddle::import
