// Batching as a pass, for `heddle-opt`.
#pragma once

#include "mlir/Pass/Pass.h"

namespace heddle::batching {

std::unique_ptr<mlir::Pass> createBatchPass();

}  // namespace heddle::batching
