// Softmax, norms, and the losses that are built on them.
#include "compiler/operators/nn/normalization.h"

#include "compiler/onnx/operator_table.h"
#include "compiler/onnx/windows.h"
#include "compiler/operators/base/summation.h"
#include "compiler/operators/math/reduction.h"
#include "compiler/operators/movement/movement.h"
#include "compiler/operators/nn/pooling.h"

namespace heddle::onnx {

using namespace mlir::math;

namespace {

/// Before opset 13, these work on the axis and all later ones together.
Status alongSoftmaxAxis(Node& node, function_ref<Result<Value>(Value, int64_t)> function) {
  const Extents shape = node.input(0).shape();
  const bool isFlattened = node.opset() < 13;
  HEDDLE_ASSIGN(const int64_t axis, node.axis(isFlattened ? 1 : -1, std::ssize(shape)));
  const Extents rows =
      joined({ArrayRef(shape).take_front(axis), product(ArrayRef(shape).drop_front(axis))});
  HEDDLE_ASSIGN(const Value result,
                function(node.b.reshape(node.wide(0), isFlattened ? rows : shape), axis));
  return node.set(node.b.reshape(result, shape));
}

Status importSoftmax(Node& node) {
  return alongSoftmaxAxis(node, [&](Value x, int64_t axis) { return softmax(node.b, x, axis); });
}

Status importLogSoftmax(Node& node) {
  return alongSoftmaxAxis(
      node, [&](Value x, int64_t axis) { return preciseLogSoftmax(node.b, x, axis); });
}

Status importHardmax(Node& node) {
  Builder& b = node.b;
  return alongSoftmaxAxis(node, [&](Value x, int64_t axis) -> Result<Value> {
    HEDDLE_ASSIGN(const Value best,
                  argBest(node, tensorOf(x, node.type()), tensorOf(sizeValue(b, axis), kInt32),
                          *tensorOf({}, kInt32).info, Combiner::Max));
    return b.map(b.iota(shapeOf(x), axis), withUnitAxis(b, best, axis),
                 [&](Scalar i, Scalar j) { return (i == j).to(b.getF32Type()); });
  });
}

/// A float input that broadcasts to `shape`, or null if it is omitted.
Result<Value> parameter(Node& node, size_t i, const Extents& shape) {
  if (!node.has(i)) return Value();
  const Tensor given = node.input(i);
  HEDDLE_TRY(given.expectType(kFloats));
  HEDDLE_TRY(given.expectRank(0, std::ssize(shape)));
  Extents wanted = given.shape();
  for (auto [extent, full] : llvm::zip(llvm::reverse(wanted), llvm::reverse(shape))) {
    if (extent != 1) extent = full;
  }
  return node.withShape(given, wanted, fmt::format("input {}", i));
}

/// An input with a number for each channel of `x`, in its type and laid along its second axis.
Result<Value> perChannel(Node& node, size_t i, Value x) {
  HEDDLE_ASSIGN(const Value list, shapedInput(node, node.input(i), kFloats, shapeOf(x)[1]));
  return laidAlong(node.b, node.b.convert(list, elementOf(x)), 1, rankOf(x));
}

Value meanOver(Builder& b, Value x, ArrayRef<int64_t> axes) {
  return withCount(b, b.reduce(x, Combiner::Add, axes), countAlong(x, axes),
                   [](Scalar sum, Scalar count) { return sum / count.to(sum.element()); });
}

Value varianceOver(Builder& b, Value x, Value mean, ArrayRef<int64_t> axes) {
  return meanOver(b, b.map(x, mean, [](Scalar y, Scalar m) { return (y - m) * (y - m); }), axes);
}

Axes axesFrom(int64_t first, Value x) { return llvm::to_vector(llvm::seq(first, rankOf(x))); }

/// Of `x`, with inputs `first` and the next as scale and bias. Sets the first outputs, with the
/// statistics too if they are wanted.
Status setLayerNorm(Node& node, Value x, int64_t axis, Norm norm, size_t first, size_t statistics) {
  Builder& b = node.b;
  node.ignore({"stash_type"});
  HEDDLE_ASSIGN(norm.scale, parameter(node, first, shapeOf(x)));
  if (norm.centers) {
    HEDDLE_ASSIGN(norm.bias, parameter(node, first + 1, shapeOf(x)));
  }
  const Axes axes = axesFrom(axis, x);
  x = widened(b, x);
  if (statistics != 0 && (node.wants(statistics) || node.wants(statistics + 1))) {
    const Value mean = norm.centers ? meanOver(b, x, axes) : zeros(b, {}, elementOf(x));
    const Value inverse = b.map(varianceOver(b, x, mean, axes), [&](Scalar y) {
      return (y + norm.epsilon).apply<RsqrtOp>().to(b.getF32Type());
    });
    const Value means = b.broadcast(b.convert(mean, b.getF32Type()), shapeOf(inverse));
    HEDDLE_TRY(node.set(means, kFloat32, statistics));
    HEDDLE_TRY(node.set(inverse, kFloat32, statistics + 1));
  }
  const ElementType type = node.input(first).type();
  return node.set(b.convert(layerNorm(b, x, axes, norm), node.storage(type)), type);
}

template <bool kCenters>
Status importLayerNorm(Node& node) {
  HEDDLE_ASSIGN(const int64_t axis, node.axis(-1, node.input(0).rank()));
  return setLayerNorm(node, node.input(0), axis, {node.real("epsilon", 1e-5F), kCenters}, 1,
                      kCenters ? 1 : 0);
}

Result<Value> plus(Node& node, Value x, Value y) {
  return node.map({x, y}, [](ArrayRef<Scalar> z) { return widenFloat(z[0]) + widenFloat(z[1]); });
}

template <bool kCenters>
Status importSkipLayerNorm(Node& node) {
  constexpr size_t kBias = kCenters ? 4 : 3;
  HEDDLE_TRY(node.input(0).expectRank(2, 3));
  HEDDLE_TRY(node.expectSameType({1, 2, kBias}));
  HEDDLE_ASSIGN(Value sum, plus(node, node.input(0), node.input(1)));
  if (node.has(kBias)) {
    HEDDLE_ASSIGN(sum, plus(node, sum, node.input(kBias)));
  }
  HEDDLE_TRY(node.set(sum, 3));
  return setLayerNorm(node, sum, rankOf(sum) - 1, {node.real("epsilon", 1e-12F), kCenters}, 2, 1);
}

Status importEmbedLayerNorm(Node& node) {
  enum : uint8_t {
    kIds,
    kSegments,
    kWords,
    kPositions,
    kSegmentTable,
    kScale,
    kMask = 7,
    kPositionIds
  };
  Builder& b = node.b;
  node.ignore({"mask_index_type"});
  const Tensor ids = node.input(kIds);
  HEDDLE_TRY(ids.expectRank(2));
  HEDDLE_TRY(node.input(kScale).expectType(kShortFloats));
  const ElementType type = node.input(kScale).type();
  const auto rows = [&](size_t table, const Tensor& places) -> Result<Value> {
    HEDDLE_TRY(node.input(table).expectType(type));
    HEDDLE_TRY(node.input(table).expectRank(2));
    HEDDLE_TRY(places.expectRank(2));
    return gather(node, node.input(table), places, 0, 0);
  };
  HEDDLE_ASSIGN(Value sum, rows(kWords, ids));
  HEDDLE_ASSIGN(
      const Value placed,
      rows(kPositions, node.has(kPositionIds) ? node.input(kPositionIds)
                                              : tensorOf(counting(b, ids.dim(1), 1, 2), kInt32)));
  HEDDLE_ASSIGN(sum, plus(node, sum, placed));
  if (node.has(kSegments)) {
    HEDDLE_ASSIGN(const Value segments, rows(kSegmentTable, node.input(kSegments)));
    HEDDLE_ASSIGN(sum, plus(node, sum, segments));
  }
  Value lengths = zeros(b, {ids.dim(0)}, b.getI32Type());
  if (node.has(kMask)) {
    HEDDLE_ASSIGN(const Value mask, shapedInput(node, node.input(kMask), kInt32, ids.shape()));
    const Value ones = b.map(mask, [&](Scalar x) { return (x == 1).to(b.getI32Type()); });
    lengths = withoutAxis(b, b.reduce(ones, Combiner::Add, {1}), 1);
  }
  HEDDLE_TRY(node.set(lengths, kInt32, 1));
  HEDDLE_TRY(node.set(b.convert(sum, node.storage(type)), type, 2));
  return setLayerNorm(node, sum, 2, {node.real("epsilon", 1e-12F)}, kScale, 0);
}

/// Times input 1 and plus input 2, which have a number for each channel.
Status setScaled(Node& node, Value x) {
  HEDDLE_ASSIGN(const Value scale, perChannel(node, 1, x));
  HEDDLE_ASSIGN(const Value bias, perChannel(node, 2, x));
  return node.set(
      node.b.map({x, scale, bias}, [](ArrayRef<Scalar> y) { return y[0] * y[1] + y[2]; }));
}

Status importInstanceNorm(Node& node) {
  HEDDLE_TRY(node.input(0).expectRank(3, kMaxRank));
  const Value x = node.wide(0);
  return setScaled(node, layerNorm(node.b, x, axesFrom(2, x), {node.real("epsilon", 1e-5F)}));
}

Status importGroupNorm(Node& node) {
  Builder& b = node.b;
  node.ignore({"stash_type"});
  HEDDLE_TRY(node.input(0).expectRank(2, kMaxRank - 1));
  const Extents shape = node.input(0).shape();
  const int64_t groups = node.integer("num_groups");
  HEDDLE_TRY(node.require(groups < 1 ? -1 : -mod(shape[1], groups),
                          "the channels do not form its groups"));
  const Value x = channelsFirst(
      b, groupNorm(b, channelsLast(b, node.wide(0)), groups, {node.real("epsilon", 1e-5F)}));
  if (node.opset() >= 21) return setScaled(node, x);
  // The first version has a scale and a bias for each group.
  HEDDLE_TRY(setScaled(
      node,
      b.reshape(x, {shape[0], groups, floorDiv(product(ArrayRef(shape).drop_front()), groups)})));
  return node.set(b.reshape(node.outputs()[0].tensor, shape));
}

Status importBatchNorm(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.input(0).expectRank(2, kMaxRank));
  if (!node.flag("spatial", true)) return unsupported("its statistics must be those of channels");
  const Value x = node.wide(0);
  const float epsilon = node.real("epsilon", 1e-5F), momentum = node.real("momentum", 0.9F);
  Values given;
  for (const size_t i : {1, 2, 3, 4}) {
    HEDDLE_ASSIGN(given.emplace_back(), perChannel(node, i, x));
  }
  if (node.flag("training_mode")) {
    Axes axes = axesFrom(0, x);
    axes.erase(&axes[1]);
    const Value mean = meanOver(b, x, axes);
    for (auto [i, seen] : llvm::enumerate(Values{mean, varianceOver(b, x, mean, axes)})) {
      const ElementType type = node.input(3 + i).type();
      const Value running =
          b.map(std::exchange(given[2 + i], seen), seen, [&](Scalar old, Scalar now) {
            return (old * momentum + now * (1 - momentum)).to(node.storage(type));
          });
      HEDDLE_TRY(node.set(laidAlong(b, running, 0, 1), type, 1 + i));
    }
  }
  const Value factor = b.map(given[0], given[3], [&](Scalar scale, Scalar variance) {
    return scale / (variance + epsilon).apply<SqrtOp>();
  });
  return node.set(b.map({x, given[2], factor, given[1]},
                        [](ArrayRef<Scalar> y) { return (y[0] - y[1]) * y[2] + y[3]; }));
}

Status importMeanVarianceNorm(Node& node) {
  Builder& b = node.b;
  const Value x = node.wide(0);
  Integers axes = node.integers("axes", {0, 2, 3});
  for (int64_t& axis : axes) {
    HEDDLE_ASSIGN(axis, checkedAxis(axis, rankOf(x)));
  }
  llvm::sort(axes);
  axes.erase(llvm::unique(axes), axes.end());
  const float epsilon = node.real("epsilon", 1e-9F);
  const Value mean = meanOver(b, x, axes);
  return node.set(b.map({x, mean, varianceOver(b, x, mean, axes)}, [&](ArrayRef<Scalar> y) {
    return (y[0] - y[1]) / (y[2].apply<SqrtOp>() + epsilon);
  }));
}

Status importLpNorm(Node& node) {
  Builder& b = node.b;
  const Value x = node.wide(0);
  HEDDLE_ASSIGN(const int64_t axis, node.axis(-1, rankOf(x)));
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) return invalidArgument("p is {}, but must be 1 or 2", p);
  const Value terms = b.map(x, [&](Scalar y) { return p == 1 ? y.apply<AbsFOp>() : y * y; });
  return node.set(b.map(x, b.reduce(terms, Combiner::Add, axis), [&](Scalar y, Scalar sum) {
    return select(sum == 0, y.like(0), y / (p == 1 ? sum : sum.apply<SqrtOp>()));
  }));
}

