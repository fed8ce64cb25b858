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

/// What a getter of the options gives, or a constant itself.
template <typename T, typename Options>
T optionOf(const Node& node, T (Options::*getter)() const) {
  return (node.options<Options>().*getter)();
}
template <typename T>
T optionOf(const Node&, T constant) {
  return constant;
}

/// For a row whose library function takes the inputs in order, perhaps the output, and `kOptions`.
template <auto kFunction, auto... kOptions, typename... Inputs>
Status direct(Node& node, const Inputs&... inputs) {
  const auto call = [&](const auto&... operands)
      -> decltype(kFunction(node, operands..., optionOf(node, kOptions)...)) {
    return kFunction(node, operands..., optionOf(node, kOptions)...);
  };
  if constexpr (std::is_invocable_v<decltype(call), Unary>) {
    return node.setOutput(call(Unary{node.input(0), node.output()}));
  } else if constexpr (std::is_invocable_v<decltype(call), Inputs...>) {
    return node.setOutput(call(inputs...));
  } else if constexpr (std::is_invocable_v<decltype(call), Inputs..., TensorInfo>) {
    return node.setOutput(call(inputs..., node.output()));
  } else {
    return direct<kFunction, kOptions...>(node, inputs..., node.input(sizeof...(inputs)));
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
OperatorRows variableOperators();

/// Fails with the operator's name and why it cannot run.
Result<const OperatorRow*> findOperator(const tflite::Operator& op);

}  // namespace heddle::import
