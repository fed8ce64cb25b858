// Estimates of the time and memory that one device needs.
#pragma once

#include "compiler/sharding/decision_graph.h"

namespace heddle::sharding {

/// In nanoseconds. Only their ratios matter.
struct Machine {
  double multiplyAdd;
  double scalarOperation;
  double weightByte;  ///< To bring it from memory, beyond what arithmetic hides.
  double copiedByte;
  double movedByte;  ///< From another device.
  double collective;
  /// The last dimension is computed this many elements at a time.
  double lanes;

  /// A core with AVX2, and neighbours that share its memory.
  static constexpr Machine cpu() { return {0.022, 0.015, 0.05, 0.04, 0.08, 4000, 16}; }
  /// From the data sheets of an A100 with NVLink.
  static constexpr Machine gpu() { return {5e-5, 3e-4, 6e-4, 1.5e-3, 5e-3, 15000, 32}; }
};

/// The time of a whole primitive, which has these factors, on one device.
double timeOf(mlir::Operation* op, llvm::ArrayRef<Expr> factors, const Machine& machine);

/// Prices the choices on one axis, given the decisions on the axes before it.
class CostModel {
 public:
  /// With `strict`, communication that was not asked for costs more than anything else.
  CostModel(const DecisionGraph& decisions, const Machine& machine, int32_t devices, bool strict)
      : decisions_(decisions), machine_(machine), devices_(devices), strict_(strict) {}

  /// The time that a node takes, with the fetching of its constants.
  double work(const Node& node, Choice choice) const;
  /// The constants and state that it keeps on a device.
  double storedBytes(const Node& node, Choice choice) const;
  /// One device's part of a tensor.
  double blockBytes(const DecisionGraph::Edge& edge, State state) const;
  /// The time to bring a tensor from one state to another.
  double conversion(const DecisionGraph::Edge& edge, State from, State to, bool askedFor) const;
  /// The time to bring a tensor from a state to what a reader's block reads, halo included.
  double transfer(const DecisionGraph::Edge& edge, State from, const Node& reader, Choice choice,
                  size_t use) const;

 private:
  /// The fraction of a factor that one device has, with its padding.
  double share(const Node& node, const SplitRule& rule, Choice choice) const;
  /// The bytes that a node reads of a constant, or of a tensor from another mesh.
  double operandBytes(const Node& node, Choice choice, size_t use) const;
  /// The time of the products that multiply a tensor's codes, which they lose sight of if it moves
  /// after it is decoded.
  double productsOnCodes(const DecisionGraph::Edge& edge) const;
  double exchange(double movedBytes, double keptBytes, bool askedFor) const;

  const DecisionGraph& decisions_;
  const Machine& machine_;
  double devices_;
  bool strict_;
};

/// Whether the user gave the layout in which this node takes its operand.
bool isAskedFor(const Node& node);

}  // namespace heddle::sharding
