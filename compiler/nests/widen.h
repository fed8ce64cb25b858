// Running totals that need more digits than their results have.
#pragma once

#include <memory>

#include "mlir/Pass/Pass.h"

namespace heddle::graph {

/// graph-widen: scans combine 16-bit floats in f32, and keep long sums in f64. With `reductions`,
/// so do scatters, and reductions combine in f32, for a back end whose emitters do not see to it.
std::unique_ptr<mlir::Pass> createWidenPass(bool reductions);

}  // namespace heddle::graph
