// The full LSTM, with float or with integer arithmetic.
#include "compiler/operators/base/shapes.h"
#include "compiler/operators/nn/normalization.h"
#include "compiler/operators/quantized/affine.h"
#include "compiler/operators/quantized/fixed_point.h"
#include "compiler/operators/recurrent/cells.h"

namespace heddle::ops {

using namespace mlir;
using enum Lstm::Gate;

namespace {

/// What the float and the integer cell have in common: the operands' sizes, and the gates' order.
class Gates {
 public:
  Gates(Context& c, const Lstm& lstm) : c_(c), b_(c.b), lstm_(lstm) {}
  virtual ~Gates() = default;

  Result<Unrolled> run(ElementType hiddenType, ElementType cellType) {
    HEDDLE_TRY(measure());
    Values state(2);
    HEDDLE_ASSIGN(state[0], readState(c_, lstm_.hidden, hiddenType, width_));
    HEDDLE_ASSIGN(state[1], readState(c_, lstm_.cell, cellType, cells_));
    batch_ = shapeOf(state[0]).front();
    HEDDLE_TRY(c_.requireEqual(shapeOf(state[1]).front(), batch_, "the states' batch sizes"));
    HEDDLE_ASSIGN(const Value driven, prepare());
    return runOverTime(b_, driven, state, lstm_.backwards,
                       [&](Value slice, ValueRange old) { return step(slice, old[0], old[1]); });
  }

 protected:
  /// Loads the weights, and gives the input's share of every gate at every step.
  virtual Result<Value> prepare() = 0;
  /// The next hidden state and cell state.
  virtual Values step(Value driven, Value hidden, Value cell) = 0;

  /// The weights of all gates.
  Result<StackedWeights> stack(ArrayRef<Tensor> weights, const Expr& depth) {
    return StackedWeights::of(c_, weights.take_back(gates_.size()), cells_, depth);
  }

  /// An input as [time, batch, depth], and the weights that go with it.
  Result<std::pair<Value, StackedWeights>> driver(const Tensor& input, ArrayRef<Tensor> matrices) {
    HEDDLE_ASSIGN(const Value sequence, readSequence(c_, input, lstm_.layout, batch_));
    HEDDLE_TRY(matrices[kForgetGate].expectRank(2));
    Extents shape = shapeOf(sequence);
    shape.back() = matrices[kForgetGate].dim(1);
    HEDDLE_ASSIGN(const Value checked, c_.withShape(sequence, shape, "the input"));
    HEDDLE_ASSIGN(StackedWeights weights, stack(matrices, shape.back()));
    return std::pair(checked, std::move(weights));
  }

  /// One gate's columns of a value that has all gates'.
  Value share(Value stacked, Lstm::Gate gate) {
    return b_.sliceAxis(stacked, rankOf(stacked) - 1, cells_ * (gate - gates_.front()), cells_);
  }

  // For the integer cells.

  Result<Affine> intermediate(size_t i) const {
    if (!lstm_.intermediates[i]) return invalidArgument("intermediate {} cannot be omitted", i);
    return Affine::of(*lstm_.intermediates[i]);
  }

  Result<float> loadVector(const Tensor& input, Value& vector) {
    HEDDLE_ASSIGN(vector, shapedInput(c_, input, kInt16, cells_));
    HEDDLE_ASSIGN(const Affine affine, Affine::of(input));
    return affine.scale;
  }

  Value sums(Value x, const Affine& affine, const StackedWeights& weights) {
    return b_.contract(b_.map(x, [&](Scalar y) { return affine.centered(y, 16); }), weights.matrix,
                       b_.getI32Type());
  }

  bool isCoupled() const { return gates_.front() != kInputGate; }
  bool hasPeephole(Lstm::Gate gate) const {
    return gate != kCellGate && lstm_.peepholes[gate].value;
  }
  bool hasNorm() const { return !!lstm_.norms[kForgetGate].value; }
  bool hasProjection() const { return !!lstm_.projection.value; }

  Context& c_;
  Builder& b_;
  const Lstm& lstm_;
  /// Without the input gate if that is one less the forget gate.
  SmallVector<Lstm::Gate> gates_ = {kForgetGate, kCellGate, kOutputGate};
  Expr batch_;
  Expr cells_;
  Expr width_;  ///< Of the hidden state, which is the output.

