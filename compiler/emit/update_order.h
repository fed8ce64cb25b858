// Orders a function so that its updates can be made in place.
#pragma once

#include "mlir/IR/Block.h"

namespace heddle::emit {

/// Moves each dispatch with a tied result below the other readers of its base, and checks above the
/// first such dispatch, wherever what they depend on allows.
void orderUpdates(mlir::Block& block);

}  // namespace heddle::emit
