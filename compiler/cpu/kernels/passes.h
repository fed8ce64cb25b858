// The passes that turn fusions into CPU kernels.
#pragma once

#include <memory>

#include "compiler/cpu/vector/target.h"
#include "mlir/Pass/Pass.h"

namespace heddle::cpu {

/// cpu-join-updates, on a function, before fusion: makes one nest of the variables' next values
/// that maps compute from each other.
std::unique_ptr<mlir::Pass> createJoinUpdatesPass();

/// cpu-overwrite, on a function: marks the fusions that can update a variable in its own memory.
std::unique_ptr<mlir::Pass> createOverwritePass();

/// cpu-chain, on a function: nests fusions into one that passes rows along while they are cached.
std::unique_ptr<mlir::Pass> createChainPass(const Target& target);

/// cpu-join-siblings, on a function: nests independent attentions into one fusion.
std::unique_ptr<mlir::Pass> createJoinSiblingsPass();

/// cpu-emit-kernels, on a module: replaces each fusion by a dispatch of a kernel in `@kernels`.
std::unique_ptr<mlir::Pass> createEmitKernelsPass(const Target& target);

}  // namespace heddle::cpu