 private:
  Status measure() {
    const Tensor& weights = lstm_.weights[kForgetGate];
    HEDDLE_TRY(lstm_.recurrentWeights[kForgetGate].expectRank(1, 2));
    if (lstm_.weights[kInputGate].value) gates_.insert(gates_.begin(), kInputGate);
    HEDDLE_TRY(weights.expectRank(2));
    width_ = cells_ = weights.dim(0);
    if (hasProjection()) {
      HEDDLE_TRY(lstm_.projection.expectRank(2));
      width_ = lstm_.projection.dim(0);
    }
    if (cells_.isConstant() && width_.isConstant() && cells_ != 0) return {};
    return unsupported("its weights must have a fixed shape, with at least one cell");
  }
};

/// With float weights, or with int8 ones that make it a dynamic-range kernel.
class FloatCell final : public Gates {
 public:
  using Gates::Gates;

 private:
  Result<Value> drive(const Tensor& input, ArrayRef<Tensor> matrices) {
    HEDDLE_TRY(input.expectType(kFloat32));
    HEDDLE_ASSIGN(const auto found, driver(input, matrices));
    return found.second.times(b_, found.first, lstm_.symmetric);
  }

  Result<Value> prepare() override {
    const bool isDiagonal = lstm_.recurrentWeights[kForgetGate].rank() == 1;
    for (const Lstm::Gate gate : gates_) {
      HEDDLE_ASSIGN(biases_[gate], shapedInput(c_, lstm_.biases[gate], kFloat32, cells_));
      if (hasPeephole(gate)) {
        HEDDLE_ASSIGN(peepholes_[gate], realVector(c_, lstm_.peepholes[gate], cells_));
      }
      if (hasNorm()) {
        HEDDLE_ASSIGN(norms_[gate], realVector(c_, lstm_.norms[gate], cells_));
      }
      if (isDiagonal) {
        HEDDLE_TRY(c_.requireEqual(cells_, width_, "the counts of cells and outputs"));
        HEDDLE_ASSIGN(diagonals_[gate], realVector(c_, lstm_.recurrentWeights[gate], cells_));
      }
    }
    if (!isDiagonal) {
      HEDDLE_ASSIGN(recurrent_, stack(lstm_.recurrentWeights, width_));
    }
    if (hasProjection()) {
      HEDDLE_ASSIGN(projection_, StackedWeights::of(c_, lstm_.projection, width_, cells_));
      if (lstm_.projectionBias.value) {
        HEDDLE_ASSIGN(projectionBias_, shapedInput(c_, lstm_.projectionBias, kFloat32, width_));
      }
    }

    HEDDLE_ASSIGN(Value driven, drive(lstm_.input, lstm_.weights));
    if (lstm_.auxiliaryInput.value) {
      HEDDLE_ASSIGN(Value extra, drive(lstm_.auxiliaryInput, lstm_.auxiliaryWeights));
      HEDDLE_ASSIGN(extra, c_.withShape(extra, shapeOf(driven), "the auxiliary product"));
      driven = add(driven, extra);
    }
    if (hasNorm()) return driven;
    return add(driven, b_.concat(ArrayRef(biases_).take_back(gates_.size()), 0));
  }

  Values step(Value driven, Value hidden, Value cell) override {
    if (recurrent_.matrix) driven = add(recurrent_.times(b_, hidden, lstm_.symmetric), driven);
    const auto open = [&](Lstm::Gate gate, Value seenCell) {
      Value sum = share(driven, gate);
      if (diagonals_[gate]) sum = add(sum, mul(hidden, diagonals_[gate]));
      if (peepholes_[gate]) sum = add(sum, mul(seenCell, peepholes_[gate]));
      if (hasNorm())
        sum = layerNorm(b_, sum, {1},
                        {.epsilon = 1e-8, .scale = norms_[gate], .bias = biases_[gate]});
      return gate == kCellGate ? squash(sum) : b_.map(sum, logistic);
    };
    const Value forget = open(kForgetGate, cell);
    const Value admit =
        isCoupled() ? b_.map(forget, [](Scalar f) { return 1 - f; }) : open(kInputGate, cell);
    cell = clip(add(mul(forget, cell), mul(admit, open(kCellGate, cell))), lstm_.cellClip);
    hidden = mul(open(kOutputGate, cell), squash(cell));
    if (!hasProjection()) return {hidden, cell};
    hidden = projection_.times(b_, hidden, lstm_.symmetric);
    if (projectionBias_) hidden = add(hidden, projectionBias_);
    return {clip(hidden, lstm_.projectionClip), cell};
  }

