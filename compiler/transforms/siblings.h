// Gives one kernel to neighbouring fusions that do not depend on each other.
#pragma once

#include "compiler/dialects/graph/dialect.h"

namespace heddle::graph {

/// Nests up to `most` fusions in one, which gives all their results, where `areSiblings` holds for
/// the first and each of them.
void joinSiblings(mlir::Operation* root, size_t most,
                  llvm::function_ref<bool(FusionOp, FusionOp)> areSiblings);

}  // namespace heddle::graph
