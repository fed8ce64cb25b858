// One direction of a full LSTM: four gates, with optional peepholes, layer norm and projection.
#pragma once

#include "compiler/tflite/activation.h"
#include "compiler/tflite/recurrence.h"

namespace heddle::import {

struct Lstm {
  /// Lists of per-gate operands follow this order. Peepholes skip the cell gate.
  enum Gate : uint8_t { kInputGate, kForgetGate, kCellGate, kOutputGate };

  // Positions among the operator's inputs.
  size_t input = 0;
  size_t firstWeights = 1;
  size_t hiddenState = 18;  ///< The cell state follows.
  std::optional<size_t> firstNorm;
  std::optional<size_t> auxiliaryInput;
  size_t firstAuxiliaryWeights = 0;

  size_t inputWeights(Gate gate) const { return firstWeights + gate; }
  size_t recurrentWeights(Gate gate) const { return firstWeights + 4 + gate; }
  size_t peephole(Gate gate) const { return firstWeights + 8 + std::min<size_t>(gate, 2); }
  size_t bias(Gate gate) const { return firstWeights + 11 + gate; }
  size_t projection() const { return firstWeights + 15; }
  size_t projectionBias() const { return firstWeights + 16; }

  StepOrder layout = StepOrder::kOneStep;
  bool backwards = false;
  Activation activation = Activation::TANH;
  float cellClip = 0;
  float projectionClip = 0;
  bool symmetric = true;

  /// Updates the state, and gives the outputs as [time, batch, width].
  Result<Value> run(Node& node) const;
};

}  // namespace heddle::import
