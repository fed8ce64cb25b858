// The state of an import: of the whole model, and of each subgraph in progress.
#pragma once

#include "compiler/tflite/node.h"
#include "compiler/tflite/weights.h"
#include "core/request/compile_request.h"

namespace heddle::import {

/// How deep IF, WHILE and composites may nest.
inline constexpr size_t kMaxNesting = 64;

/// The shapes that a resource variable is given.
struct VariableShapes {
  RankSet ranks = 0;
  Shape sizes;  ///< At the largest rank, with kDynamicDim where they differ.

  bool operator==(const VariableShapes&) const = default;
};
using ResizedVariables = std::map<std::string, VariableShapes>;

/// What all functions of the module share.
struct ModelState {
  ModelState(const tflite::Model& model, const CompileOptions& options, mlir::ModuleOp module)
      : model(model), options(options), symbols(module), b(module.getLoc(), module.getContext()) {}

  /// Null if no variable has that name yet.
  graph::VariableOp findVariable(llvm::StringRef name);
  graph::VariableOp addVariable(llvm::StringRef name, mlir::Type type,
                                mlir::ElementsAttr initial = {});
  bool isUserOperator(const tflite::Operator& op) const;
  /// The shape that the request sets for a tensor, or else the declared one.
  const Shape& requestedShape(int32_t subgraph, int32_t tensor) const;

  const tflite::Model& model;
  const CompileOptions& options;
  mlir::SymbolTable symbols;
  Builder b;
  Weights weights;
  /// The names of resource variables. A handle's value is a position here.
  std::vector<std::string> resources;
  /// Those that change their shapes. If this has grown, the import must start again with it.
  ResizedVariables resized;
  bool hasLearned = false;

  // Of the function in progress.
  bool isResizable = false;  ///< Whether its arguments have symbolic sizes.
  int nextSymbol = 0;
  int64_t importedOperators = 0;
  std::vector<int32_t> activeSubgraphs;
};

/// One expansion of a subgraph, at the builder's position.
class Scope {
 public:
  /// Fails if there is no such subgraph, if it is already in progress, or past the limits.
  static Result<Scope> enter(ModelState& state, int64_t subgraph);

  /// Imports every operator, and returns the subgraph's outputs.
  Result<RankedValues> run(ArrayRef<Ranked> arguments);

  ModelState& state() const { return state_; }
  int32_t index() const { return index_; }
  const tflite::Subgraph& subgraph() const { return state_.model.subgraphs[index_]; }

  /// A tensor's present value. Constants are made, and variables read, on demand.
  Result<Tensor> tensor(int32_t index);
  /// The same, with its rank if that varies.
  Result<Ranked> rankedTensor(int32_t index);
  /// Gives a tensor its value; for a variable tensor, one that outlasts the call.
  Status define(int32_t index, const Ranked& given);
  Context::Requirements& required() { return required_; }

 private:
  Scope(ModelState& state, int32_t index)
      : state_(state), index_(index), values_(subgraph().tensors.size()) {}

  Status importOperator(int32_t index);
  Status importNode(int32_t index, std::vector<Tensor> inputs);
  /// A tensor with the scales and zero points of its blocks.
  Result<Tensor> operand(int32_t index);
  graph::VariableOp variableOf(const tflite::Tensor& tensor);

  ModelState& state_;
  int32_t index_;
  std::vector<Ranked> values_;
  Context::Requirements required_;
};

}  // namespace heddle::import