  Value add(Value x, Value y) { return b_.map(x, y, std::plus<>()); }
  Value mul(Value x, Value y) { return b_.map(x, y, std::multiplies<>()); }
  Value squash(Value x) { return b_.map(x, lstm_.activation); }
  Value clip(Value x, float limit) {
    return limit > 0 ? b_.map(x, [&](Scalar y) { return Limits{-limit, limit}.apply(y); }) : x;
  }

  std::array<Value, 4> biases_, peepholes_, norms_, diagonals_;
  StackedWeights recurrent_;
  StackedWeights projection_;
  Value projectionBias_;
};

/// With int8 activations and weights, and int16 gates. Errors feed back from step to step, so both
/// modes follow the reference kernel. Values in between are `i32`.
class IntegerCell final : public Gates {
 public:
  using Gates::Gates;

 private:
  struct GateParameters {
    Multiplier fromInput, fromHidden, fromCell, fromNorm;
    Value bias, peephole, norm;
    int32_t varianceFloor = 1;
  };

  static constexpr int kGateBits = 3;  ///< Integer bits of a gate before its activation.

  Status loadGate(Lstm::Gate gate, float inputScale, float recurrentScale) {
    GateParameters& p = parameters_[gate];
    float scale = 0x1p-12F;
    HEDDLE_ASSIGN(p.bias, shapedInput(c_, lstm_.biases[gate], kInt32, cells_));
    if (hasNorm()) {
      HEDDLE_ASSIGN(const Affine raw, intermediate(gate));
      HEDDLE_ASSIGN(const float normScale, loadVector(lstm_.norms[gate], p.norm));
      scale = raw.scale;
      p.fromNorm = Multiplier::of(normScale * 4096);
      p.varianceFloor = std::clamp(10000 * normScale, 1.0F, 0x1p30F);
    }
    p.fromInput = Multiplier::of(inputScale / scale);
    p.fromHidden = Multiplier::of(recurrentScale / scale);
    if (hasPeephole(gate)) {
      HEDDLE_ASSIGN(const float peepholeScale, loadVector(lstm_.peepholes[gate], p.peephole));
      p.fromCell = Multiplier::of(std::ldexp(peepholeScale, cellBits_ - 15) / scale);
    }
    return {};
  }

  Status loadQuantization() {
    if (lstm_.intermediates.size() != 5) {
      return unsupported("an integer LSTM needs 5 or 12 intermediate tensors, not {}",
                         lstm_.intermediates.size());
    }
    HEDDLE_ASSIGN(hidden_, Affine::of(lstm_.hidden));
    HEDDLE_ASSIGN(unprojected_, intermediate(4));
    HEDDLE_ASSIGN(const Affine cell, Affine::of(lstm_.cell));
    HEDDLE_ASSIGN(const Affine output, Affine::of(*lstm_.output));
    const std::optional<int> exponent = exactLog2(cell.scale);
    if (!exponent || *exponent < -15 || *exponent > -9) {
      return unsupported("the cell state's scale must be a power of two from 2^-15 to 2^-9");
    }
    cellBits_ = 15 + *exponent;
    if (lstm_.cellClip > 0) cellClip_ = std::min(lstm_.cellClip / cell.scale, 32767.0F);
    if (lstm_.projectionClip > 0)
      outputClip_ = std::min(lstm_.projectionClip / output.scale, 127.F);
    return {};
  }

