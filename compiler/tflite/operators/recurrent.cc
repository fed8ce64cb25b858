// RNN, LSTM and SVDF, for one step, a sequence, or a sequence in both directions.
#include "compiler/tflite/fixed_point.h"
#include "compiler/tflite/linear.h"
#include "compiler/tflite/lstm.h"
#include "compiler/tflite/movement.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

using namespace mlir;

namespace {

/// A bidirectional operator's auxiliary input has weights of its own, or else replaces the input of
/// the backward direction.
struct Auxiliary {
  Auxiliary(const Node& node, size_t input, size_t weights) {
    if (!node.hasInput(input)) return;
    if (node.hasInput(weights)) {
      weighted = input;
    } else {
      backwardInput = input;
    }
  }

  std::optional<size_t> weighted;
  size_t backwardInput = 0;
};

// RNN.

struct Rnn {
  size_t input = 0;
  /// The recurrent weights, the bias and the state follow.
  size_t weights = 1;
  StepOrder layout = StepOrder::kOneStep;
  bool backwards = false;
  std::optional<size_t> auxiliaryInput;
  size_t auxiliaryWeights = 0;

  template <typename Options>
  Result<Value> run(Node& node, const Options& options) const {
    return run(node, options.fused_activation_function(), !options.asymmetric_quantize_inputs());
  }

  Result<Value> run(Node& node, Activation activation, bool symmetric) const {
    Builder& b = node.b;
    HEDDLE_TRY(node.expectRank(weights, 2));
    const Expr units = node.input(weights).dim(0);
    HEDDLE_ASSIGN(const auto recurrent, StackedWeights::of(node, weights + 1, units, units));
    HEDDLE_ASSIGN(Value driven, shapedInput(node, weights + 2, kFloat32, units));
    Values state(1);
    HEDDLE_ASSIGN(state[0], readState(node, weights + 3, kFloat32, units));

    const auto drive = [&](size_t source, size_t matrix) -> Status {
      HEDDLE_TRY(node.expectType(source, kFloat32));
      HEDDLE_ASSIGN(const Value x, readSequence(node, source, layout, shapeOf(state[0]).front()));
      HEDDLE_ASSIGN(const auto stacked, StackedWeights::of(node, matrix, units, shapeOf(x).back()));
      if (rankOf(driven) == 3) {
        HEDDLE_TRY(node.requireEqual(shapeOf(x)[0], shapeOf(driven)[0], "the inputs' lengths"));
      }
      driven = b.map(stacked.times(b, x, symmetric), driven, std::plus<>());
      return {};
    };
    HEDDLE_TRY(drive(input, weights));
    if (auxiliaryInput) HEDDLE_TRY(drive(*auxiliaryInput, auxiliaryWeights));

    const Value outputs =
        runOverTime(b, driven, state, backwards, [&](Value slice, ValueRange old) {
          return Values{b.map(recurrent.times(b, old[0], symmetric), slice,
                              [&](Scalar x, Scalar y) { return activate(x + y, activation); })};
        });
    HEDDLE_TRY(writeState(node, weights + 3, state[0]));
    return outputs;
  }
};

Status rnn(Node& node) {
  HEDDLE_ASSIGN(const Value output, Rnn().run(node, node.options<schema::RNNOptions>()));
  return writeSequences(node, output, StepOrder::kOneStep);
}

Status sequenceRnn(Node& node) {
  const auto& options = node.options<schema::SequenceRNNOptions>();
  const Rnn cell{.layout = sequenceLayout(options.time_major())};
  HEDDLE_ASSIGN(const Value outputs, cell.run(node, options));
  return writeSequences(node, outputs, cell.layout);
}

Status bidirectionalRnn(Node& node) {
  const auto& options = node.options<schema::BidirectionalSequenceRNNOptions>();
  const StepOrder layout = sequenceLayout(options.time_major());
  const Auxiliary auxiliary(node, 9, 10);
  const Rnn forward{0, 1, layout, false, auxiliary.weighted, 10};
  const Rnn backward{auxiliary.backwardInput, 5, layout, true, auxiliary.weighted, 11};
  HEDDLE_ASSIGN(const Value first, forward.run(node, options));
  HEDDLE_ASSIGN(const Value second, backward.run(node, options));
  return writeSequences(node, {first, second}, layout, options.merge_outputs());
}

// LSTM.

template <typename Options>
Lstm lstmWith(const Options& options, StepOrder layout) {
  return {.layout = layout,
          .activation = options.fused_activation_function(),
          .cellClip = options.cell_clip(),
          .projectionClip = options.proj_clip(),
          .symmetric = !options.asymmetric_quantize_inputs()};
}

Status runForward(Node& node, Lstm cell) {
  cell.firstNorm = 20;
  HEDDLE_ASSIGN(const Value outputs, cell.run(node));
  return writeSequences(node, outputs, cell.layout);
}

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

/// The oldest form: one matrix for all gates, in float or with fixed uint8 and int16 scales.
Status basicLstm(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectType(0, {kFloat32, kUInt8}));
  HEDDLE_TRY(node.expectRank(0, 2));
  HEDDLE_TRY(node.expectRank(1, 2));
  const ElementType type = node.input(0).type();
  const bool isFloat = type == kFloat32;
  const Expr cells = node.input(1).dim(1);
  const Extents stateShape = {node.input(0).dim(0), cells};
  HEDDLE_ASSIGN(const Value previous, shapedInput(node, 1, type, stateShape));
  const Value joined = b.concat({node.input(0), previous}, 1);
  HEDDLE_ASSIGN(Value weights, shapedInput(node, 2, type, {4 * cells, shapeOf(joined)[1]}));
  HEDDLE_ASSIGN(const Value bias, shapedInput(node, 3, isFloat ? kFloat32 : kInt32, 4 * cells));
  HEDDLE_ASSIGN(const Value oldCell, shapedInput(node, 4, isFloat ? kFloat32 : kInt16, stateShape));

