// Cuts long reductions with few results in two.
#pragma once

#include <memory>

#include "mlir/Pass/Pass.h"

namespace heddle::graph {

/// graph-split-reductions: gives a long reduction with few results two steps, so that many cores or
/// a whole GPU can share the first. The cut depends on shapes alone.
std::unique_ptr<mlir::Pass> createSplitReductionsPass(bool forGpu);

}  // namespace heddle::graph