  Result<Value> prepare() override {
    HEDDLE_TRY(loadQuantization());
    HEDDLE_ASSIGN(const Affine input, Affine::of(lstm_.input));
    HEDDLE_ASSIGN(const auto found, driver(lstm_.input, lstm_.weights));
    const auto& [sequence, weights] = found;
    HEDDLE_ASSIGN(recurrent_, stack(lstm_.recurrentWeights, width_));
    HEDDLE_TRY(lstm_.weights[kForgetGate].expectType(kInt8));
    HEDDLE_TRY(lstm_.recurrentWeights[kForgetGate].expectType(kInt8));
    for (auto [i, gate] : llvm::enumerate(gates_)) {
      HEDDLE_TRY(
          loadGate(gate, weights.scales[i] * input.scale, recurrent_.scales[i] * hidden_.scale));
    }
    if (hasProjection()) {
      HEDDLE_TRY(lstm_.projection.expectType(kInt8));
      HEDDLE_ASSIGN(projection_, StackedWeights::of(c_, lstm_.projection, width_, cells_));
      projectionBias_ = zeros(b_, width_, b_.getI32Type());
      if (lstm_.projectionBias.value) {
        HEDDLE_ASSIGN(projectionBias_, shapedInput(c_, lstm_.projectionBias, kInt32, width_));
      }
    }
    return sums(sequence, input, weights);
  }

  Value standardize(Value x, const GateParameters& p) {
    const Type i32 = b_.getI32Type();
    const Type i64 = b_.getI64Type();
    const int64_t count = cells_.constant();
    const Value mean = b_.map(b_.reduce(x, Combiner::Add, {1}),
                              [&](Scalar sum) { return (sum.to(i64) * 1024 / count).to(i32); });
    const Value squares =
        b_.reduce(b_.map(x, [&](Scalar y) { return (y * y).to(i64); }), Combiner::Add, {1});
    const Value variance = b_.map(squares, mean, [&](Scalar sum, Scalar m) {
      const Scalar v = ((sum * ((1 << 20) / count) - m.to(i64) * m.to(i64)) / (1 << 20)).to(i32);
      return select(v < 1, v.like(p.varianceFloor), v);
    });
    const Values operands = {
        x,
        mean,
        b_.map(variance, [](Scalar v) { return reciprocalSqrt(v).significand; }),
        b_.map(variance, [](Scalar v) { return reciprocalSqrt(v).exponent; }),
        p.norm,
        p.bias};
    return b_.map(operands, [&](ArrayRef<Scalar> y) {
      const Scalar scaled = multiply(1024 * y[0] - y[1], {y[2], y[3]}) * y[4].to(i32) + y[5];
      return saturate(multiply(roundingShift(scaled, 10), p.fromNorm), 16);
    });
  }

  Value open(Lstm::Gate gate, Value driven, Value fed, Value cell) {
    const GateParameters& p = parameters_[gate];
    Value sum = b_.map({share(driven, gate), share(fed, gate), p.bias}, [&](ArrayRef<Scalar> x) {
      const Scalar fromInput = saturate(multiply(hasNorm() ? x[0] : x[0] + x[2], p.fromInput), 16);
      return saturate(fromInput + multiply(x[1], p.fromHidden), 16);
    });
    if (p.peephole) {
      sum = b_.map({sum, cell, p.peephole}, [&](ArrayRef<Scalar> x) {
        return saturate(x[0] + multiply(x[1] * x[2].to(b_.getI32Type()), p.fromCell), 16);
      });
    }
    return b_.map(hasNorm() ? standardize(sum, p) : sum, [&](Scalar x) {
      return gate == kCellGate ? kFixed16.tanh(x, kGateBits) : kFixed16.logistic(x, kGateBits);
    });
  }

