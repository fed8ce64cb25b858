// Mutable scalars for rewrites: read and assign them anywhere, then let control flow carry them.
#pragma once

#include "mlir/IR/Builders.h"

namespace heddle::gpu {

class Variables {
 public:
  using Id = size_t;

  /// `initial` must dominate every access.
  Id declare(mlir::Value initial);
  mlir::Value get(mlir::ImplicitLocOpBuilder& builder, Id variable);
  void set(mlir::ImplicitLocOpBuilder& builder, Id variable, mlir::Value value);

  /// Replaces the accesses under `body` by values. Each loop and branch that assigns a variable is
  /// rebuilt to carry it, so pointers to such ops do not survive this.
  void promote(mlir::Block& body);

 private:
  using Values = llvm::SmallVector<mlir::Value>;

  void promote(mlir::Block& block, Values& current);
  void carryThrough(mlir::Operation* op, Values& current);

  Values initial_;
  llvm::DenseMap<mlir::Operation*, Id> gets_;
  llvm::DenseMap<mlir::Operation*, Id> sets_;
};

}  // namespace heddle::gpu
