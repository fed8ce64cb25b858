#include "compiler/operators/math/reduction.h"

#include "compiler/operators/base/shapes.h"
#include "compiler/operators/base/summation.h"
#include "compiler/operators/quantized/affine.h"
#include "compiler/operators/quantized/fixed_point.h"

namespace heddle::ops {

using namespace mlir;

namespace {

/// The longest quantized product, which is unrolled.
constexpr int64_t kMaxFactors = 256;

struct Reduction {
  Value input;
  Integers axes;   ///< Of `input`, ascending.
  Extents output;  ///< With or without those axes, as the options say.
  Expr count = 1;  ///< Of the elements that each result combines.

  static Result<Reduction> of(Context& c, const Reduce& op) {
    const Extents shape = op.input.shape();
    HEDDLE_TRY(expectOutput(op.output, op.input.type()));
    const Extents& axes = op.axes;
    const bool keep = op.keepDims;
    if (!toSizes(axes)) return overData(c, op);

    Reduction reduction{op.input};
    for (auto [axis, extent] : llvm::enumerate(shape)) {
      if (!llvm::is_contained(axes, Expr(axis))) {
        reduction.output.push_back(extent);
        continue;
      }
      reduction.axes.push_back(axis);
      reduction.count *= extent;
      if (keep) reduction.output.push_back(1);
    }
    return reduction;
  }

  /// Axes that are data: splits each dimension into a kept and a reduced one, one of which is 1.
  static Result<Reduction> overData(Context& c, const Reduce& op) {
    const Extents& axes = op.axes;
    const bool keep = op.keepDims;
    const Extents shape = op.input.shape();
    if (!keep && axes.size() > shape.size()) return unsupported("its axes repeat");
    const auto named = [&](const Expr& size) {
      return size.isConstant() ? size : c.defineDim(sizeValue(c.b, size));
    };
    Reduction reduction;
    reduction.output.resize(shape.size() - (keep ? 0 : axes.size()));
    Extents split;
    Expr place;  // In the output.
    for (auto [axis, extent] : llvm::enumerate(shape)) {
      Expr isListed;
      for (const Expr& listed : axes) isListed = max(isListed, isEqual(listed, axis));
      split.append({named(choose(isListed, 1, extent)), named(choose(isListed, extent, 1))});
      reduction.axes.push_back(2 * axis + 1);
      reduction.count *= split.back();
      for (auto [i, size] : llvm::enumerate(reduction.output)) {
        size = choose(isEqual(place, i), split[2 * axis], size);
        size = keep ? size : named(size);
      }
      place += keep ? 1 : 1 - isListed;
    }
    HEDDLE_TRY(c.require(std::ssize(reduction.output) - place, "its axes repeat"));
    reduction.input = c.b.reshape(op.input, split);
    return reduction;
  }