  Values step(Value driven, Value hidden, Value storedCell) override {
    const Type i16 = b_.getI16Type();
    const Type i32 = b_.getI32Type();
    const Value fed = sums(hidden, hidden_, recurrent_);
    Value cell = b_.convert(storedCell, i32);
    const Value forget = open(kForgetGate, driven, fed, cell);
    const Value admit = isCoupled() ? b_.map(forget, [](Scalar f) { return INT16_MAX - f; })
                                    : open(kInputGate, driven, fed, cell);
    const Values operands = {forget, cell, admit, open(kCellGate, driven, fed, cell)};
    storedCell = b_.map(operands, [&](ArrayRef<Scalar> x) {
      const Scalar sum =
          roundingShift(x[0] * x[1], 15) + roundingShift(x[2] * x[3], 15 + cellBits_);
      return (cellClip_ > 0 ? clamp(sum, -cellClip_, cellClip_) : saturate(sum, 16)).to(i16);
    });
    cell = b_.convert(storedCell, i32);

    // Before a projection, the reference kernel takes the zero point with the opposite sign.
    const int32_t zeroPoint = unprojected_.zeroPoint;
    const Affine gated{kInt8, 1, hasProjection() ? -zeroPoint : zeroPoint};
    const auto factor = Multiplier::of(static_cast<float>(0x1p-30 / unprojected_.scale));
    hidden = b_.map(open(kOutputGate, driven, fed, cell), cell, [&](Scalar gate, Scalar c) {
      return gated.store(multiply(gate * kFixed16.tanh(c, cellBits_), factor));
    });
    if (!hasProjection()) return {hidden, storedCell};

    const auto toOutput =
        Multiplier::of(projection_.scales[0] * unprojected_.scale / hidden_.scale);
    const Interval bounds = outputClip_ > 0 ? Interval{-outputClip_, outputClip_} : rangeOf(kInt8);
    hidden =
        b_.map(sums(hidden, gated, projection_), projectionBias_, [&](Scalar sum, Scalar bias) {
          return hidden_.store(multiply(sum + bias, toOutput), bounds);
        });
    return {hidden, storedCell};
  }

  std::array<GateParameters, 4> parameters_;
  StackedWeights recurrent_;
  StackedWeights projection_;
  Value projectionBias_;
  Affine hidden_;
  Affine unprojected_;
  int cellBits_ = 0;  ///< Integer bits of the cell state.
  int32_t cellClip_ = 0;
  int32_t outputClip_ = 0;
};

/// The integer cell whose products are int8, and whose norms and activations are in floats. Its
/// only definition is LiteRT's kernel, which couples the input gate and has no peepholes.
class ByteCell final : public Gates {
 public:
  using Gates::Gates;

 private:
  /// One of the two products in a gate.
  struct Product {
    Affine result;
    Multiplier toResult, toSum;

    Scalar of(Scalar sum) const {
      return multiply(result.centered(result.store(multiply(sum, toResult))), toSum);
    }
  };
  struct GateParameters {
    Product fromInput, fromHidden;
    Value bias, norm;
    float normScale = 1;
  };

  Result<Value> prepare() override {
    if (!hasNorm() || !lstm_.projectionBias.value) {
      return invalidArgument("with 12 intermediates, it needs norms and a projection with a bias");
    }
    if (!isCoupled()) gates_.erase(gates_.begin());
    for (const Tensor& weights :
         {lstm_.weights[kForgetGate], lstm_.recurrentWeights[kForgetGate], lstm_.projection}) {
      HEDDLE_TRY(weights.expectType(kInt8));
    }
    HEDDLE_ASSIGN(const Affine input, Affine::of(lstm_.input));
    HEDDLE_ASSIGN(hidden_, Affine::of(lstm_.hidden));
    HEDDLE_ASSIGN(const auto found, driver(lstm_.input, lstm_.weights));
    HEDDLE_ASSIGN(recurrent_, stack(lstm_.recurrentWeights, width_));
    for (auto [i, gate] : llvm::enumerate(gates_)) {
      GateParameters& p = parameters_[gate];
      const size_t first = size_t{3} * gate;
      HEDDLE_ASSIGN(const Affine sum, intermediate(first));
      const auto product = [&](size_t which, float scale) -> Result<Product> {
        HEDDLE_ASSIGN(Affine result, intermediate(first + which));
        result.type = kInt8;
        return Product{result, Multiplier::of(scale / result.scale),
                       Multiplier::of(result.scale / sum.scale)};
      };
      HEDDLE_ASSIGN(p.fromInput, product(1, found.second.scales[i] * input.scale));
      HEDDLE_ASSIGN(p.fromHidden, product(2, recurrent_.scales[i] * hidden_.scale));
      HEDDLE_ASSIGN(p.bias, shapedInput(c_, lstm_.biases[gate], kInt32, cells_));
      HEDDLE_ASSIGN(p.normScale, loadVector(lstm_.norms[gate], p.norm));
    }
    HEDDLE_ASSIGN(projection_, StackedWeights::of(c_, lstm_.projection, width_, cells_));
    HEDDLE_ASSIGN(projectionBias_, shapedInput(c_, lstm_.projectionBias, kInt32, width_));
    HEDDLE_ASSIGN(const Affine cell, Affine::of(lstm_.cell));
    HEDDLE_ASSIGN(const Affine output, Affine::of(*lstm_.output));
    if (lstm_.cellClip > 0 && lstm_.cellClip < 1) {
      cellClip_ = std::min(lstm_.cellClip / cell.scale, 32767.0F);
    }
    if (lstm_.projectionClip > 0)
      outputClip_ = std::min(lstm_.projectionClip / output.scale, 127.F);
    return sums(found.first, input, found.second);
  }

