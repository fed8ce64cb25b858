// Spreads folding over the context's threads.
#pragma once

#include <algorithm>

#include "mlir/IR/Threading.h"

namespace heddle::graph {

/// About how many simple steps repay handing work to another thread.
inline constexpr int64_t kStepsPerChunk = 1 << 16;

/// Calls `run(begin, end)` in parallel, on ranges that cover `count` items of `steps` steps each.
inline void forEachChunk(mlir::MLIRContext* context, int64_t count, int64_t steps,
                         llvm::function_ref<void(int64_t, int64_t)> run) {
  const int64_t size = llvm::divideCeilSigned(kStepsPerChunk, std::max<int64_t>(steps, 1));
  mlir::parallelFor(context, 0, llvm::divideCeil(count, size),
                    [&](int64_t chunk) { run(chunk * size, std::min(count, (chunk + 1) * size)); });
}

}  // namespace heddle::graph
