// Spares each pass the same few lines.
#pragma once

#include "compiler/dialects/graph/dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace heddle {

/// `Derived` gives its flag as `kName` and a line of help as `kSummary`.
template <typename Derived, typename Op = mlir::func::FuncOp>
class NamedPass : public mlir::PassWrapper<Derived, mlir::OperationPass<Op>> {
 public:
  llvm::StringRef getName() const override { return Derived::kName; }
  llvm::StringRef getArgument() const override { return Derived::kName; }
  llvm::StringRef getDescription() const override { return Derived::kSummary; }
  void getDependentDialects(mlir::DialectRegistry& registry) const override {
    registry.insert<graph::GraphDialect>();
  }

 private:
  NamedPass() = default;
  friend Derived;
};

}  // namespace heddle
