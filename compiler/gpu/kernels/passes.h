// The passes that take a graph to tile kernels.
#pragma once

#include <memory>

#include "compiler/transforms/passes.h"
#include "core/targets/gpu_target.h"
#include "mlir/Pass/Pass.h"

namespace heddle::gpu {

/// A query's sums stay in registers.
inline constexpr graph::AttentionLimits kAttentionLimits = {.maxWidth = 256};

/// gpu-prepare-products: turns contractions and dense convolutions into `cuda.gemm`, on operands of
/// the types that tensor cores take, or into `cuda.gemv`. It prepares attention too.
std::unique_ptr<mlir::Pass> createPrepareProductsPass(const GpuTarget& target);

/// gpu-count-loops: replaces a loop's test of a counter by the number of its iterations.
std::unique_ptr<mlir::Pass> createCountLoopsPass();

/// gpu-check-on-host: has the host test an input of one index, and so not wait for the GPU to.
std::unique_ptr<mlir::Pass> createCheckOnHostPass();

/// gpu-prepare-orders: turns long sorts into passes of a radix sort, and sorts the updates of large
/// scatters.
std::unique_ptr<mlir::Pass> createPrepareOrdersPass();

/// gpu-join-rows: joins fusions that pass whole rows along, such as those of a softmax or a norm.
std::unique_ptr<mlir::Pass> createJoinRowsPass();

/// gpu-join-siblings: gives one launch to independent products, such as those that make
/// queries, keys and values.
std::unique_ptr<mlir::Pass> createJoinSiblingsPass();

/// gpu-emit-kernels: replaces fusions by dispatches, and adds a nested module of tile kernels.
std::unique_ptr<mlir::Pass> createEmitKernelsPass(const GpuTarget& target);

}  // namespace heddle::gpu