Status importLrn(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.input(0).expectRank(2, kMaxRank));
  const int64_t size = node.integer("size");
  if (size < 1 || size > kMaxDimension || size % 2 == 0) return unsupported("its size must be odd");
  const Value result = localResponseNorm(
      b, channelsLast(b, node.wide(0)), size / 2, node.real("bias", 1),
      node.real("alpha", 1e-4F) / static_cast<float>(size), node.real("beta", 0.75F));
  return node.set(channelsFirst(b, result));
}

/// The negative log-likelihood of input 1 under `logs`, [N, classes, ...], weighted by input 2.
Status setLoss(Node& node, Value logs) {
  enum Reduction : uint8_t { kMean, kSum, kNone };
  Builder& b = node.b;
  HEDDLE_ASSIGN(const int reduction, node.choice("reduction", {"mean", "sum", "none"}));
  Extents shape = shapeOf(logs);
  const Expr classes = shape[1];
  shape.erase(&shape[1]);
  HEDDLE_ASSIGN(Value labels, shapedInput(node, node.input(1), kIndices, shape));
  labels = withUnitAxis(b, b.convert(labels, b.getI64Type()), 1);
  const int64_t ignored = node.integer("ignore_index", INT64_MIN);
  const Value counts = b.map(labels, [&](Scalar label) { return label != ignored; });
  const auto masked = [&](Value x) {
    return b.map(counts, x,
                 [](Scalar isCounted, Scalar y) { return select(isCounted, y, y.like(0)); });
  };
  HEDDLE_ASSIGN(const Value places, checkedIndices(node, masked(labels), classes));
  Value weights = b.splat({}, b.getFloatAttr(elementOf(logs), 1));
  if (node.has(2)) {
    HEDDLE_ASSIGN(weights, perChannel(node, 2, logs));
    weights = b.gather(weights, places, {1});
  }
  const Value losses = masked(
      b.map(b.gather(logs, places, {1}), weights, [](Scalar x, Scalar w) { return -x * w; }));
  if (reduction == kNone) return node.set(b.reshape(losses, shape));
  const auto total = [&](Value x) {
    return b.reshape(b.reduce(x, Combiner::Add, axesFrom(0, x)), {});
  };
  if (reduction == kSum) return node.set(total(losses));
  return node.set(b.map(total(losses), total(masked(weights)), std::divides<>()));
}

