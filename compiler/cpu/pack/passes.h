// The first stage of the CPU back end: how each product runs.
#pragma once

#include <memory>

#include "compiler/cpu/vector/target.h"
#include "compiler/transforms/passes.h"
#include "mlir/Pass/Pass.h"

namespace heddle::cpu {

/// Against fewer keys the scores stay cached anyway. Wider heads would outgrow L2.
inline constexpr graph::AttentionLimits kAttentionLimits = {.minKeys = 32, .maxWidth = 512};

/// cpu-pack, on a module: turns contractions and dense convolutions into `cpu.gemm` on packed
/// weights, and picks the types that integer products run in.
std::unique_ptr<mlir::Pass> createPackPass(const Target& target);

}  // namespace heddle::cpu
