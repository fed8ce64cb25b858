// Recurrent cells, in one direction. Weights are [units, depth]: floats, or with a float input
// bytes for the dynamic-range scheme. State is an input like any other, and its next value a
// result.
#pragma once

#include <array>
#include <functional>

#include "compiler/operators/recurrent/recurrence.h"

namespace heddle::ops {

/// What all cells have.
struct Cell {
  Tensor input;
  Tensor auxiliaryInput;  ///< If present, it has weights of its own.
  StepOrder layout = StepOrder::kOneStep;
  bool backwards = false;
  std::function<Scalar(Scalar)> activation;
  bool symmetric = true;               ///< See quantizeDynamically.
  const TensorInfo* output = nullptr;  ///< For an integer cell's quantization.
};

struct Rnn : Cell {
  Tensor weights, auxiliaryWeights, recurrentWeights, bias, hidden;
};

Result<Unrolled> rnn(Context& c, const Rnn& cell);

/// Four gates, with optional peepholes, layer norm and projection. Without the input gate's
/// weights, that gate is one less the forget gate. Recurrent weights of rank 1 are a diagonal.
struct Lstm : Cell {
  enum Gate : uint8_t { kInputGate, kForgetGate, kCellGate, kOutputGate };

  std::array<Tensor, 4> weights, auxiliaryWeights, recurrentWeights, peepholes, biases, norms;
  Tensor projection, projectionBias;
  Tensor hidden, cell;
  float cellClip = 0;
  float projectionClip = 0;
  /// For an int8 input: the quantization of each gate before its norm, where there is one, and
  /// then that of the output before its projection. Or three for each gate: the sum, the input's
  /// share and the hidden state's.
  std::vector<const TensorInfo*> intermediates;
};

Result<Unrolled> lstm(Context& c, const Lstm& cell);

/// One step with one matrix for all gates, in float or with fixed uint8 and int16 scales. Gives the
/// output, the cell state, the input joined to the previous output, and the gates.
Result<Values> basicLstm(Context& c, const Tensor& input, const Tensor& previous,
                         const Tensor& weights, const Tensor& bias, const Tensor& state);

/// Each filter remembers its last features and weighs them over time; `rank` filters make a unit.
struct Svdf : Cell {
  Tensor featureWeights, timeWeights, bias, memory;
  int32_t rank = 1;
};

Result<Unrolled> svdf(Context& c, const Svdf& cell);

}  // namespace heddle::ops