template <bool kOfLogits>
Status importLoss(Node& node) {
  HEDDLE_TRY(node.input(0).expectRank(2, kMaxRank));
  Value logs = node.wide(0);
  if (kOfLogits) {
    logs = preciseLogSoftmax(node.b, logs, 1);
    HEDDLE_TRY(node.set(logs, 1));
  }
  return setLoss(node, logs);
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"BatchNormalization", importBatchNorm, 5, kFloats},
    {"GroupNormalization", importGroupNorm, 3, kFloats},
    {"Hardmax", importHardmax, 1, kFloats},
    {"InstanceNormalization", importInstanceNorm, 3, kFloats},
    {"LRN", importLrn, 1, kFloats, "Its size is odd"},
    {"LayerNormalization", importLayerNorm<true>, {2, 3}, kFloats},
    {"LogSoftmax", importLogSoftmax, 1, kFloats},
    {"LpNormalization", importLpNorm, 1, kFloats},
    {"MeanVarianceNormalization", importMeanVarianceNorm, 1, kFloats},
    {"NegativeLogLikelihoodLoss", importLoss<false>, {2, 3}, kFloats},
    {"RMSNormalization", importLayerNorm<false>, 2, kFloats},
    {"SimplifiedLayerNormalization", importLayerNorm<false>, 2, kFloats},
    {"Softmax", importSoftmax, 1, kFloats},
    {"SoftmaxCrossEntropyLoss", importLoss<true>, {2, 3}, kFloats},
    {"com.microsoft.EmbedLayerNormalization", importEmbedLayerNorm, {1, 9}, kInt32},
    {"com.microsoft.SkipLayerNormalization", importSkipLayerNorm<true>, {3, 5}, kFloats},
    {"com.microsoft.SkipSimplifiedLayerNormalization", importSkipLayerNorm<false>, {3, 4}, kFloats},
};
// clang-format on

}  // namespace

OperatorRows normalizationOperators() { return kRows; }

}  // namespace heddle::onnx
