// A language model's token must get the same bits in a step of any number of rows.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace heddle::graph {

/// On a module: no choice that changes rounding may depend on how many rows an operation has.
inline constexpr llvm::StringLiteral kRowInvariant = "heddle.row_invariant";

inline bool isRowInvariant(mlir::Operation* op) {
  const auto module = op->getParentOfType<mlir::ModuleOp>();
  return module && module->hasAttr(kRowInvariant);
}

}  // namespace heddle::graph
