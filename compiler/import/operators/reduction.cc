// Reductions along a list of axes.
#include "compiler/import/fixed_point.h"
#include "compiler/import/operator_table.h"
#include "compiler/import/quantization.h"
#include "compiler/import/summation.h"

namespace heddle::import {

using namespace mlir;

namespace {

/// The longest quantized product, which is unrolled.
constexpr int64_t kMaxFactors = 256;

struct Reduction {
  Integers axes;   ///< Ascending.
  Extents output;  ///< With or without those axes, as the options say.
  Expr count = 1;  ///< Of the elements that each result combines.

  static Result<Reduction> of(Node& node) {
    const Extents shape = node.input(0).shape();
    HEDDLE_TRY(node.expectOutputType(node.input(0).type()));
    HEDDLE_ASSIGN(Integers listed, node.constant(1));
    if (shape.empty()) listed.clear();
    for (int64_t& axis : listed) {
      HEDDLE_ASSIGN(axis, Node::axis(axis, std::ssize(shape)));
    }
    Reduction reduction;
    for (auto [axis, extent] : llvm::enumerate(shape)) {
      if (!llvm::is_contained(listed, axis)) {
        reduction.output.push_back(extent);
        continue;
      }
      reduction.axes.push_back(axis);
      reduction.count *= extent;
      if (node.options<schema::ReducerOptions>().keep_dims()) reduction.output.push_back(1);
    }
    return reduction;
  }

  /// Gives `function` each of `totals` with the count, as an `i64`, and sets the output.
  Status finish(Node& node, Value totals, function_ref<Scalar(Scalar, Scalar)> function) const {
    Builder& b = node.b;
    Value result;
    if (count.isConstant()) {
      const TypedAttr number = b.getI64IntegerAttr(count.constant());
      result = b.map(totals, [&](Scalar x) { return function(x, x.constant(number)); });
    } else {
      result = b.map(totals, b.reshape(b.sizes(count, b.getI64Type()), {}), function);
    }
    return node.setOutput(b.reshape(result, output));
  }
};

template <Combiner kCombiner>
Status reduce(Node& node) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Reduction reduction, Reduction::of(node));
  const Tensor& input = node.input(0);
  const bool isOrdering = kCombiner == Combiner::Max || kCombiner == Combiner::Min;
  const ElementType order = isOrdering ? input.type() : kInt8;
  Value result = reduceInStages(b, b.map(flipUnsigned(b, input, order), widenFloat), kCombiner,
                                reduction.axes);
  if (isOrdering && input.type() == kFloat32 && reduction.count == 0) {
    const float most = std::numeric_limits<float>::max();
    result = b.splat(shapeOf(result), b.getF32FloatAttr(kCombiner == Combiner::Max ? -most : most));
  }
  result = flipUnsigned(b, b.convert(result, elementOf(input)), order);
  return node.setOutput(b.reshape(result, reduction.output));
}

/// The reference kernel's factor for a mean: the count divides the significand, after a shift.
ScalarMultiplier meanFactor(Multiplier factor, Scalar count) {
  const Type i32 = count.builder().getI32Type();
  const Scalar places = minimum(31 - leadingZeros(count.to(i32)), 31 + factor.exponent);
  return {((factor.significand << places.to(count.element())) / count).to(i32),
          factor.exponent - places};
}

Status quantizedSum(Node& node, bool isMean) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Reduction reduction, Reduction::of(node));
  HEDDLE_ASSIGN(const Affine from, Affine::of(node.input(0)));
  HEDDLE_ASSIGN(const Affine to, Affine::of(node.output()));
  const Value steps = b.map(node.input(0), [&](Scalar x) { return from.centered(x); });
  const double ratio = double{from.scale} / to.scale;
  const Value sums = b.reduce(steps, Combiner::Add, reduction.axes);
  return reduction.finish(node, sums, [&](Scalar sum, Scalar count) {
    const Scalar divisor = maximum(count, 1);
    const Multiplier factor = Multiplier::of(ratio);
    const Type f32 = b.getF32Type();
    const Scalar result = !node.exact()
                              ? to.quantizeSteps(sum.to(f32) * (isMean ? ratio / divisor.to(f32)
                                                                       : sum.to(f32).like(ratio)))
                          : isMean ? to.store(multiply(sum, meanFactor(factor, divisor)))
                                   : to.store(multiply(sum, factor));
    // Over nothing LiteRT gives zero bits, whatever the zero point.
    return select(count == 0, result.like(0), result);
  });
}