  weights = b.transpose(weights, {1, 0});
  Value gates;
  if (isFloat) {
    gates = b.map(b.contract(joined, weights, b.getF32Type()), bias, std::plus<>());
  } else {
    HEDDLE_ASSIGN(const Affine weightScale, Affine::of(node.input(2)));
    HEDDLE_ASSIGN(const Affine biasScale, Affine::of(node.input(3)));
    const Value sums = b.contract(
        b.map(joined, [](Scalar x) { return Affine{kUInt8, 1, 128}.centered(x, 16); }),
        b.map(weights, [&](Scalar x) { return weightScale.centered(x, 16); }), b.getI32Type());
    // LiteRT has only an optimized kernel for this form, whose shift rounds ties upward.
    const Multiplier factor = Multiplier::of(4096 * biasScale.scale);
    const int places = std::max(-factor.exponent, 0);
    gates = b.map(sums, bias, [&](Scalar x, Scalar y) {
      const Scalar scaled =
          multiply(x + y, Multiplier{factor.significand, factor.exponent + places});
      return saturate((scaled + ((1U << places) >> 1)) >> places, 16);
    });
  }
  const auto gate = [&](int i) { return b.sliceAxis(gates, 1, i * cells, cells); };
  const Value cell = b.map({gate(0), gate(1), gate(2), oldCell}, basicCellState);
  const Value output = b.map(gate(3), cell, basicOutput);
  if (node.input(1).info->isVariable) HEDDLE_TRY(writeState(node, 1, output));
  if (node.input(4).info->isVariable) HEDDLE_TRY(writeState(node, 4, cell));
  return node.setOutputs({output, cell, joined, b.convert(gates, elementOf(cell))});
}

Status lstm(Node& node) {
  const auto& options = node.options<schema::LSTMOptions>();
  if (options.kernel_type() == schema::LSTMKernelType::BASIC) return basicLstm(node);
  return runForward(node, lstmWith(options, StepOrder::kOneStep));
}

Status sequenceLstm(Node& node) {
  const auto& options = node.options<schema::UnidirectionalSequenceLSTMOptions>();
  return runForward(node, lstmWith(options, sequenceLayout(options.time_major())));
}

Status bidirectionalLstm(Node& node) {
  const auto& options = node.options<schema::BidirectionalSequenceLSTMOptions>();
  const Auxiliary auxiliary(node, 39, 41);
  Lstm cell = lstmWith(options, sequenceLayout(options.time_major()));
  cell.auxiliaryInput = auxiliary.weighted;
  cell.hiddenState = 35;
  cell.firstAuxiliaryWeights = 40;
  HEDDLE_ASSIGN(const Value first, cell.run(node));
  cell.backwards = true;
  cell.input = auxiliary.backwardInput;
  cell.firstWeights = 18;
  cell.hiddenState = 37;
  cell.firstAuxiliaryWeights = 44;
  HEDDLE_TRY(node.expectType(cell.input, kFloat32));
  HEDDLE_ASSIGN(const Value second, cell.run(node));
  return writeSequences(node, {first, second}, cell.layout, options.merge_outputs());
}

// SVDF.

