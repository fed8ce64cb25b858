// The operators that can be imported. Each file in operators/ holds a family's rows, and the
// functions that read their options.
#pragma once

#include <span>

#include "compiler/tflite/node.h"

namespace heddle::import {

/// How many inputs or outputs an operator takes. The first `least` inputs cannot be omitted.
struct Arity {
  static constexpr int kAny = INT32_MAX;

  constexpr Arity(int exactly) : least(exactly), most(exactly) {}
  constexpr Arity(int least, int most) : least(least), most(most) {}

  int least;
  int most;
};

struct OperatorRow {
  /// As in the schema, or the name of a custom operator.
  std::string_view name;
  /// The last that LiteRT 2.3.0 runs. A later one may give operands or options another meaning.
  int32_t version;
  Status (*import)(Node& node);
  Arity inputs;
  /// The types of the main input, or of the first output if there are no inputs.
  TypeSet types;
  Arity outputs = 1;
  int mainInput = 0;
  /// What users should know, for the documentation.
  std::string_view remark;
};

using OperatorRows = std::span<const OperatorRow>;

/// For a row whose library function takes the inputs in order, and then perhaps the output.
template <auto kFunction, typename... Inputs>
Status direct(Node& node, const Inputs&... inputs) {
  if constexpr (std::is_invocable_v<decltype(kFunction), Node&, Inputs...>) {
    return node.setOutput(kFunction(node, inputs...));
  } else if constexpr (std::is_invocable_v<decltype(kFunction), Node&, Inputs..., TensorInfo>) {
    return node.setOutput(kFunction(node, inputs..., node.output()));
  } else {
    return direct<kFunction>(node, inputs..., node.input(sizeof...(inputs)));
  }
}

// The families. Add a new one here, and to the list in operator_table.cc.
OperatorRows controlFlowOperators();
OperatorRows detectionOperators();
OperatorRows elementwiseOperators();
OperatorRows imageOperators();
OperatorRows linearOperators();
OperatorRows movementOperators();
OperatorRows randomOperators();
OperatorRows recurrentOperators();
OperatorRows reductionOperators();
OperatorRows stablehloOperators();
OperatorRows tableOperators();

/// Fails with the operator's name and why it cannot run.
Result<const OperatorRow*> findOperator(const tflite::Operator& op);

}  // namespace heddle::import
