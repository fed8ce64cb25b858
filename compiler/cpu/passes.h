// The passes of the CPU back end.
#pragma once

#include <memory>

#include "compiler/cpu/target.h"
#include "compiler/transforms/passes.h"
#include "mlir/Pass/Pass.h"

namespace heddle::cpu {

/// Against fewer keys the scores stay cached anyway. Wider heads would outgrow L2.
inline constexpr graph::AttentionLimits kAttentionLimits = {.minKeys = 32, .maxWidth = 512};

/// cpu-pack, on a module: turns contractions and dense convolutions into `cpu.gemm` on packed
/// weights, and picks the types that integer products run in.
std::unique_ptr<mlir::Pass> createPackPass(const Target& target);

/// cpu-chain, on a function: nests fusions into one that passes rows along while they are cached.
std::unique_ptr<mlir::Pass> createChainPass(const Target& target);

/// cpu-emit-kernels, on a module: replaces each fusion by a dispatch of a kernel in `@kernels`.
std::unique_ptr<mlir::Pass> createEmitKernelsPass(const Target& target);

}  // namespace heddle::cpu