/// The features that the input adds to the state, in the state's type.
Result<Value> svdfFeatures(Node& node, Value x, const StackedWeights& weights) {
  Builder& b = node.b;
  if (node.input(0).type() == kFloat32) {
    return weights.times(b, x, !node.options<schema::SVDFOptions>().asymmetric_quantize_inputs());
  }
  HEDDLE_TRY(node.expectType(1, kInt8));
  HEDDLE_ASSIGN(const Affine input, Affine::of(node.input(0)));
  HEDDLE_ASSIGN(const Affine state, Affine::of(node.input(4)));
  const auto factor = Multiplier::of(input.scale * weights.scales[0] / state.scale);
  const Value steps = b.map(x, [&](Scalar y) { return input.centered(y, 16); });
  return b.map(b.contract(steps, weights.matrix, b.getI32Type()),
               [&](Scalar sum) { return saturate(multiply(sum, factor), 16).to(b.getI16Type()); });
}

/// Each filter remembers its last features and weighs them over time; `rank` filters make a unit.
Status svdf(Node& node) {
  Builder& b = node.b;
  const auto& options = node.options<schema::SVDFOptions>();
  const bool isFloat = node.input(0).type() == kFloat32;
  HEDDLE_TRY(node.expectRank(1, 2));
  HEDDLE_TRY(node.expectRank(2, 2));
  HEDDLE_TRY(node.expectType(2, isFloat ? TypeSet{kFloat32, kInt8, kUInt8} : kInt16));
  const Expr filters = node.input(2).dim(0);
  const Expr memory = node.input(2).dim(1);
  const Expr units = floorDiv(filters, options.rank());
  HEDDLE_TRY(node.require(min(memory, options.rank()) - 1, "its rank or its memory is empty"));
  HEDDLE_TRY(
      node.requireEqual(units * options.rank(), filters, "units times rank and the filters"));
  HEDDLE_ASSIGN(Value state, readState(node, 4, isFloat ? kFloat32 : kInt16, filters * memory));
  const Expr batch = shapeOf(state).front();
  const Expr depth = node.input(1).dim(1);
  HEDDLE_ASSIGN(const Value x, node.withShape(node.input(0), {batch, depth}, "the input"));
  HEDDLE_ASSIGN(const auto weights, StackedWeights::of(node, 1, filters, depth));
  HEDDLE_ASSIGN(const Value features, svdfFeatures(node, x, weights));
  state = b.sliceAxis(b.reshape(state, {batch, filters, memory}), 2, 1, memory - 1);
  state = b.concat({state, withUnitAxis(b, features, 2)}, 2);
  HEDDLE_TRY(writeState(node, 4, state));

  const Type sumType = isFloat ? Type(b.getF32Type()) : b.getI32Type();
  float timeScale = 1;
  if (node.input(2).type() != kFloat32) {
    HEDDLE_ASSIGN(const Affine affine, Affine::of(node.input(2)));
    timeScale = affine.scale;
  }
  const Value timeWeights = b.map(
      node.input(2), [&](Scalar w) { return isFloat ? w.to(sumType) * timeScale : w.to(sumType); });
  const Value terms =
      b.map(state, timeWeights, [&](Scalar s, Scalar w) { return s.to(sumType) * w; });
  Value sums = withoutAxis(
      b, b.reduce(b.reshape(terms, {batch, units, memory * options.rank()}), Combiner::Add, {2}),
      2);
  if (node.hasInput(3)) {
    HEDDLE_ASSIGN(const Value bias, shapedInput(node, 3, isFloat ? kFloat32 : kInt32, units));
    sums = b.map(sums, bias, std::plus<>());
  }
  if (isFloat) {
    return node.setOutput(
        b.map(sums, [&](Scalar y) { return activate(y, options.fused_activation_function()); }));
  }
  // The integer kernel has no activation but the output's range.
  HEDDLE_ASSIGN(const Affine output, Affine::of(node.output()));
  const float stateScale = node.input(4).quantization().scales.front();
  const auto factor = Multiplier::of(stateScale * timeScale / output.scale);
  return node.setOutput(b.map(sums, [&](Scalar y) { return output.store(multiply(y, factor)); }));
}

constexpr OperatorRow kRecurrentRows[] = {
    {"BIDIRECTIONAL_SEQUENCE_LSTM", bidirectionalLstm, {1, 48}, kFloat32, {1, 2}},
    {"BIDIRECTIONAL_SEQUENCE_RNN", bidirectionalRnn, {9, 12}, kFloat32, {1, 2}},
    {"LSTM",
     lstm,
     {1, 24},
     {kFloat32, kInt8, kUInt8},
     {1, 4},
     0,
     "Not the int8 form with 12 intermediate tensors, whose kernel in LiteRT is undefined."},
    {"RNN", rnn, 5, kFloat32},
    {"SVDF", svdf, {3, 5}, {kFloat32, kInt8}},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", sequenceLstm, {1, 24}, {kFloat32, kInt8}},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", sequenceRnn, 5, kFloat32},
};

}  // namespace

OperatorRows recurrentOperators() { return kRecurrentRows; }

}  // namespace heddle::import
