// From an operator's name to the function that imports it.
#pragma once

#include "compiler/onnx/node.h"

namespace heddle::onnx {

struct Arity {
  static constexpr int kAny = INT32_MAX;
  constexpr Arity(int count) : least(count), most(count) {}
  constexpr Arity(int least, int most) : least(least), most(most) {}

  int least;
  int most;
};

struct OperatorRow {
  /// Such as "Add", or "com.microsoft.Gelu". One function serves all versions.
  std::string_view name;
  Status (*import)(Node&);
  /// The first `least` cannot be omitted; with `kAny`, none can.
  Arity inputs;
  /// Of the first input. Unset if inputs may be sequences or empty optionals.
  std::optional<TypeSet> types;
  std::string_view remark = {};
};
using OperatorRows = ArrayRef<OperatorRow>;

// One for each file of operators/.
OperatorRows attentionOperators();
OperatorRows controlFlowOperators();
OperatorRows convolutionOperators();
OperatorRows detectionOperators();
OperatorRows elementwiseOperators();
OperatorRows indexingOperators();
OperatorRows movementOperators();
OperatorRows normalizationOperators();
OperatorRows productOperators();
OperatorRows quantizedOperators();
OperatorRows randomOperators();
OperatorRows recurrentOperators();
OperatorRows reductionOperators();
OperatorRows samplingOperators();
OperatorRows sequenceOperators();
OperatorRows signalOperators();

/// Null if there is none.
const OperatorRow* findOperator(std::string_view domain, std::string_view name);

}  // namespace heddle::onnx