  /// Gives `function` each of `totals` with the count, as an `i64`.
  Value finish(Builder& b, Value totals, function_ref<Scalar(Scalar, Scalar)> function) const {
    return b.reshape(withCount(b, totals, count, function), output);
  }
};

/// The reference kernel's factor for a mean: the count divides the significand, after a shift.
ScalarMultiplier meanFactor(Multiplier factor, Scalar count) {
  const Type i32 = count.builder().getI32Type();
  const Scalar places = minimum(31 - leadingZeros(count.to(i32)), 31 + factor.exponent);
  return {((factor.significand << places.to(count.element())) / count).to(i32),
          factor.exponent - places};
}

/// An `i64` sum times `factor`, as the reference kernel rounds it. Where that kernel would wrap,
/// the sum times `real`, which is the same factor as an `f64`.
Scalar rescaleSum(Scalar sum, ScalarMultiplier factor, Scalar real) {
  constexpr double kBeyondAnyOutput = 1 << 20;
  const Type i32 = sum.builder().getI32Type();
  const Scalar limit = sum.like(int64_t{1} << 31) >> maximum(factor.exponent, 0).to(sum.element());
  const Scalar steps = roundAway(sum.to(real.element()) * real);
  return select((sum >= -limit) & (sum < limit), multiply(sum.to(i32), factor),
                minimum(maximum(steps, -kBeyondAnyOutput), kBeyondAnyOutput).to(i32));
}

Result<Value> quantizedSum(Context& c, const Reduce& op, bool isMean) {
  Builder& b = c.b;
  HEDDLE_ASSIGN(const Reduction reduction, Reduction::of(c, op));
  HEDDLE_ASSIGN(const Affine from, Affine::of(op.input));
  HEDDLE_ASSIGN(const Affine to, Affine::of(op.output));
  const Type accumulator = sumType(b, reduction.count, bitsOf(from.type));
  const Value steps =
      b.map(reduction.input, [&](Scalar x) { return from.centered(x).to(accumulator); });
  const double ratio = double{from.scale} / to.scale;
  const Value sums = b.reduce(steps, Combiner::Add, reduction.axes);
  return reduction.finish(b, sums, [&](Scalar sum, Scalar count) {
    const Scalar divisor = isMean ? maximum(count, 1) : count.like(1);
    const auto exactly = [&] {
      return to.store(rescaleSum(sum.to(b.getI64Type()), meanFactor(Multiplier::of(ratio), divisor),
                                 ratio / divisor.to(b.getF64Type())));
    };
    const Scalar result =
        c.exact() ? exactly()
                  : to.quantizeSteps(sum.to(b.getF32Type()) * (ratio / divisor.to(b.getF32Type())));
    // For a mean of nothing the result is zero bits, whatever the zero point.
    return isMean ? select(count == 0, result.like(0), result) : result;
  });
}

/// Sums of 64-bit integers may need 96 bits, so their halves are summed apart, and then divided as
/// two digits.
Result<Value> wideMean(Context& c, const Reduce& op, const Reduction& reduction) {
  Builder& b = c.b;
  constexpr int64_t kLowHalf = UINT32_MAX;
  const auto sumOf = [&](function_ref<Scalar(Scalar)> half) {
    return b.reduce(b.map(reduction.input, half), Combiner::Add, reduction.axes);
  };
  const Values operands = {sumOf([](Scalar x) { return x >> 32; }),
                           sumOf([&](Scalar x) { return x & kLowHalf; }),
                           b.reshape(b.sizes(max(reduction.count, 1), b.getI64Type()), {})};
  const Value result = b.map(operands, [&](ArrayRef<Scalar> x) {
    const Scalar count = x[2];
    const Scalar high = x[0] + (x[1] >> 32);
    const Scalar digit = high.apply<arith::FloorDivSIOp>(count);
    const Scalar rest = ((high - digit * count) << 32) + (x[1] & kLowHalf);
    const Scalar floor = (digit << 32) + rest / count;
    return select((floor < 0) & (rest % count != 0), floor + 1, floor);
  });
  return b.reshape(result, reduction.output);
}

/// The reference kernel rescales after every factor, and those roundings grow, so both modes follow
/// them.
Result<Value> quantizedProduct(Context& c, const Reduce& op) {
  Builder& b = c.b;
  HEDDLE_ASSIGN(const Reduction reduction, Reduction::of(c, op));
  HEDDLE_ASSIGN(const Affine from, Affine::of(op.input));
  HEDDLE_ASSIGN(const Affine to, Affine::of(op.output));
  const int64_t count = reduction.count.asConstant().value_or(0);
  if (count < 1 || count > kMaxFactors) {
    return unsupported("a quantized product needs a fixed count of 1 to {} factors", kMaxFactors);
  }
  Integers order = reduction.axes;
  for (int64_t axis = 0; axis < rankOf(reduction.input); ++axis) {
    if (!llvm::is_contained(order, axis)) order.push_back(axis);
  }
  const Value rows =
      b.reshape(b.transpose(reduction.input, order), {count, product(reduction.output)});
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
  return b.reshape(result, reduction.output);
}

}  // namespace

Result<Value> reduceWith(Context& c, const Reduce& op,
                         function_ref<Value(Value, ArrayRef<int64_t>)> reducer) {
  HEDDLE_ASSIGN(const Reduction reduction, Reduction::of(c, op));
  return c.b.reshape(reducer(reduction.input, reduction.axes), reduction.output);
}

Result<Value> reduceOf(Context& c, const Reduce& op, Combiner combiner) {
  if (kQuantized.contains(op.input.type()) && isQuantized(op.output)) {
    if (combiner == Combiner::Add) return quantizedSum(c, op, /*isMean=*/false);
    if (combiner == Combiner::Mul) return quantizedProduct(c, op);
  }
  Builder& b = c.b;
  HEDDLE_ASSIGN(const Reduction reduction, Reduction::of(c, op));
  const Tensor& input = op.input;
  const bool isOrdering = combiner == Combiner::Max || combiner == Combiner::Min;
  const ElementType order = isOrdering ? input.type() : kInt8;
  Value result = reduceInStages(b, b.map(flipUnsigned(b, reduction.input, order), widenFloat),
                                combiner, reduction.axes);
  if (isOrdering && input.type() == kFloat32 && reduction.count == 0) {
    const float most = std::numeric_limits<float>::max();
    result = b.splat(shapeOf(result), b.getF32FloatAttr(combiner == Combiner::Max ? -most : most));
  }
  result = flipUnsigned(b, b.convert(result, elementOf(input)), order);
  return b.reshape(result, reduction.output);
}

Result<Value> meanOf(Context& c, const Reduce& op) {
  Builder& b = c.b;
  const Tensor& input = op.input;
  if (kQuantized.contains(input.type())) return quantizedSum(c, op, /*isMean=*/true);
  HEDDLE_ASSIGN(const Reduction reduction, Reduction::of(c, op));
  if (input.type() == kInt64) return wideMean(c, op, reduction);
  const Value wide = b.map(reduction.input, [&](Scalar x) {
    return x.isFloat() ? widenFloat(x) : x.to(b.getI64Type());
  });
  const Value sums = reduceInStages(b, wide, Combiner::Add, reduction.axes);
  return reduction.finish(b, sums, [&](Scalar total, Scalar count) {
    const Scalar divisor = total.isFloat() ? count.to(total.element()) : maximum(count, 1);
    return (total / divisor).to(elementOf(input));
  });
}

}  // namespace heddle::ops
