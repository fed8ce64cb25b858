// A function as the planner sees it: nodes that each take one decision, joined by tensors.
#pragma once

#include <functional>

#include "compiler/sharding/layouts.h"

namespace heddle::sharding {

/// What one mesh axis does to a tensor: it splits the dimension of that number, or one of these.
using State = int;
/// What one mesh axis does to a node: it splits by the rule of that number, or one of these.
using Choice = int;
inline constexpr int kReplicated = -1;
inline constexpr int kPending = -2;

/// A primitive, or a *tie*: tensors that must share a layout, such as a loop's initial value, its
/// block argument and what it yields, or all the reads and writes of a variable.
struct Node {
  mlir::Operation* primitive = nullptr;
  llvm::SmallVector<mlir::OpOperand*, 2> uses;
  llvm::SmallVector<mlir::Value, 1> results;
  Splitting splitting;
  /// The decision: axes for each factor.
  Layout split;

  bool isPlaced = false;  ///< On the mesh of `split`.
  bool isGiven = false;   ///< `split` cannot change.
  /// It takes and gives whole tensors on every mesh, as what steers control flow must.
  bool isEverywhere = false;
  bool isOutput = false;
  bool isVariable = false;
  double repeats = 1;  ///< How often it is expected to run.
  /// Writes the decision into the program.
  std::function<void(spmd::LayoutAttr)> record;

  /// The dimensions of its results.
  size_t rank = 0;

  /// What the split so far does with an axis.
  Choice choiceOn(int axis) const;
  State resultState(Choice choice) const;
  State useState(Choice choice, size_t use) const;
};

struct DecisionGraph {
  struct Reader {
    int node;
    size_t use;
  };
  /// A tensor that some node makes in a layout. Constants, and what is whole everywhere, are not.
  struct Edge {
    mlir::Value value;
    int source;
    llvm::SmallVector<Reader, 2> readers;
  };

  /// With `wholeInputs`, arguments that have no layout are replicated. Every node is placed: on the
  /// mesh of its stage, or of its largest operand, or of a reader, or else on `home`.
  DecisionGraph(mlir::func::FuncOp function, const Mesh& home, bool wholeInputs);

  /// Null if it is no edge.
  const Edge* edgeOf(mlir::Value value) const;

  llvm::DenseSet<mlir::Value> constants;
  std::vector<Node> nodes;  ///< In program order.
  std::vector<Edge> edges;
  llvm::DenseMap<mlir::Value, size_t> edgeNumbers;
};

/// For each node, the choices on an axis of `mesh` that the given layouts lead to: forward and
/// backward from tensor to tensor, along the factors that they share.
std::vector<llvm::SmallVector<Choice>> propagate(const DecisionGraph& decisions, const Mesh& mesh,
                                                 int axis);

/// Puts several axes on one factor in the order that a neighbour has them.
void orderAxes(DecisionGraph& decisions);

/// A size in which each symbol counts as a middling number.
double estimate(const Expr& size);
double estimateBytes(mlir::Value tensor);

}  // namespace heddle::sharding