Status sum(Node& node) {
  const bool quantized = kQuantized.contains(node.input(0).type()) && isQuantized(node.output());
  return quantized ? quantizedSum(node, /*isMean=*/false) : reduce<Combiner::Add>(node);
}

Status mean(Node& node) {
  Builder& b = node.b;
  const Tensor& input = node.input(0);
  if (kQuantized.contains(input.type())) return quantizedSum(node, /*isMean=*/true);
  HEDDLE_ASSIGN(const Reduction reduction, Reduction::of(node));
  const Value wide =
      b.map(input, [&](Scalar x) { return x.isFloat() ? widenFloat(x) : x.to(b.getI64Type()); });
  const Value sums = reduceInStages(b, wide, Combiner::Add, reduction.axes);
  return reduction.finish(node, sums, [&](Scalar total, Scalar count) {
    const Scalar divisor = total.isFloat() ? count.to(total.element()) : maximum(count, 1);
    return (total / divisor).to(elementOf(input));
  });
}

/// LiteRT rescales after every factor, and those roundings grow, so both modes follow them.
Status quantizedProduct(Node& node) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Reduction reduction, Reduction::of(node));
  HEDDLE_ASSIGN(const Affine from, Affine::of(node.input(0)));
  HEDDLE_ASSIGN(const Affine to, Affine::of(node.output()));
  const int64_t count = reduction.count.asConstant().value_or(0);
  if (count < 1 || count > kMaxFactors) {
    return unsupported("a quantized product needs a fixed count of 1 to {} factors", kMaxFactors);
  }
  Integers order = reduction.axes;
  for (int64_t axis = 0; axis < node.input(0).rank(); ++axis) {
    if (!llvm::is_contained(order, axis)) order.push_back(axis);
  }
  const Value rows =
      b.reshape(b.transpose(node.input(0), order), {count, product(reduction.output)});
  Values factors;
  for (int64_t i = 0; i < count; ++i) factors.push_back(b.sliceAxis(rows, 0, i, 1));
  const auto step = Multiplier::of(from.scale / std::pow(double{to.scale}, 1.0 / count));
  const Value result = b.map(factors, [&](ArrayRef<Scalar> x) {
    Scalar total = from.centered(x.front());
    for (const Scalar next : x.drop_front()) {
      total = multiplyWide(total.to(b.getI64Type()) * from.centered(next, 64), step);
    }
    return to.store(multiplyWide(total.to(b.getI64Type()), step));
  });
  return node.setOutput(b.reshape(result, reduction.output));
}

Status reduceProd(Node& node) {
  const bool quantized = kQuantized.contains(node.input(0).type()) && isQuantized(node.output());
  return quantized ? quantizedProduct(node) : reduce<Combiner::Mul>(node);
}

constexpr TypeSet kReals = {kFloats, kSigned, kUInt8};
constexpr std::string_view kConstantAxes = "The axes must be constant.";

constexpr OperatorRow kRows[] = {
    {"MEAN", mean, 2, kReals, 1, 0, kConstantAxes},
    {"REDUCE_ALL", reduce<Combiner::Mul>, 2, kBool, 1, 0, kConstantAxes},
    {"REDUCE_ANY", reduce<Combiner::Add>, 2, kBool, 1, 0, kConstantAxes},
    {"REDUCE_MAX", reduce<Combiner::Max>, 2, {kReals, kBool}, 1, 0, kConstantAxes},
    {"REDUCE_MIN", reduce<Combiner::Min>, 2, {kReals, kBool}, 1, 0, kConstantAxes},
    {"REDUCE_PROD", reduceProd, 2, kReals, 1, 0,
     "The axes must be constant. A quantized product has at most 256 factors."},
    {"SUM", sum, 2, kReals, 1, 0, kConstantAxes},
};

}  // namespace

OperatorRows reductionOperators() { return kRows; }

}  // namespace heddle::import
