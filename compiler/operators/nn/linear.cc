#include "compiler/operators/nn/linear.h"

#include "compiler/operators/base/shapes.h"
#include "compiler/operators/quantized/fixed_point.h"

namespace heddle::ops {

using namespace mlir;

namespace {

constexpr TypeSet kIntegerWeights = {kInt8, kUInt8, kInt16, kInt4, kInt2};

/// How many products of 16 bits by 8, and of 8 by 8, an i32 can always hold.
constexpr int64_t kSafeWideTerms = 511;
constexpr int64_t kSafeNarrowTerms = 65535;

/// Adds the bias, if there is one, in front of `finish`. `extras` are further operands for that.
Value finishSums(Builder& b, Value sums, Value bias, ValueRange extras,
                 function_ref<Scalar(Scalar, ArrayRef<Scalar>)> finish) {
  Values operands = {sums};
  llvm::append_range(operands, extras);
  if (bias) operands.push_back(bias);
  return b.map(operands, [&](ArrayRef<Scalar> x) {
    return finish(bias ? x[0] + x.back().to(x[0].element()) : x[0], x.slice(1, extras.size()));
  });
}

template <typename T>
Value perChannel(Builder& b, Type element, ArrayRef<T> entries) {
  if (llvm::all_equal(entries)) entries = entries.take_front();
  return b.constantOf({std::ssize(entries)}, element, entries);
}

class Scheme {
 public:
  Scheme(Context& c, const Linear& linear, Linear::Product product)
      : c_(c), b_(c.b), linear_(linear), product_(product) {}

  Result<Value> apply() {
    const ElementType input = linear_.input.type();
    const Tensor& weights = linear_.weights;
    if (!kFloats.contains(input)) return quantized();
    HEDDLE_TRY(expectOutput(*linear_.output, input));
    HEDDLE_TRY(loadBias(kFloats));
    if (bias_) bias_ = b_.convert(bias_, b_.getF32Type());
    const Value real = b_.convert(linear_.input, b_.getF32Type());
    HEDDLE_ASSIGN(const Value result,
                  kIntegerWeights.contains(weights.type()) ? dynamicRange(real) : floating(real));
    return b_.convert(result, c_.storage(input));
  }

 private:
  Expr channels() const { return linear_.weights.dim(linear_.channelAxis); }

  Status loadBias(TypeSet types) {
    if (!linear_.bias.value) return {};
    if (!types.contains(linear_.bias.type())) {
      return unsupported("the bias is {}, but must be {}", nameOf(linear_.bias.type()),
                         types.str());
    }
    HEDDLE_TRY(c_.requireEqual(sizeOf(linear_.bias), channels(), "the bias and the channels"));
    bias_ = b_.reshape(linear_.bias, channels());
    return {};
  }

  /// One for all channels, or one for each.
  Result<ArrayRef<float>> weightScales() {
    const auto& [scales, zeroPoints, axis] = linear_.weights.quantization();
    if (scales.empty()) return invalidArgument("the weights are integers with no scale");
    if (scales.size() > 1) {
      HEDDLE_TRY(c_.requireEqual(std::ssize(scales), channels(), "the scales and the channels"));
    }
    return ArrayRef(scales);
  }

  Result<Value> floating(Value real) {
    HEDDLE_ASSIGN(const Value weights, dequantize(c_, linear_.weights));
    return finishSums(b_, product_(real, weights, b_.getF32Type()), bias_, {},
                      [&](Scalar sum, ArrayRef<Scalar>) { return linear_.limits.apply(sum); });
  }

  /// The weights are symmetric here whatever their zero point says, and signed even if "uint8".
  Result<Value> dynamicRange(Value real) {
    const bool hasBlocks = linear_.weights.blockSize != 0;
    const DynamicallyQuantized input =
        quantizeDynamically(b_, real, linear_.firstSharedAxis, linear_.symmetric && !hasBlocks);
    if (hasBlocks) {
      return floating(decode(b_, input.stored, kInt16, b_.convert(input.zeroPoint, b_.getF32Type()),
                             input.scale));
    }
    HEDDLE_ASSIGN(const ArrayRef<float> scales, weightScales());
    if (linear_.weights.type() == kInt16) return unsupported("int16 weights need an int16 input");
    const Value sums = input.times(b_, linear_.weights, linear_.depthAxes, [&](Value x) {
      return product_(x, linear_.weights, byteSumType(linear_.weights));
    });
    Values operands = {sums, input.scale, perChannel(b_, b_.getF32Type(), scales)};
    if (bias_) operands.push_back(bias_);
    return b_.map(operands, [&](ArrayRef<Scalar> x) {
      const Scalar sum = x[0].to(b_.getF32Type()) * (x[1] * x[2]);
      return linear_.limits.apply(bias_ ? sum + x[3] : sum);
    });
  }

