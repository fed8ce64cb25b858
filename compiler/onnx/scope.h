// Builds a graph or a function's body, node by node.
#pragma once

#include <unordered_map>

#include "compiler/onnx/node.h"
#include "core/request/compile_request.h"

namespace heddle::onnx {

namespace proto {
class Function;
class Graph;
class Model;
class SparseTensor;
class Tensor;
}  // namespace proto

/// The version of each domain. The default one's name is empty.
using Opsets = std::map<std::string, int64_t, std::less<>>;

/// What all graphs of a model share.
struct ModelState {
  ModelState(const proto::Model& model, Bytes file, const CompileOptions& options,
             mlir::MLIRContext& context);

  Result<Tensor> load(const proto::Tensor& tensor);
  Result<Tensor> load(const proto::SparseTensor& tensor);
  /// The model's own definition of a node's operator, or null.
  const proto::Function* functionOf(const proto::Node& node) const;
  /// Fails with a list of all operators that cannot be imported.
  Status checkOperators() const;

  const proto::Model& model;
  Bytes file;
  const CompileOptions& options;
  Builder b;
  Opsets opsets;
  std::map<std::array<std::string_view, 3>, const proto::Function*> functions;
  /// Constants that are built again keep one identity, and so are stored once.
  llvm::DenseMap<const proto::Tensor*, mlir::ElementsAttr> constants;
  /// The main graph's, whose types and shapes the import fills in.
  std::unordered_map<std::string_view, TensorInfo*> tensors;

  /// The symbols below this are dimensions of the inputs.
  int inputSymbols = 0;
  int nextSymbol = 0;
  int64_t importedNodes = 0;
};

class Scope {
 public:
  /// For the main graph.
  explicit Scope(ModelState& state) : state_(state), opsets_(&state.opsets) {}

  ModelState& state() const { return state_; }
  Context::Requirements& required() { return required_; }
  /// Whether it may be inside a branch or a loop.
  bool isRegion() const { return isRegion_; }

  /// The main graph's inputs are defined before it runs.
  Status define(std::string_view name, Item item);
  Result<Items> run(const proto::Graph& graph);
  Result<Item> find(std::string_view name);
  Result<Items> inlineGraph(const proto::Graph& graph, const Items& arguments);

  /// The symbols that stand for a tensor's elements here, or null. Equal data gives equal sizes.
  const Extents* symbolsOf(Value value) const;
  void setSymbols(Value value, Extents symbols) { symbols_[value] = std::move(symbols); }
  /// The same for where a tensor is not zero, which exporters ask again at each use of a mask.
  Value nonzeroOf(Value value) const { return nonzeros_.lookup(value); }
  void setNonzero(Value value, Value rows) { nonzeros_[value] = rows; }

 private:
  Result<Scope> nested(int64_t nodes);
  Status importNode(const proto::Node& source, int64_t index);
  Result<Items> call(const proto::Function& function, const Attributes& attributes,
                     const Items& arguments);

  ModelState& state_;
  const Opsets* opsets_;
  const Scope* parent_ = nullptr;
  /// Null in a function, which sees no names but its own.
  Scope* outer_ = nullptr;
  /// Those of the function that it lies in.
  const Attributes* attributes_ = nullptr;
  int depth_ = 0;
  bool isRegion_ = false;
  std::string prefix_;  ///< Of its nodes' names.
  std::string current_;
  std::unordered_map<std::string_view, Item> items_;
  std::unordered_map<std::string_view, const proto::Tensor*> initializers_;
  std::unordered_map<std::string_view, const proto::SparseTensor*> sparseInitializers_;
  llvm::DenseMap<Value, Extents> symbols_;
  llvm::DenseMap<Value, Value> nonzeros_;
  Context::Requirements required_;
};

}  // namespace heddle::onnx
