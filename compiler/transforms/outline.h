// Moves operations into a fusion.
#pragma once

#include "compiler/dialects/graph/dialect.h"

namespace heddle::graph {

/// Builds, in front of `place`, a fusion of copies of `ops` (producers first) that yields
/// `results`. The originals and their uses stay as they are.
FusionOp outline(llvm::ArrayRef<mlir::Operation*> ops, mlir::ValueRange results,
                 mlir::Operation* place);

/// The blocks that hold tensor operations: bodies of functions, branches and loops, inner ones
/// first.
llvm::SmallVector<mlir::Block*> programBlocks(mlir::Operation* root);

/// Of an operation and all that it holds, whatever their operands and locations.
llvm::hash_code structureHash(mlir::Operation* root);

/// Erases the pure operations of `block` that nothing uses.
void eraseDeadOps(mlir::Block& block);

}  // namespace heddle::graph