  Result<Value> centeredWeights() {
    const Tensor& weights = linear_.weights;
    const auto& zeroPoints = weights.quantization().zeroPoints;
    // Weights with a scale for each channel are symmetric.
    if (weights.type() != kUInt8 && (zeroPoints.size() > 1 || zeroPoints.front() == 0)) {
      return weights.value;
    }
    HEDDLE_ASSIGN(const Affine affine, Affine::of(weights));
    return b_.map(weights,
                  [&](Scalar x) { return affine.centered(x, weights.type() == kInt16 ? 32 : 16); });
  }

  /// Sums of bytes are `i32` unless there are so many that they could wrap, as exact ones then do.
  Type byteSumType(Value weights) const {
    const int64_t terms = floorDiv(sizeOf(weights), channels()).asConstant().value_or(0);
    const int64_t depth =
        linear_.depthAxes.size() == 1 ? shapeOf(weights)[linear_.depthAxes[0]].range().low : terms;
    const int64_t safe = kSafeNarrowTerms / graph::bytesOf(elementOf(weights));
    return b_.getIntegerType(depth > safe && !c_.exact() ? 64 : 32);
  }

  /// Mostly `i32` for an input of 8 bits, and `i64` for one of 16.
  Value integerSums(const Affine& input, Value weights) {
    const auto sums = [&](Type accumulator, function_ref<Scalar(Scalar)> prepare) {
      return product_(b_.map(linear_.input, prepare), weights, accumulator);
    };
    const Type i32 = b_.getI32Type();
    const Type i64 = b_.getI64Type();
    if (input.type != kInt16)
      return sums(byteSumType(weights), [&](Scalar x) { return input.centered(x, 16); });

    const int64_t terms = floorDiv(sizeOf(weights), channels()).range().high;
    if (input.zeroPoint != 0 || !elementOf(weights).isInteger(8) || terms > kSafeNarrowTerms) {
      return sums(i64, [&](Scalar x) { return input.centered(x); });
    }
    if (terms <= kSafeWideTerms) return b_.convert(sums(i32, std::identity()), i64);
    // Two products of bytes are far cheaper than one that accumulates in 64 bits.
    const Value high = sums(i32, [](Scalar x) { return x >> 8; });
    const Value low = sums(i32, [](Scalar x) { return x & 255; });
    return b_.map(high, low, [&](Scalar h, Scalar l) { return (h.to(i64) << 8) + l.to(i64); });
  }

  Result<Value> quantized() {
    if (!kIntegerWeights.contains(linear_.weights.type()) ||
        (linear_.weights.type() == kInt16 && linear_.input.type() != kInt16)) {
      return unsupported("{} weights do not go with a {} input", nameOf(linear_.weights.type()),
                         nameOf(linear_.input.type()));
    }
    HEDDLE_TRY(expectOutput(*linear_.output, kQuantized));
    HEDDLE_ASSIGN(const Affine input, Affine::of(linear_.input));
    HEDDLE_ASSIGN(const Affine output, Affine::of(*linear_.output));
    HEDDLE_ASSIGN(const ArrayRef<float> scales, weightScales());
    HEDDLE_ASSIGN(const Value weights, centeredWeights());
    HEDDLE_TRY(loadBias(input.type == kInt16 ? kIndices : kInt32));

    std::vector<double> factors;
    for (const float scale : scales) {
      const bool inFloat = linear_.rescaling == Linear::Rescaling::kFixedPointFromFloat;
      factors.push_back((inFloat ? input.scale * scale : double{input.scale} * scale) /
                        output.scale);
    }
    return rescale(integerSums(input, weights), factors, output);
  }

