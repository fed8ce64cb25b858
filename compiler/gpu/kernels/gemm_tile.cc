#include "compiler/gpu/kernels/gemm_tile.h"

#include "compiler/dialects/graph/dialect.h"
#include "compiler/gpu/kernels/planes.h"
#include "core/targets/gpu_rates.h"

namespace heddle::gpu {

using graph::bytesOf;
using llvm::divideCeilSigned;
using mlir::Type;

namespace {

// One row of the widest swizzle, and one instruction's depth.
constexpr int64_t kStepBytes = 128;
constexpr int64_t kInstructionBytes = 32;

// What one multiprocessor does in a nanosecond. No data sheet gives these three.
constexpr double kLoadedBytes = 56;
constexpr double kFinishedElements = 28;
constexpr double kNanosecondsToFirstTile = 850;
// Without planes, a product that keeps f32 accuracy takes four of tf32.
constexpr int64_t kAccurateFloatPasses = 4;

// Fewer steps than these do not repay the kernel that adds slices up.
constexpr int64_t kStepsWorthSlicing = 32;
constexpr int64_t kMinStepsInSlice = 4;
constexpr int64_t kMaxSlices = 8;

bool keepsFloats(const GpuTarget& target, Type element) {
  return element.isF32() && target.precision == Precision::kF32;
}

int64_t tileCount(const GemmSizes& sizes, const GemmTile& tile) {
  return sizes.batches * divideCeilSigned(sizes.rows, tile.rows) *
         divideCeilSigned(sizes.columns, tile.columns);
}

double nanosecondsOf(const GpuTarget& target, const GemmSizes& sizes, const GemmOperands& operands,
                     const GemmTile& tile) {
  const double area = 1.0 * tile.rows * tile.columns;
  const double multiplying = 2 * area * bytesOf(operands.weights) * operands.passes(target) /
                             (ratesOf(target.arch).byteOperations / target.multiprocessors());
  const double loading = (tile.rows * bytesOf(operands.input) +
                          tile.columns * bytesOf(operands.weights) * operands.weightPlanes) /
                         kLoadedBytes;
  const double each = sizes.depth * std::max(multiplying, loading) + area / kFinishedElements;
  // Between equal times, the choice that occupies less of the GPU wins.
  const int64_t tiles = tileCount(sizes, tile);
  return divideCeilSigned(tiles, target.multiprocessors()) * each +
         tiles * kNanosecondsToFirstTile / target.multiprocessors();
}

}  // namespace

int64_t GemmOperands::passes(const GpuTarget& target) const {
  if (hasPlanes()) return std::ssize(planeProducts(weightPlanes));
  return keepsFloats(target, input) ? kAccurateFloatPasses : 1;
}

GemmTile chooseTile(const GpuTarget& target, const GemmSizes& sizes, const GemmOperands& operands,
                    int64_t mostColumns) {
  // Without wgmma or tensor memory, operands share the registers with the accumulator. Planes take
  // a second accumulator.
  const bool splitsFloats = keepsFloats(target, operands.weights);
  if (!target.hasTma() || operands.hasPlanes()) mostColumns = std::min<int64_t>(mostColumns, 128);
  if (splitsFloats) mostColumns = std::min<int64_t>(mostColumns, 64);
  // tcgen05 takes 128 rows.
  GemmTile best = {target.hasTensorMemory() && !splitsFloats ? 128 : 64, 16};
  for (int64_t rows = best.rows; rows <= 128; rows *= 2) {
    for (int64_t columns = 16; columns <= mostColumns; columns *= 2) {
      const GemmTile tile = {rows, columns};
      if (nanosecondsOf(target, sizes, operands, tile) <
          nanosecondsOf(target, sizes, operands, best))
        best = tile;
    }
  }
  best.rows = target.tuning.tileM.value_or(best.rows);
  best.columns = target.tuning.tileN.value_or(best.columns);
  // With planes, one group of warps cuts its rows while the other's are multiplied.
  const bool isWide = best.columns >= 64 || operands.hasPlanes();
  best.warps = target.tuning.warps.value_or(best.rows > 64 && isWide ? 8 : 4);
  return best;
}

int64_t paddedDepth(int64_t depth, Type element) {
  return std::max<int64_t>(std::bit_ceil<uint64_t>(depth), kInstructionBytes / bytesOf(element));
}

int64_t chooseTileDepth(const GpuTarget& target, int64_t depth, Type element) {
  return target.tuning.tileK.value_or(
      std::min(paddedDepth(depth, element), kStepBytes / bytesOf(element)));
}

int64_t chooseSlices(const GpuTarget& target, const GemmSizes& sizes, const Expr& channels,
                     Type element) {
  if (target.tuning.splitK) return *target.tuning.splitK;
  const int64_t step = chooseTileDepth(target, sizes.depth, element);
  const int64_t steps = sizes.depth / step;
  const int64_t tiles = tileCount(sizes, {64, 64});
  int64_t slices = steps >= kStepsWorthSlicing ? kMaxSlices : 1;
  while (slices > 1 && (tiles * slices > target.multiprocessors() ||
                        steps / slices < kMinStepsInSlice || mod(channels, slices * step) != 0))
    slices /= 2;
  // A running total of floats drifts, so a very deep product is cut even if it has many tiles.
  constexpr int64_t kFloatSliceDepth = 1 << 12;
  if (element.isFloat() && sizes.depth > kDeepestFloatSum) {
    const int64_t wanted = std::bit_ceil<uint64_t>(sizes.depth / kFloatSliceDepth);
    // The partial results take at most half the operands' room.
    const int64_t most = sizes.depth / (2 * std::min(sizes.rows, sizes.columns));
    slices = std::max(slices, std::min({wanted, most, channels.range().low / step}));
  }
  return slices;
}

}  // namespace heddle::gpu
