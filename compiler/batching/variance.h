// Finds what differs from one example of a batch to another.
#pragma once

#include "compiler/batching/batching.h"

namespace heddle::batching {

/// Whether it is a call that has no effects, and takes any number of leading dimensions.
bool isFactorization(mlir::Operation* op);

class Variance {
 public:
  Variance(mlir::Block& block, const Batch& batch);

  bool isBatched(mlir::Value value) const { return batched_.contains(value); }
  /// Whether it has to change: otherwise a copy serves all the examples.
  bool isAffected(mlir::Operation* op) const { return affected_.contains(op); }
  /// Whether it is a collective of that name over this batch.
  bool isCollective(mlir::Operation* op, llvm::StringRef name) const;

 private:
  void mark(mlir::ValueRange values);
  void affect(mlir::Operation* op);
  void follow(mlir::OpOperand& use);

  mlir::Block& block_;
  std::optional<int64_t> axis_;
  llvm::DenseSet<mlir::Value> batched_;
  llvm::DenseSet<mlir::Operation*> affected_;
  llvm::SmallVector<mlir::Value> unfollowed_;
};

}  // namespace heddle::batching
