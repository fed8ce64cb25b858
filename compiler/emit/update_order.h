// Orders a function so that its updates can be made in place.
#pragma once

#include "mlir/IR/Block.h"

namespace heddle::emit {

/// See `kOverwrites`. Empty if the operation overwrites nothing.
llvm::ArrayRef<int64_t> overwrittenInputs(mlir::Operation* op);

/// Moves each dispatch that updates an input below the other readers of that, and checks above the
/// first such dispatch, wherever what they depend on allows.
void orderUpdates(mlir::Block& block);

}  // namespace heddle::emit
