#include "compiler/tflite/lstm.h"

#include "compiler/tflite/fixed_point.h"
#include "compiler/tflite/movement.h"
#include "compiler/tflite/scope.h"

namespace heddle::import {

using namespace mlir;
using enum Lstm::Gate;

namespace {

/// What the float and the integer cell have in common: the operands' sizes, and the gates' order.
class Cell {
 public:
  Cell(Node& node, const Lstm& lstm) : node_(node), b_(node.b), lstm_(lstm) {}
  virtual ~Cell() = default;

  Result<Value> run(ElementType hiddenType, ElementType cellType) {
    HEDDLE_TRY(measure());
    Values state(2);
    HEDDLE_ASSIGN(state[0], readState(node_, lstm_.hiddenState, hiddenType, width_));
    HEDDLE_ASSIGN(state[1], readState(node_, lstm_.hiddenState + 1, cellType, cells_));
    batch_ = shapeOf(state[0]).front();
    HEDDLE_TRY(node_.requireEqual(shapeOf(state[1]).front(), batch_, "the states' batch sizes"));
    HEDDLE_ASSIGN(const Value driven, prepare());
    const Value outputs =
        runOverTime(b_, driven, state, lstm_.backwards,
                    [&](Value slice, ValueRange old) { return step(slice, old[0], old[1]); });
    HEDDLE_TRY(writeState(node_, lstm_.hiddenState, state[0]));
    HEDDLE_TRY(writeState(node_, lstm_.hiddenState + 1, state[1]));
    return outputs;
  }

 protected:
  /// Loads the weights, and gives the input's share of every gate at every step.
  virtual Result<Value> prepare() = 0;
  /// The next hidden state and cell state.
  virtual Values step(Value driven, Value hidden, Value cell) = 0;

  /// The weights of all gates, the first of which would be at input `first`.
  Result<StackedWeights> stack(size_t first, const Expr& depth) {
    return StackedWeights::of(
        node_, llvm::map_to_vector(gates_, [&](Lstm::Gate gate) { return first + gate; }), cells_,
        depth);
  }

  /// An input as [time, batch, depth], and the weights that go with it.
  Result<std::pair<Value, StackedWeights>> driver(size_t input, size_t firstWeights) {
    HEDDLE_ASSIGN(const Value sequence, readSequence(node_, input, lstm_.layout, batch_));
    HEDDLE_TRY(node_.expectRank(firstWeights + kForgetGate, 2));
    Extents shape = shapeOf(sequence);
    shape.back() = node_.input(firstWeights + kForgetGate).dim(1);
    HEDDLE_ASSIGN(const Value checked, node_.withShape(sequence, shape, "the input"));
    HEDDLE_ASSIGN(StackedWeights weights, stack(firstWeights, shape.back()));
    return std::pair(checked, std::move(weights));
  }

  /// One gate's columns of a value that has all gates'.
  Value share(Value stacked, Lstm::Gate gate) {
    return b_.sliceAxis(stacked, rankOf(stacked) - 1, cells_ * (gate - gates_.front()), cells_);
  }

  bool isCoupled() const { return gates_.front() != kInputGate; }
  bool hasPeephole(Lstm::Gate gate) const {
    return gate != kCellGate && node_.hasInput(lstm_.peephole(gate));
  }
  bool hasNorm() const { return lstm_.firstNorm && node_.hasInput(*lstm_.firstNorm + kForgetGate); }
  bool hasProjection() const { return node_.hasInput(lstm_.projection()); }

  Node& node_;
  Builder& b_;
  const Lstm& lstm_;
  /// Without the input gate if that is one less the forget gate.
  SmallVector<Lstm::Gate> gates_ = {kForgetGate, kCellGate, kOutputGate};
  Expr batch_;
  Expr cells_;
  Expr width_;  ///< Of the hidden state, which is the output.

