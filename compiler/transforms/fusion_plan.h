// Decides which primitives share a loop nest, and which tensors are stored.
#pragma once

#include <vector>

#include "compiler/constants/constants.h"
#include "llvm/ADT/DenseSet.h"

namespace heddle::graph {

/// Whether an element of the result can be computed alone, wherever it is needed.
bool isInlinable(mlir::Operation* op);

/// One loop nest: a root, then the epilogue that each of the root's elements passes through.
struct FusionGroup {
  /// In program order, the root first.
  llvm::SmallVector<mlir::Operation*> members;
};

/// A primitive of the block is in one group, or is inlined into each group that reads it, or is
/// left as it is: a folded constant, or a reshape of something stored.
class FusionPlan {
 public:
  /// With `merge` off, every primitive is a group of its own.
  FusionPlan(mlir::Block& block, ConstantAnalysis& constants, bool merge);

  const std::vector<FusionGroup>& groups() const { return groups_; }
  /// Whether the groups that read `value` compute it themselves.
  bool isInlined(mlir::Value value) const { return inlined_.contains(value.getDefiningOp()); }

 private:
  struct Membership {
    size_t group;
    /// The last view on the way from the root. Members that share it index their elements alike.
    mlir::Operation* frame;
  };
  /// What the readers of an inlinable result ask of it.
  struct Demand {
    bool stored = false;
    bool repeated = false;  ///< Some element is read more than once.
    llvm::SmallDenseSet<mlir::Operation*, 2> roots;
  };

  bool runs(mlir::Operation* op);
  void growEpilogues();
  bool tryJoin(mlir::Operation* op, int64_t readyAt);
  void trimEpilogues();
  void placeTheRest();
  void startGroup(mlir::Operation* root);

  mlir::Block& block_;
  ConstantAnalysis& constants_;
  std::vector<FusionGroup> groups_;
  llvm::DenseMap<mlir::Operation*, Membership> membership_;
  llvm::DenseSet<mlir::Operation*> inlined_;
  /// For each result, the position in the block of the last nest or effect that it waits for.
  llvm::DenseMap<mlir::Value, int64_t> readyAt_;
};

}  // namespace heddle::graph
