// Chooses how a product is cut into tiles.
#pragma once

#include "core/symbolic/expr.h"
#include "core/targets/gpu_target.h"
#include "mlir/IR/Types.h"

namespace heddle::gpu {

/// Asynchronous copies need addresses and strides in multiples of this.
inline constexpr int64_t kCopyBytes = 16;

/// The most terms that one running total of floats takes.
inline constexpr int64_t kDeepestFloatSum = 1 << 16;

struct GemmSizes {
  int64_t batches, rows, columns, depth;
};

/// What tensor cores multiply for one product.
struct GemmOperands {
  mlir::Type input, weights;
  int64_t weightPlanes = 1;

  /// Whether the kernel cuts its input into planes.
  bool hasPlanes() const { return input != weights; }
  /// How many products of the weights' type each term takes.
  int64_t passes(const GpuTarget& target) const;
};

struct GemmTile {
  int64_t rows, columns;
  int warps;
};

/// `mostColumns` leaves registers for what else the kernel holds.
GemmTile chooseTile(const GpuTarget& target, const GemmSizes& sizes, const GemmOperands& operands,
                    int64_t mostColumns);
/// How much of a run of `depth` elements one step of the loop takes.
int64_t chooseTileDepth(const GpuTarget& target, int64_t depth, mlir::Type element);
/// The smallest depth that tensor cores take and that holds `depth` elements.
int64_t paddedDepth(int64_t depth, mlir::Type element);
/// Into how many slices `channels` is cut, so that a product with few tiles fills the GPU,
/// and a very deep one keeps its digits.
int64_t chooseSlices(const GpuTarget& target, const GemmSizes& sizes, const Expr& channels,
                     mlir::Type element);

}  // namespace heddle::gpu
