// The operators that can be imported. Each file in operators/ holds a family's functions and rows.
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

// The families. Add a new one here, and to the list in operator_table.cc.
OperatorRows arithmeticOperators();
OperatorRows audioOperators();
OperatorRows controlFlowOperators();
OperatorRows conversionOperators();
OperatorRows convolutionOperators();
OperatorRows detectionOperators();
OperatorRows indexingOperators();
OperatorRows logicOperators();
OperatorRows matmulOperators();
OperatorRows normalizationOperators();
OperatorRows paddingOperators();
OperatorRows poolingOperators();
OperatorRows randomOperators();
OperatorRows recurrentOperators();
OperatorRows reductionOperators();
OperatorRows resizeOperators();
OperatorRows searchOperators();
OperatorRows shapeOperators();
OperatorRows slicingOperators();
OperatorRows spectralOperators();
OperatorRows stablehloOperators();
OperatorRows tableOperators();
OperatorRows unaryOperators();

/// Null if the operator is not in the table.
const OperatorRow* findOperator(const tflite::Operator& op);

}  // namespace heddle::import
