// RNN, LSTM and SVDF, for one step, a sequence, or a sequence in both directions.
#include "compiler/operators/recurrent/cells.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/options.h"
#include "compiler/tflite/scope.h"

namespace heddle::import {

namespace {

template <typename Options>
Cell cellOf(const Node& node, const Options& options) {
  Cell cell{.input = node.input(0),
            .activation = functionOf(options.fused_activation_function()),
            .symmetric = !options.asymmetric_quantize_inputs(),
            .output = &node.output()};
  if constexpr (requires { options.time_major(); }) {
    cell.layout = options.time_major() ? StepOrder::kTimeMajor : StepOrder::kBatchMajor;
  }
  return cell;
}

/// The two directions. The auxiliary input has weights of its own, or else replaces the input of
/// the backward one.
std::pair<Cell, Cell> directionsOf(Cell forward, const Tensor& auxiliary, bool hasWeights) {
  if (hasWeights) forward.auxiliaryInput = auxiliary;
  Cell backward = forward;
  backward.backwards = true;
  if (auxiliary.value && !hasWeights) backward.input = auxiliary;
  return {forward, backward};
}

Status writeState(Node& node, size_t input, Value state) {
  if (!node.input(input).info->isVariable)
    return invalidArgument("input {} must be a variable tensor", input);
  return node.scope().define(node.op().inputs[input],
                             node.b.reshape(state, node.input(input).shape()));
}

/// Keeps the state in the inputs from `firstState` on, and gives the outputs.
Result<Value> keepState(Node& node, size_t firstState, const Result<Unrolled>& unrolled) {
  HEDDLE_TRY(unrolled.status());
  for (auto [i, state] : llvm::enumerate(unrolled->state))
    HEDDLE_TRY(writeState(node, firstState + i, state));
  return unrolled->outputs;
}

/// Sets the output, or both directions' outputs, from [time, batch, depth].
Status writeSequences(Node& node, Values outputs, StepOrder layout, bool merge = false) {
  Builder& b = node.b;
  if (merge) {
    Extents shape = shapeOf(outputs[0]);
    shape.back() = shapeOf(outputs[1]).back();
    HEDDLE_ASSIGN(outputs[1], node.withShape(outputs[1], shape, "the backward output"));
    outputs = {b.concat(outputs, 2)};
  }
  for (Value& output : outputs) {
    if (layout == StepOrder::kOneStep) output = withoutAxis(b, output, 0);
    if (layout == StepOrder::kBatchMajor) output = b.transpose(output, {1, 0, 2});
  }
  return node.setOutputs(outputs);
}

/// The recurrent weights, the bias and the state follow input `weights`.
Result<Value> runRnn(Node& node, const Cell& cell, size_t weights, size_t auxiliaryWeights = 0) {
  return keepState(
      node, weights + 3,
      rnn(node, {cell, node.input(weights), node.input(auxiliaryWeights), node.input(weights + 1),
                 node.input(weights + 2), node.input(weights + 3)}));
}

template <typename Options>
Status forwardRnn(Node& node) {
  const Cell cell = cellOf(node, node.options<Options>());
  HEDDLE_ASSIGN(const Value outputs, runRnn(node, cell, 1));
  return writeSequences(node, {outputs}, cell.layout);
}

Status bidirectionalRnn(Node& node) {
  const auto& options = node.options<schema::BidirectionalSequenceRNNOptions>();
  const auto [forward, backward] =
      directionsOf(cellOf(node, options), node.input(9), node.hasInput(10));
  HEDDLE_ASSIGN(const Value first, runRnn(node, forward, 1, 10));
  HEDDLE_ASSIGN(const Value second, runRnn(node, backward, 5, 11));
  return writeSequences(node, {first, second}, forward.layout, options.merge_outputs());
}

/// Where each list of an LSTM's operands starts among the inputs.
struct LstmInputs {
  size_t weights = 1;
  size_t state = 18;
  std::optional<size_t> norms;
  std::optional<size_t> auxiliaryWeights;
};

template <typename Options>
Result<Value> runLstm(Node& node, const Options& options, const Cell& common, LstmInputs first) {
  Lstm cell{common};
  for (size_t gate = 0; gate < 4; ++gate) {
    cell.weights[gate] = node.input(first.weights + gate);
    cell.recurrentWeights[gate] = node.input(first.weights + 4 + gate);
    if (gate != Lstm::kCellGate)
      cell.peepholes[gate] = node.input(first.weights + 8 + std::min<size_t>(gate, 2));
    cell.biases[gate] = node.input(first.weights + 11 + gate);
    if (first.norms) cell.norms[gate] = node.input(*first.norms + gate);
    if (first.auxiliaryWeights)
      cell.auxiliaryWeights[gate] = node.input(*first.auxiliaryWeights + gate);
  }
  cell.projection = node.input(first.weights + 15);
  cell.projectionBias = node.input(first.weights + 16);
  cell.hidden = node.input(first.state);
  cell.cell = node.input(first.state + 1);
  cell.cellClip = options.cell_clip();
  cell.projectionClip = options.proj_clip();
  for (const int32_t index : node.op().intermediates) {
    cell.intermediates.push_back(
        index == tflite::kOmitted ? nullptr : &node.scope().subgraph().tensors[index]);
  }
  return keepState(node, first.state, lstm(node, cell));
}

template <typename Options>
Status forwardLstm(Node& node) {
  const auto& options = node.options<Options>();
  const Cell cell = cellOf(node, options);
  HEDDLE_ASSIGN(const Value outputs, runLstm(node, options, cell, {.norms = 20}));
  return writeSequences(node, {outputs}, cell.layout);
}

Status oneStepLstm(Node& node) {
  if (node.options<schema::LSTMOptions>().kernel_type() != schema::LSTMKernelType::BASIC)
    return forwardLstm<schema::LSTMOptions>(node);
  HEDDLE_ASSIGN(const Values results, basicLstm(node, node.input(0), node.input(1), node.input(2),
                                                node.input(3), node.input(4)));
  if (node.input(1).info->isVariable) HEDDLE_TRY(writeState(node, 1, results[0]));
  if (node.input(4).info->isVariable) HEDDLE_TRY(writeState(node, 4, results[1]));
  return node.setOutputs(results);
}

Status bidirectionalLstm(Node& node) {
  const auto& options = node.options<schema::BidirectionalSequenceLSTMOptions>();
  const auto [forward, backward] =
      directionsOf(cellOf(node, options), node.input(39), node.hasInput(41));
  HEDDLE_TRY(backward.input.expectType(kFloat32));
  HEDDLE_ASSIGN(const Value first, runLstm(node, options, forward, {1, 35, {}, 40}));
  HEDDLE_ASSIGN(const Value second, runLstm(node, options, backward, {18, 37, {}, 44}));
  return writeSequences(node, {first, second}, forward.layout, options.merge_outputs());
}

Status importSvdf(Node& node) {
  const auto& options = node.options<schema::SVDFOptions>();
  const Svdf cell{cellOf(node, options), node.input(1), node.input(2),
                  node.input(3),         node.input(4), options.rank()};
  HEDDLE_ASSIGN(const Value output, keepState(node, 4, svdf(node, cell)));
  return writeSequences(node, {output}, cell.layout);
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"BIDIRECTIONAL_SEQUENCE_LSTM", 3, bidirectionalLstm, {1, 48}, kFloat32, {1, 2}},
    {"BIDIRECTIONAL_SEQUENCE_RNN", 3, bidirectionalRnn, {9, 12}, kFloat32, {1, 2}},
    {"LSTM", 4, oneStepLstm, {1, 24}, {kFloat32, kInt8, kUInt8}, {1, 4}, 0,
     "With 12 intermediate tensors, as in LiteRT, the output gate ignores the last output."},
    {"RNN", 3, forwardRnn<schema::RNNOptions>, 5, kFloat32},
    {"SVDF", 4, importSvdf, {3, 5}, {kFloat32, kInt8}},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", 4, forwardLstm<schema::UnidirectionalSequenceLSTMOptions>,
     {1, 24}, {kFloat32, kInt8}},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", 3, forwardRnn<schema::SequenceRNNOptions>, 5, kFloat32},
};
// clang-format on

}  // namespace

OperatorRows recurrentOperators() { return kRows; }

}  // namespace heddle::import
