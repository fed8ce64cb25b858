#include "compiler/operators/recurrent/cells.h"

#include "compiler/operators/base/shapes.h"
#include "compiler/operators/quantized/affine.h"
#include "compiler/operators/quantized/fixed_point.h"

namespace heddle::ops {

using namespace mlir;

namespace {

/// From the gates, in the order input, cell, forget, output, and the old cell state: the new state.
Scalar basicCellState(ArrayRef<Scalar> x) {
  if (x[0].isFloat()) return logistic(x[0]) * x[1].apply<math::TanhOp>() + logistic(x[2]) * x[3];
  const FixedPoint& f = kFixed16;
  const Scalar admitted = roundingShift(f.mul(f.logistic(x[0], 3), f.tanh(x[1], 3)), 4);
  const Scalar kept = f.mul(f.logistic(x[2], 3), x[3].to(x[2].element()));
  return saturate(admitted + kept, 16).to(x[3].element());
}

Scalar basicOutput(Scalar gate, Scalar cell) {
  if (gate.isFloat()) return logistic(gate) * cell.apply<math::TanhOp>();
  const FixedPoint& f = kFixed16;
  const Scalar squashed = f.tanh(f.shiftLeft(cell.to(gate.element()), 1), 3);
  return Affine{kUInt8, 1, 128}.store(roundingShift(f.mul(f.logistic(gate, 3), squashed), 8));
}

/// The features that the input adds to the state, in the state's type.
Result<Value> svdfFeatures(Context& c, const Svdf& cell, Value x, const StackedWeights& weights) {
  Builder& b = c.b;
  if (cell.input.type() == kFloat32) {
    return weights.times(b, x, cell.symmetric);
  }
  HEDDLE_TRY(cell.featureWeights.expectType(kInt8));
  HEDDLE_ASSIGN(const Affine input, Affine::of(cell.input));
  HEDDLE_ASSIGN(const Affine state, Affine::of(cell.memory));
  const auto factor = Multiplier::of(input.scale * weights.scales[0] / state.scale);
  const Value steps = b.map(x, [&](Scalar y) { return input.centered(y, 16); });
  return b.map(b.contract(steps, weights.matrix, b.getI32Type()),
               [&](Scalar sum) { return saturate(multiply(sum, factor), 16).to(b.getI16Type()); });
}

}  // namespace

Result<Unrolled> rnn(Context& c, const Rnn& cell) {
  Builder& b = c.b;
  HEDDLE_TRY(cell.weights.expectRank(2));
  const Expr units = cell.weights.dim(0);
  HEDDLE_ASSIGN(const auto recurrent, StackedWeights::of(c, cell.recurrentWeights, units, units));
  HEDDLE_ASSIGN(Value driven, shapedInput(c, cell.bias, kFloat32, units));
  HEDDLE_ASSIGN(const Value state, readState(c, cell.hidden, kFloat32, units));

  const auto drive = [&](const Tensor& source, const Tensor& matrix) -> Status {
    HEDDLE_TRY(source.expectType(kFloat32));
    HEDDLE_ASSIGN(const Value x, readSequence(c, source, cell.layout, shapeOf(state).front()));
    HEDDLE_ASSIGN(const auto stacked, StackedWeights::of(c, matrix, units, shapeOf(x).back()));
    if (rankOf(driven) == 3) {
      HEDDLE_TRY(c.requireEqual(shapeOf(x)[0], shapeOf(driven)[0], "the inputs' lengths"));
    }
    driven = b.map(stacked.times(b, x, cell.symmetric), driven, std::plus<>());
    return {};
  };
  HEDDLE_TRY(drive(cell.input, cell.weights));
  if (cell.auxiliaryInput.value) HEDDLE_TRY(drive(cell.auxiliaryInput, cell.auxiliaryWeights));
  return runOverTime(b, driven, {state}, cell.backwards, [&](Value slice, ValueRange old) {
    return Values{b.map(recurrent.times(b, old[0], cell.symmetric), slice,
                        [&](Scalar x, Scalar y) { return cell.activation(x + y); })};
  });
}

Result<Values> basicLstm(Context& c, const Tensor& input, const Tensor& previous,
                         const Tensor& weights, const Tensor& bias, const Tensor& state) {
  Builder& b = c.b;
  HEDDLE_TRY(input.expectType({kFloat32, kUInt8}));
  HEDDLE_TRY(input.expectRank(2));
  HEDDLE_TRY(previous.expectRank(2));
  const ElementType type = input.type();
  const bool isFloat = type == kFloat32;
  const Expr cells = previous.dim(1);
  const Extents stateShape = {input.dim(0), cells};
  HEDDLE_ASSIGN(const Value oldOutput, shapedInput(c, previous, type, stateShape));
  const Value joined = b.concat({input, oldOutput}, 1);
  HEDDLE_ASSIGN(Value matrix, shapedInput(c, weights, type, {4 * cells, shapeOf(joined)[1]}));
  HEDDLE_ASSIGN(const Value offsets, shapedInput(c, bias, isFloat ? kFloat32 : kInt32, 4 * cells));
  HEDDLE_ASSIGN(const Value oldCell,
                shapedInput(c, state, isFloat ? kFloat32 : kInt16, stateShape));

  matrix = b.transpose(matrix, {1, 0});
  Value gates;
  if (isFloat) {
    gates = b.map(b.contract(joined, matrix, b.getF32Type()), offsets, std::plus<>());
  } else {
    HEDDLE_ASSIGN(const Affine weightScale, Affine::of(weights));
    HEDDLE_ASSIGN(const Affine biasScale, Affine::of(bias));
    const Value sums = b.contract(
        b.map(joined, [](Scalar x) { return Affine{kUInt8, 1, 128}.centered(x, 16); }),
        b.map(matrix, [&](Scalar x) { return weightScale.centered(x, 16); }), b.getI32Type());
    // In this form the shift rounds ties upward.
    const Multiplier factor = Multiplier::of(4096 * biasScale.scale);
    const int places = std::max(-factor.exponent, 0);
    gates = b.map(sums, offsets, [&](Scalar x, Scalar y) {
      const Scalar scaled =
          multiply(x + y, Multiplier{factor.significand, factor.exponent + places});
      return saturate((scaled + ((1U << places) >> 1)) >> places, 16);
    });
  }
  const auto gate = [&](int i) { return b.sliceAxis(gates, 1, i * cells, cells); };
  const Value cell = b.map({gate(0), gate(1), gate(2), oldCell}, basicCellState);
  const Value output = b.map(gate(3), cell, basicOutput);
  return Values({output, cell, joined, b.convert(gates, elementOf(cell))});
}

Result<Unrolled> svdf(Context& c, const Svdf& cell) {
  Builder& b = c.b;
  const bool isFloat = cell.input.type() == kFloat32;
  HEDDLE_TRY(cell.featureWeights.expectRank(2));
  HEDDLE_TRY(cell.timeWeights.expectRank(2));
  HEDDLE_TRY(cell.timeWeights.expectType(isFloat ? TypeSet{kFloat32, kInt8, kUInt8} : kInt16));
  const Expr filters = cell.timeWeights.dim(0);
  const Expr memory = cell.timeWeights.dim(1);
  const Expr units = floorDiv(filters, cell.rank);
  HEDDLE_TRY(c.require(min(memory, cell.rank) - 1, "its rank or its memory is empty"));
  HEDDLE_TRY(c.requireEqual(units * cell.rank, filters, "units times rank and the filters"));
  HEDDLE_ASSIGN(Value state,
                readState(c, cell.memory, isFloat ? kFloat32 : kInt16, filters * memory));
  const Expr batch = shapeOf(state).front();
  const Expr depth = cell.featureWeights.dim(1);
  HEDDLE_ASSIGN(const Value x, c.withShape(cell.input, {batch, depth}, "the input"));
  HEDDLE_ASSIGN(const auto weights, StackedWeights::of(c, cell.featureWeights, filters, depth));
  HEDDLE_ASSIGN(const Value features, svdfFeatures(c, cell, x, weights));
  state = b.sliceAxis(b.reshape(state, {batch, filters, memory}), 2, 1, memory - 1);
  state = b.concat({state, withUnitAxis(b, features, 2)}, 2);

  const Type sumType = isFloat ? Type(b.getF32Type()) : b.getI32Type();
  float timeScale = 1;
  if (cell.timeWeights.type() != kFloat32) {
    HEDDLE_ASSIGN(const Affine affine, Affine::of(cell.timeWeights));
    timeScale = affine.scale;
  }
  const Value timeWeights = b.map(cell.timeWeights, [&](Scalar w) {
    return isFloat ? w.to(sumType) * timeScale : w.to(sumType);
  });
  const Value terms =
      b.map(state, timeWeights, [&](Scalar s, Scalar w) { return s.to(sumType) * w; });
  Value sums = withoutAxis(
      b, b.reduce(b.reshape(terms, {batch, units, memory * cell.rank}), Combiner::Add, {2}), 2);
  if (cell.bias.value) {
    HEDDLE_ASSIGN(const Value bias, shapedInput(c, cell.bias, isFloat ? kFloat32 : kInt32, units));
    sums = b.map(sums, bias, std::plus<>());
  }
  if (isFloat) return Unrolled{withUnitAxis(b, b.map(sums, cell.activation), 0), {state}};
  // The integer kernel has no activation but the output's range.
  HEDDLE_ASSIGN(const Affine output, Affine::of(*cell.output));
  const float stateScale = cell.memory.quantization().scales.front();
  const auto factor = Multiplier::of(stateScale * timeScale / output.scale);
  sums = b.map(sums, [&](Scalar y) { return output.store(multiply(y, factor)); });
  return Unrolled{withUnitAxis(b, sums, 0), {state}};
}

}  // namespace heddle::ops
