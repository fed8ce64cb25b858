// Chooses how a product is cut into tiles.
#pragma once

#include "core/symbolic/expr.h"
#include "core/targets/gpu_target.h"
#include "mlir/IR/Types.h"

namespace heddle::gpu {

/// Asynchronous copies need addresses and strides in multiples of this.
inline constexpr int64_t kCopyBytes = 16;

struct GemmSizes {
  int64_t batches, rows, columns, depth;
};

struct GemmTile {
  int64_t rows, columns;
  int warps;
};

GemmTile chooseTile(const GpuTarget& target, const GemmSizes& sizes, mlir::Type element);
/// How much of a run of `depth` elements one step of the loop takes.
int64_t chooseTileDepth(const GpuTarget& target, int64_t depth, mlir::Type element);
/// The smallest depth that tensor cores take and that holds `depth` elements.
int64_t paddedDepth(int64_t depth, mlir::Type element);
/// Into how many slices `channels` is cut, so that a product with few tiles fills the GPU,
/// and a very deep one keeps its digits.
int64_t chooseSlices(const GpuTarget& target, const GemmSizes& sizes, const Expr& channels,
                     mlir::Type element);

}  // namespace heddle::gpu