  Value rescale(Value sums, ArrayRef<double> factors, const Affine& output) {
    const Interval bounds = output.boundsOf(linear_.limits);
    const Type i32 = b_.getI32Type();
    // The reference kernel's short multiplier is many steps of an int16 off, so always follow it.
    const bool isWide = elementOf(sums).isInteger(64) && !linear_.narrowSums;
    const bool isDouble = linear_.rescaling == Linear::Rescaling::kDouble;
    if (!c_.exact() && (isDouble || !isWide)) {
      const std::vector<float> rounded(factors.begin(), factors.end());
      return finishSums(b_, sums, bias_, perChannel<float>(b_, b_.getF32Type(), rounded),
                        [&](Scalar sum, ArrayRef<Scalar> x) {
                          return output.quantizeSteps(sum.to(b_.getF32Type()) * x[0], bounds);
                        });
    }
    if (isDouble) {
      return finishSums(b_, sums, bias_, perChannel(b_, b_.getF64Type(), factors),
                        [&](Scalar sum, ArrayRef<Scalar> x) {
                          const Scalar steps = roundAway(sum.to(b_.getF64Type()) * x[0]);
                          return output.store(steps.to(i32), bounds);
                        });
    }
    std::vector<int32_t> significands;
    std::vector<int32_t> exponents;
    for (const double factor : factors) {
      significands.push_back(Multiplier::of(factor).significand);
      exponents.push_back(Multiplier::of(factor).exponent);
    }
    return finishSums(
        b_, sums, bias_,
        {perChannel<int32_t>(b_, i32, significands), perChannel<int32_t>(b_, i32, exponents)},
        [&](Scalar sum, ArrayRef<Scalar> x) {
          const ScalarMultiplier factor{x[0], x[1]};
          return output.store(isWide ? multiplyWide(sum, factor) : multiply(sum.to(i32), factor),
                              bounds);
        });
  }