 private:
  Status measure() {
    const size_t weights = lstm_.inputWeights(kForgetGate);
    HEDDLE_TRY(node_.expectRank(lstm_.recurrentWeights(kForgetGate), 1, 2));
    if (node_.hasInput(lstm_.inputWeights(kInputGate))) gates_.insert(gates_.begin(), kInputGate);
    HEDDLE_TRY(node_.expectRank(weights, 2));
    width_ = cells_ = node_.input(weights).dim(0);
    if (hasProjection()) {
      HEDDLE_TRY(node_.expectRank(lstm_.projection(), 2));
      width_ = node_.input(lstm_.projection()).dim(0);
    }
    if (cells_.isConstant() && width_.isConstant() && cells_ != 0) return {};
    return unsupported("its weights must have a fixed shape, with at least one cell");
  }
};

/// With float weights, or with int8 ones that make it a dynamic-range kernel.
class FloatCell final : public Cell {
 public:
  using Cell::Cell;

 private:
  Result<Value> drive(size_t input, size_t firstWeights) {
    HEDDLE_TRY(node_.expectType(input, kFloat32));
    HEDDLE_ASSIGN(const auto found, driver(input, firstWeights));
    return found.second.times(b_, found.first, lstm_.symmetric);
  }

  Result<Value> prepare() override {
    const bool isDiagonal = node_.input(lstm_.recurrentWeights(kForgetGate)).rank() == 1;
    for (const Lstm::Gate gate : gates_) {
      HEDDLE_ASSIGN(biases_[gate], shapedInput(node_, lstm_.bias(gate), kFloat32, cells_));
      if (hasPeephole(gate)) {
        HEDDLE_ASSIGN(peepholes_[gate], realVector(node_, lstm_.peephole(gate), cells_));
      }
      if (hasNorm()) {
        HEDDLE_ASSIGN(norms_[gate], realVector(node_, *lstm_.firstNorm + gate, cells_));
      }
      if (isDiagonal) {
        HEDDLE_TRY(node_.requireEqual(cells_, width_, "the counts of cells and outputs"));
        HEDDLE_ASSIGN(diagonals_[gate], realVector(node_, lstm_.recurrentWeights(gate), cells_));
      }
    }
    if (!isDiagonal) {
      HEDDLE_ASSIGN(recurrent_, stack(lstm_.recurrentWeights(kInputGate), width_));
    }
    if (hasProjection()) {
      HEDDLE_ASSIGN(projection_, StackedWeights::of(node_, lstm_.projection(), width_, cells_));
      if (node_.hasInput(lstm_.projectionBias())) {
        HEDDLE_ASSIGN(projectionBias_,
                      shapedInput(node_, lstm_.projectionBias(), kFloat32, width_));
      }
    }

    HEDDLE_ASSIGN(Value driven, drive(lstm_.input, lstm_.inputWeights(kInputGate)));
    if (lstm_.auxiliaryInput) {
      HEDDLE_ASSIGN(Value extra, drive(*lstm_.auxiliaryInput, lstm_.firstAuxiliaryWeights));
      HEDDLE_ASSIGN(extra, node_.withShape(extra, shapeOf(driven), "the auxiliary product"));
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
      if (hasNorm()) sum = add(mul(standardize(sum), norms_[gate]), biases_[gate]);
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
  Value squash(Value x) {
    return b_.map(x, [&](Scalar y) { return activate(y, lstm_.activation); });
  }
  Value clip(Value x, float limit) {
    return limit > 0 ? b_.map(x, [&](Scalar y) { return Limits{-limit, limit}.apply(y); }) : x;
  }

  Value standardize(Value x) {
    const auto mean = [&](Value y) {
      return b_.map(b_.reduce(y, Combiner::Add, {1}),
                    [&](Scalar sum) { return sum / cells_.constant(); });
    };
    const Value deviation = b_.map(x, mean(x), std::minus<>());
    return mul(deviation, b_.map(mean(mul(deviation, deviation)), [](Scalar variance) {
      return 1 / (variance + 1e-8F).apply<math::SqrtOp>();
    }));
  }

  std::array<Value, 4> biases_, peepholes_, norms_, diagonals_;
  StackedWeights recurrent_;
  StackedWeights projection_;
  Value projectionBias_;
};

/// With int8 activations and weights, and int16 gates. Errors feed back from step to step, so both
/// modes follow the reference kernel. Values in between are `i32`.
class IntegerCell final : public Cell {
 public:
  using Cell::Cell;

 private:
  struct GateParameters {
    Multiplier fromInput, fromHidden, fromCell, fromNorm;
    Value bias, peephole, norm;
    int32_t varianceFloor = 1;
  };

  static constexpr int kGateBits = 3;  ///< Integer bits of a gate before its activation.

  Result<Affine> intermediate(size_t i) const {
    const int32_t index = node_.op().intermediates[i];
    if (index == tflite::kOmitted) return invalidArgument("intermediate {} cannot be omitted", i);
    return Affine::of(node_.scope().subgraph().tensors[index]);
  }

  Result<float> loadVector(size_t input, Value& vector) {
    HEDDLE_ASSIGN(vector, shapedInput(node_, input, kInt16, cells_));
    HEDDLE_ASSIGN(const Affine affine, Affine::of(node_.input(input)));
    return affine.scale;
  }

  Status loadGate(Lstm::Gate gate, float inputScale, float recurrentScale) {
    GateParameters& p = parameters_[gate];
    float scale = 0x1p-12F;
    HEDDLE_ASSIGN(p.bias, shapedInput(node_, lstm_.bias(gate), kInt32, cells_));
    if (hasNorm()) {
      HEDDLE_ASSIGN(const Affine raw, intermediate(gate));
      HEDDLE_ASSIGN(const float normScale, loadVector(*lstm_.firstNorm + gate, p.norm));
      scale = raw.scale;
      p.fromNorm = Multiplier::of(normScale * 4096);
      p.varianceFloor = std::clamp(10000 * normScale, 1.0F, 0x1p30F);
    }
    p.fromInput = Multiplier::of(inputScale / scale);
    p.fromHidden = Multiplier::of(recurrentScale / scale);
    if (hasPeephole(gate)) {
      HEDDLE_ASSIGN(const float peepholeScale, loadVector(lstm_.peephole(gate), p.peephole));
      p.fromCell = Multiplier::of(std::ldexp(peepholeScale, cellBits_ - 15) / scale);
    }
    return {};
  }

  Status loadQuantization() {
    if (node_.op().intermediates.size() != 5) {
      return unsupported("an integer LSTM needs 5 intermediate tensors, not {}",
                         node_.op().intermediates.size());
    }
    HEDDLE_ASSIGN(hidden_, Affine::of(node_.input(lstm_.hiddenState)));
    HEDDLE_ASSIGN(unprojected_, intermediate(4));
    HEDDLE_ASSIGN(const Affine cell, Affine::of(node_.input(lstm_.hiddenState + 1)));
    HEDDLE_ASSIGN(const Affine output, Affine::of(node_.output()));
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
    HEDDLE_ASSIGN(const Affine input, Affine::of(node_.input(lstm_.input)));
    HEDDLE_ASSIGN(const auto found, driver(lstm_.input, lstm_.inputWeights(kInputGate)));
    const auto& [sequence, weights] = found;
    HEDDLE_ASSIGN(recurrent_, stack(lstm_.recurrentWeights(kInputGate), width_));
    HEDDLE_TRY(node_.expectType(lstm_.inputWeights(kForgetGate), kInt8));
    HEDDLE_TRY(node_.expectType(lstm_.recurrentWeights(kForgetGate), kInt8));
    for (auto [i, gate] : llvm::enumerate(gates_)) {
      HEDDLE_TRY(
          loadGate(gate, weights.scales[i] * input.scale, recurrent_.scales[i] * hidden_.scale));
    }
    if (hasProjection()) {
      HEDDLE_TRY(node_.expectType(lstm_.projection(), kInt8));
      HEDDLE_ASSIGN(projection_, StackedWeights::of(node_, lstm_.projection(), width_, cells_));
      projectionBias_ = zeros(b_, width_, b_.getI32Type());
      if (node_.hasInput(lstm_.projectionBias())) {
        HEDDLE_ASSIGN(projectionBias_, shapedInput(node_, lstm_.projectionBias(), kInt32, width_));
      }
    }
    return sums(sequence, input, weights);
  }

  Value sums(Value x, const Affine& affine, const StackedWeights& weights) {
    return b_.contract(b_.map(x, [&](Scalar y) { return affine.centered(y, 16); }), weights.matrix,
                       b_.getI32Type());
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

    // Before a projection, LiteRT takes the zero point with the opposite sign.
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

}  // namespace

Result<Value> Lstm::run(Node& node) const {
  if (node.input(input).type() == kInt8) return IntegerCell(node, *this).run(kInt8, kInt16);
  return FloatCell(node, *this).run(kFloat32, kFloat32);
}

}  // namespace heddle::import
