// Finds the fusions that can share a kernel.
#pragma once

#include "compiler/dialects/graph/dialect.h"

namespace heddle::graph {

struct DistinctFusions {
  static DistinctFusions of(mlir::ModuleOp program);

  /// The first of each group of fusions with equal bodies.
  llvm::SmallVector<FusionOp> distinct;
  /// Every fusion, with the position of its group.
  llvm::SmallVector<std::pair<FusionOp, size_t>> uses;
};

}  // namespace heddle::graph
