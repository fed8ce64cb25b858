// Replaces fusions by dispatches of the kernels that a back end writes for them.
#pragma once

#include <string>

#include "compiler/dialects/graph/dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace heddle::graph {

/// The nested module that holds the kernels, in the order that dispatches count them.
inline constexpr llvm::StringLiteral kKernelsModule = "kernels";

struct Kernel {
  /// Sets the name, which is `kernel_<number>_` and then what the stages do, and the estimates.
  static Kernel of(llvm::ArrayRef<FusionOp> stages, size_t number, int64_t lanes);

  std::string name;
  mlir::OwningOpRef<mlir::func::FuncOp> function;
  Extents sizes;
  Expr units, cost, flops;
  /// See `graph.dispatch`.
  std::optional<int64_t> tied;
  /// The type of one more result, which only the kernel uses: scratch of a size that may be
  /// symbolic.
  mlir::Type workspace;
};

/// Calls `emit`, in parallel, once for each group of fusions with equal bodies.
void replaceByDispatches(mlir::ModuleOp program,
                         llvm::function_ref<Kernel(FusionOp fusion, size_t number)> emit);

}  // namespace heddle::graph
