#include "compiler/operators/nn/normalization.h"

#include "compiler/operators/base/derivatives.h"
#include "compiler/operators/base/shapes.h"
#include "compiler/operators/base/summation.h"

namespace heddle::ops {

using namespace mlir;

namespace {

Value logSumOfExps(Builder& b, Value x, int64_t axis) {
  const Value exps = b.map(x, [](Scalar y) { return y.apply<math::ExpOp>(); });
  return b.map(b.reduce(exps, Combiner::Add, axis),
               [](Scalar sum) { return sum.apply<math::LogOp>(); });
}

Value standardized(Builder& b, Value x, ArrayRef<int64_t> axes, const Norm& norm) {
  const auto mean = [&](Value y) {
    return withCount(b, b.reduce(y, Combiner::Add, axes), countAlong(y, axes),
                     [](Scalar sum, Scalar count) { return sum / count.to(sum.element()); });
  };
  x = widened(b, x);
  if (norm.centers) x = b.map(x, mean(x), std::minus<>());
  const Value factors = b.map(mean(b.map(x, [](Scalar y) { return y * y; })), [&](Scalar variance) {
    return (variance + norm.epsilon).apply<math::RsqrtOp>();
  });
  return b.map(x, factors, std::multiplies<>());
}

Value finishNorm(Builder& b, Value y, const Norm& norm, Type element) {
  if (norm.scale) y = b.map(y, b.convert(norm.scale, elementOf(y)), std::multiplies<>());
  if (norm.bias) y = b.map(y, b.convert(norm.bias, elementOf(y)), std::plus<>());
  return b.convert(y, element);
}

Value scaledScores(Builder& b, Value scores, const Expr& depth, std::optional<double> scale) {
  if (!scale && depth.isConstant()) scale = 1 / std::sqrt(std::max<double>(depth.constant(), 1));
  if (scale) return b.map(scores, [&](Scalar x) { return x * *scale; });
  const Value factor = b.map(b.sizes(max(depth, 1), b.getI32Type()), [&](Scalar size) {
    return size.to(elementOf(scores)).apply<math::RsqrtOp>();
  });
  return b.map(scores, factor, std::multiplies<>());
}

}  // namespace

Value belowPeak(Builder& b, Value x, int64_t axis) {
  return b.map(x, b.reduce(stopGradient(b, x), Combiner::Max, axis), std::minus<>());
}

Value softmax(Builder& b, Value x, int64_t axis, double beta) {
  const auto compose = [&](ValueRange in) {
    const Value exps =
        b.map(belowPeak(b, in[0], axis), [&](Scalar y) { return (y * beta).apply<math::ExpOp>(); });
    const Value inverses =
        b.map(b.reduce(exps, Combiner::Add, axis), [](Scalar sum) { return 1 / sum; });
    return b.map(exps, inverses, std::multiplies<>());
  };
  const Value wide = widened(b, x);
  const bool hasRule = axis == rankOf(x) - 1 && beta == 1;
  return b.convert(hasRule ? b.composite(kSoftmax, wide, compose) : compose(wide), elementOf(x));
}

Value logSoftmax(Builder& b, Value x, int64_t axis) {
  const Value shifted = belowPeak(b, widened(b, x), axis);
  return b.convert(b.map(shifted, logSumOfExps(b, shifted, axis), std::minus<>()), elementOf(x));
}

Value preciseLogSoftmax(Builder& b, Value x, int64_t axis) {
  const Value shifted = belowPeak(b, widened(b, x), axis);
  const auto sumOf = [&](function_ref<Scalar(Scalar)> term) {
    return b.reduce(b.map(shifted, term), Combiner::Add, axis);
  };
  // Each peak's exponential is 1, which is counted apart.
  const Value rest =
      sumOf([](Scalar y) { return y.apply<math::ExpOp>() - (y == 0).to(y.element()); });
  const Value peaks = sumOf([](Scalar y) { return (y == 0).to(y.element()); });
  const Value total = b.map(rest, peaks, [](Scalar sum, Scalar count) {
    return (sum + (count - 1)).apply<math::Log1pOp>();
  });
  return b.convert(b.map(shifted, total, std::minus<>()), elementOf(x));
}

Value crossEntropy(Builder& b, Value logits, Value labels) {
  const int64_t axis = rankOf(labels);
  Extents column = shapeOf(logits);
  column.back() = 1;
  const Value shifted = belowPeak(b, widened(b, logits), axis);
  // A masked sum rather than a gather: its gradient fuses, and the classes may be split.
  const Value isLabel =
      b.map(b.iota(shapeOf(logits), axis), b.reshape(labels, column), std::equal_to<>());
  const Value chosen =
      b.map(isLabel, shifted, [](Scalar is, Scalar x) { return select(is, x, x.like(0)); });
  const Value total = logSumOfExps(b, shifted, axis);
  const Value loss = b.map(total, b.reduce(chosen, Combiner::Add, axis), std::minus<>());
  return b.convert(b.reshape(loss, shapeOf(labels)), elementOf(logits));
}

Value layerNorm(Builder& b, Value x, ArrayRef<int64_t> axes, const Norm& norm) {
  return finishNorm(b, standardized(b, x, axes, norm), norm, elementOf(x));
}

Value groupNorm(Builder& b, Value x, int64_t groups, const Norm& norm) {
  Extents split = shapeOf(x);
  split.push_back(floorDiv(std::exchange(split.back(), groups), groups));
  auto axes = llvm::to_vector(llvm::seq<int64_t>(1, rankOf(x)));
  axes.back() = rankOf(x);
  const Value y = standardized(b, b.reshape(widened(b, x), split), axes, norm);
  return finishNorm(b, b.reshape(y, shapeOf(x)), norm, elementOf(x));
}

Value attend(Builder& b, Value queries, Value keys, Value values, const Attention& options) {
  const auto batched = [&](Value x) {
    return b.broadcast(widened(b, x),
                       joined({options.batch, ArrayRef<Expr>(shapeOf(x)).take_back(2)}));
  };
  const int64_t last = std::ssize(options.batch) + 1;

  const Value left = batched(queries);
  const Type wide = elementOf(left);
  const Value scaled = scaledScores(b, b.contract(left, swapLastAxes(b, batched(keys)), wide),
                                    shapeOf(left).back(), options.scale);
  const Value capped = b.map(scaled, [cap = options.softcap](Scalar x) {
    return cap > 0 ? (x / cap).apply<math::TanhOp>() * cap : x;
  });
  Value scores = capped;

  const Extents pairs(ArrayRef<Expr>(shapeOf(scores)).take_back(2));
  Value sees, seesAny;
  if (options.causal) sees = b.map(b.iota(pairs, 1), b.iota(pairs, 0), std::less_equal<>());
  if (Value mask = options.mask) {
    if (rankOf(mask) == 0) mask = b.reshape(mask, {1});
    if (elementOf(mask).isFloat()) {
      mask = b.convert(mask, wide);
      scores = b.map(scores, mask, std::plus<>());
      mask = b.map(mask, [](Scalar bias) { return bias != -INFINITY; });
    }
    sees = sees ? b.map(sees, mask, std::bit_and<>()) : mask;
    seesAny = b.reduce(sees, Combiner::Max, rankOf(sees) - 1);
  }
  const auto where = [&](Value condition, Value ifTrue, Value ifFalse) {
    return b.map({condition, ifTrue, ifFalse},
                 [](ArrayRef<Scalar> x) { return select(x[0], x[1], x[2]); });
  };
  const Value never = b.splat({}, b.getFloatAttr(wide, -INFINITY));
  const Value zero = b.splat({}, b.getZeroAttr(wide));
  const Value masked = options.stages && sees ? where(sees, scores, never) : scores;
  // A query that sees no key weighs all equally, rather than make NaN.
  if (sees) scores = where(sees, scores, seesAny ? where(seesAny, never, zero) : never);
  const Value weights = softmax(b, scores, last);
  if (options.stages)
    *options.stages = {scaled, capped, masked, seesAny ? where(seesAny, weights, zero) : weights};
  Value mixed = b.contract(weights, batched(values), wide);
  if (seesAny) mixed = where(seesAny, mixed, zero);
  return b.convert(mixed, elementOf(values));
}

}  // namespace heddle::ops
