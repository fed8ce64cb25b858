// Warp specialization and TMA. docs/internals/warp-specialization.md walks a matmul through the
// passes.
#pragma once

#include <memory>

#include "core/targets/gpu_target.h"
#include "mlir/Pass/PassManager.h"

namespace heddle::gpu {

/// Adds the passes between tile-specialize and tile-allocate, which settle what memory is needed.
using LayoutPasses = void (*)(mlir::OpPassManager&, const GpuTarget&);

/// tile-keep-marked-loops: hides the ends of marked loops until tile-specialize, so that no
/// clean-up in between unrolls one that runs once, and loses its mark.
std::unique_ptr<mlir::Pass> createKeepMarkedLoopsPass();

/// tile-specialize: splits a kernel that has marked loops into partitions, with as many stages as
/// fit, or leaves it untouched with a remark. A kernel that is already split is verified.
std::unique_ptr<mlir::Pass> createSpecializePass(const GpuTarget& target, LayoutPasses layOut);

/// tile-select-tma: gives TMA the descriptor accesses that are left, where it can do them.
std::unique_ptr<mlir::Pass> createSelectTmaPass(const GpuTarget& target);

/// tile-take-turns: has a partition's groups of warps start their products in turn, so that one's
/// softmax runs during the other's products. Runs once the barriers are in place.
std::unique_ptr<mlir::Pass> createTakeTurnsPass();

/// Makes these, and each step of tile-specialize, known to the command line.
void registerSpecializePasses(const GpuTarget& target, LayoutPasses layOut);

}  // namespace heddle::gpu