  /// With 15 bits of fraction, which are cut off.
  Scalar fixed(Scalar real) const { return saturate((real * 32768).to(b_.getI32Type()), 16); }

  Value open(Lstm::Gate gate, Value driven, Value fed) {
    const GateParameters& p = parameters_[gate];
    const Type f32 = b_.getF32Type();
    const Value sum = b_.map(share(driven, gate), share(fed, gate), [&](Scalar x, Scalar h) {
      // The kernel takes the output gate's second multiplier from a shift, which makes it zero.
      const Scalar first = p.fromInput.of(x);
      return saturate(gate == kOutputGate ? first : first + p.fromHidden.of(h), 16).to(f32);
    });
    const Value normal = layerNorm(b_, sum, {1}, {.epsilon = 1e-8});
    return b_.map({normal, p.norm, p.bias}, [&](ArrayRef<Scalar> x) {
      const Scalar real =
          x[0] * x[1].to(f32) * p.normScale + x[2].to(f32) * (p.normScale * 0x1p-10F);
      const Scalar kept = Limits{-32768, 32767}.apply(roundAway(real * 4096)) * 0x1p-12F;
      return fixed(gate == kCellGate ? kept.apply<math::TanhOp>() : logistic(kept));
    });
  }

  Values step(Value driven, Value hidden, Value cell) override {
    const Value fed = sums(hidden, hidden_, recurrent_);
    cell = b_.map({open(kForgetGate, driven, fed), cell, open(kCellGate, driven, fed)},
                  [&](ArrayRef<Scalar> x) {
                    const Scalar sum = roundingShift(x[0] * x[1].to(b_.getI32Type()), 15) +
                                       roundingShift((INT16_MAX - x[0]) * x[2], 15);
                    return (cellClip_ > 0 ? clamp(sum, -cellClip_, cellClip_) : saturate(sum, 16))
                        .to(b_.getI16Type());
                  });
    const Value gated = b_.map(open(kOutputGate, driven, fed), cell, [&](Scalar gate, Scalar c) {
      const Scalar squashed = fixed((c.to(b_.getF32Type()) * 0x1p-15F).apply<math::TanhOp>());
      return roundingShift(gate * squashed, 15).to(b_.getI16Type());
    });
    const auto toOutput =
        Multiplier::of(static_cast<float>(projection_.scales[0] * 0x1p-15 / hidden_.scale));
    const Interval bounds = outputClip_ > 0 ? Interval{-outputClip_, outputClip_} : rangeOf(kInt8);
    hidden = b_.map(b_.contract(gated, projection_.matrix, b_.getI32Type()), projectionBias_,
                    [&](Scalar sum, Scalar bias) {
                      return hidden_.store(multiply(sum + bias, toOutput), bounds);
                    });
    return {hidden, cell};
  }

  std::array<GateParameters, 4> parameters_;
  StackedWeights recurrent_;
  StackedWeights projection_;
  Value projectionBias_;
  Affine hidden_;
  int32_t cellClip_ = 0;
  int32_t outputClip_ = 0;
};

}  // namespace

Result<Unrolled> lstm(Context& c, const Lstm& cell) {
  if (cell.input.type() == kInt8 && cell.intermediates.size() == 12) {
    return ByteCell(c, cell).run(kInt8, kInt16);
  }
  if (cell.input.type() == kInt8) return IntegerCell(c, cell).run(kInt8, kInt16);
  return FloatCell(c, cell).run(kFloat32, kFloat32);
}

}  // namespace heddle::ops
