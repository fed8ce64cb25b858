// What the function that imports an operator works with.
#pragma once

#include "compiler/operators/base/shapes.h"
#include "compiler/tflite/ranks.h"
#include "core/tflite/model.h"

namespace heddle::import {

using namespace ops;
namespace schema = tflite::schema;

class Scope;

/// One operator of the file, while it is imported.
///
/// By then its row in the operator table has been checked: the counts of inputs and outputs, that
/// required inputs are there, and the type of the main input. All else is untrusted.
class Node final : public Context {
 public:
  Node(Scope& scope, const tflite::Operator& op, int32_t index, std::vector<Tensor> inputs);

  const tflite::Operator& op() const { return op_; }
  const tflite::Model& model() const;
  /// The subgraph in progress, for the operators that deal with state and other subgraphs.
  Scope& scope() const { return scope_; }

  /// The options, or their defaults if the file has none of that type.
  template <typename Options>
  const Options& options() const {
    const Options* found = op_.findOptions<Options>();
    return found ? *found : *static_cast<const Options*>(emptyTable());
  }

  // Inputs and outputs.

  size_t inputCount() const { return inputs_.size(); }
  size_t outputCount() const { return op_.outputs.size(); }
  bool hasInput(size_t i) const { return i < inputs_.size() && inputs_[i].value; }
  /// Inputs past the last count as omitted.
  Tensor input(size_t i) const { return i < inputs_.size() ? inputs_[i] : Tensor{.position = i}; }
  /// As declared. Trust its type and quantization, but not its shape.
  const tflite::Tensor& output(size_t i = 0) const;

  /// Fails unless the result is stored as the declared type is, and its size is within the limits.
  Status setOutput(Result<Value> result, size_t i = 0);
  Status setOutputs(mlir::ValueRange values) { return setRankedOutputs(ranked(values)); }
  Status setRankedOutputs(ArrayRef<Ranked> values);

  Status expectType(size_t i, TypeSet types) const { return input(i).expectType(types); }
  Status expectOutputType(TypeSet types, size_t i = 0) const {
    return expectOutput(output(i), types);
  }
  Status expectRank(size_t i, int64_t rank) const { return input(i).expectRank(rank); }
  Status expectRank(size_t i, int64_t least, int64_t most) const {
    return input(i).expectRank(least, most);
  }

  // Calls.

  /// Imports another subgraph in place, on these arguments.
  Result<RankedValues> callSubgraph(int64_t subgraph, ArrayRef<Ranked> arguments);
  /// The same for results whose ranks are fixed.
  Result<Values> inlineSubgraph(int64_t subgraph, mlir::ValueRange arguments);
  /// Makes the operator a `graph.call` on all inputs that are present, and sets all outputs.
  Status callRuntime(std::string_view callee, ArrayRef<Extents> outputShapes,
                     std::string_view config = {});

  /// Such as "ADD#3", or "ADD#1.3" in subgraph 1.
  std::string name() const;
  /// The name, with the inputs' names, types and shapes.
  std::string describe() const override;

 private:
  static const void* emptyTable();

  Scope& scope_;
  const tflite::Operator& op_;
  int32_t index_;
  std::vector<Tensor> inputs_;
};

}  // namespace heddle::import