  Context& c_;
  Builder& b_;
  const Linear& linear_;
  Linear::Product product_;
  Value bias_;
};

}  // namespace

DynamicallyQuantized quantizeDynamically(Builder& b, Value real, int64_t firstAxis,
                                         bool symmetric) {
  const auto axes = llvm::to_vector(llvm::seq<int64_t>(firstAxis, rankOf(real)));
  const Type i16 = b.getI16Type();
  const auto round = [&](Scalar x, int32_t low) { return roundAway(x).quantize(i16, 0, low, 127); };
  if (symmetric) {
    const Value range = b.reduce(b.map(real, [](Scalar x) { return x.apply<math::AbsFOp>(); }),
                                 Combiner::Max, axes);
    const Value inverse = b.map(range, [](Scalar r) { return select(r > 0, 127 / r, r.like(0)); });
    return {b.map(real, inverse, [&](Scalar x, Scalar y) { return round(x * y, -127); }),
            b.map(range, [](Scalar r) { return maximum(r, 0) / 127; })};
  }

  const Value least = b.reduce(real, Combiner::Min, axes);
  const Value most = b.reduce(real, Combiner::Max, axes);
  // The range includes zero, and is worked out in double precision.
  const auto fromRange = [&](function_ref<Scalar(Scalar low, Scalar high, Scalar step)> derive) {
    return b.map(least, most, [&](Scalar x, Scalar y) {
      const Scalar low = minimum(x, 0).to(b.getF64Type());
      const Scalar high = maximum(y, 0).to(b.getF64Type());
      return derive(low, high, select(low == high, low.like(1), (high - low) / 255))
          .to(b.getF32Type());
    });
  };
  const Value scale = fromRange([](Scalar, Scalar, Scalar step) { return step; });
  const Value zeroPoint = fromRange([](Scalar low, Scalar high, Scalar step) {
    const Scalar lowIsCloser = 128 - low / step < 127 + high / step;
    const Scalar exact = select(lowIsCloser, -128 - low / step, 127 - high / step);
    return roundAway(minimum(maximum(exact, -128), 127));
  });
  const Value inverse = b.map(scale, [](Scalar step) { return 1 / step; });
  const Value whole = b.map(zeroPoint, [&](Scalar x) { return x.quantize(i16, 0, -128, 127); });
  const Value stored = b.map({real, inverse, zeroPoint},
                             [&](ArrayRef<Scalar> x) { return round(x[2] + x[0] * x[1], -128); });
  return {b.map(stored, whole, std::minus<Scalar>()), scale, stored, whole};
}

Value DynamicallyQuantized::times(Builder& b, Value weights, ArrayRef<int64_t> depthAxes,
                                  function_ref<Value(Value)> product) const {
  if (!zeroPoint || depthAxes.empty()) return product(steps);
  const Value sums = product(stored);
  const Type wide = elementOf(sums);
  Value columns = b.reduce(b.convert(weights, wide), Combiner::Add, depthAxes);
  if (std::ssize(depthAxes) == rankOf(weights) - 1) columns = b.reshape(columns, sizeOf(columns));
  return b.map({sums, zeroPoint, columns},
               [&](ArrayRef<Scalar> x) { return x[0] - x[1].to(wide) * x[2]; });
}

Result<Value> Linear::apply(Context& c, Product product) const {
  return Scheme(c, *this, product).apply();
}

Result<Value> dense(Context& c, Linear linear, bool keepDims) {
  Builder& b = c.b;
  const Expr depth = linear.weights.dim(1);
  Extents shape = linear.input.shape();
  Extents rows = shape;
  if (keepDims) {
    HEDDLE_TRY(linear.input.expectRank(1, kMaxRank));
    HEDDLE_TRY(c.requireEqual(rows.back(), depth, "the input's and the weights' depths"));
  }
  // Leading dimensions stay while they can, so that the product fuses with its neighbours.
  if (rows.size() < 2 || (rows.back() != depth && !keepDims)) {
    rows = {floorDiv(product(rows), depth), depth};
  }
  rows.back() = depth;
  HEDDLE_ASSIGN(linear.input.value, c.reshape(linear.input, rows));
  linear.firstSharedAxis = std::ssize(rows) - 1;
  linear.depthAxes = {1};
  HEDDLE_ASSIGN(const Value result, linear.apply(c, [&](Value x, Value weights, Type accumulator) {
    return b.contract(x, b.transpose(weights, {1, 0}), accumulator);
  }));
  if (!keepDims) shape = {product(ArrayRef(rows).drop_back()), 0};
  shape.back() = linear.weights.dim(0);
  return b.reshape(result, shape);
}

Result<MatrixProduct> MatrixProduct::of(Context& c, Extents left, Extents right) {
  MatrixProduct product;
  product.columns = right.pop_back_val();
  product.depth = right.pop_back_val();
  HEDDLE_TRY(c.requireEqual(left.pop_back_val(), product.depth, "the inner sizes"));
  product.rows = left.pop_back_val();
  HEDDLE_ASSIGN(product.batch, c.broadcastShape({left, right}));
  right.insert(right.begin(), product.batch.size() - right.size(), 1);
  while (!right.empty() && right.back() == 1) right.pop_back();
  product.rightBatch = right;
  return product;
}

Value MatrixProduct::operator()(Builder& b, Value left, Value right, Type accumulator) const {
  right = b.broadcast(b.reshape(right, joined({rightBatch, {depth, columns}})),
                      joined({ArrayRef(batch).take_front(rightBatch.size()), {depth, columns}}));
  left = b.reshape(left, joined({ArrayRef<Expr>(shapeOf(left)).drop_back(), depth}));
  return b.contract(b.broadcast(left, joined({batch, {rows, depth}})), right, accumulator);
}

Result<Value> matmul(Context& c, Linear linear) {
  Builder& b = c.b;
  const Tensor& lhs = linear.input;
  const Tensor& rhs = linear.weights;
  HEDDLE_ASSIGN(const MatrixProduct product, MatrixProduct::of(c, lhs.shape(), rhs.shape()));
  const auto multiply = [&](Value x, Value y, Type sum) { return product(b, x, y, sum); };
  if (lhs.type() == kInt8 && rhs.type() == kInt8 && linear.output->type == kInt32) {
    return multiply(lhs, rhs, b.getI32Type());
  }
  linear.channelAxis = rhs.rank() - 1;
  linear.firstSharedAxis = lhs.rank() - 1;
  linear.depthAxes = {rhs.rank() - 2};
  return linear.apply(c, multiply);
}

}  // namespace heddle::ops
