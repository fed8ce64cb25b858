// The passes that take a graph to tile kernels.
#pragma once

#include <memory>

#include "compiler/transforms/passes.h"
#include "core/targets/gpu_target.h"
#include "mlir/Pass/Pass.h"

namespace heddle::gpu {

/// One query's accumulators stay in registers. With few queries, as in decoding, two reductions
/// spread over more of the GPU.
inline constexpr graph::AttentionLimits kAttentionLimits = {.minQueries = 8, .maxWidth = 128};

/// gpu-prepare-products: turns contractions and dense convolutions into `cuda.gemm`, on operands of
/// the types that tensor cores take.
std::unique_ptr<mlir::Pass> createPrepareProductsPass(const GpuTarget& target);

/// gpu-count-loops: replaces a loop's test of a counter by the number of its iterations.
std::unique_ptr<mlir::Pass> createCountLoopsPass();

/// gpu-join-rows: joins fusions that pass whole rows along, such as those of a softmax or a norm.
std::unique_ptr<mlir::Pass> createJoinRowsPass();

/// gpu-emit-kernels: replaces fusions by dispatches, and adds a nested module of tile kernels.
std::unique_ptr<mlir::Pass> createEmitKernelsPass(const GpuTarget& target);

}  // namespace heddle::gpu
