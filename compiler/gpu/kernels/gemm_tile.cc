#include "compiler/gpu/kernels/gemm_tile.h"

#include "compiler/dialects/graph/dialect.h"

namespace heddle::gpu {

using graph::bytesOf;
using llvm::divideCeilSigned;
using mlir::Type;

namespace {

// One row of the widest swizzle, and one instruction's depth.
constexpr int64_t kStepBytes = 128;
constexpr int64_t kInstructionBytes = 32;

// What one multiprocessor does in a cycle, from the H100's data sheet. Only the ratios matter.
constexpr double kByteProductsPerCycle = 8192;
constexpr double kLoadedBytesPerCycle = 32;
constexpr double kFinishedElementsPerCycle = 16;
constexpr double kCyclesToFirstTile = 1500;
// A product that keeps f32 accuracy takes four of tf32.
constexpr double kAccurateFloatPasses = 4;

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

double cyclesOf(const GpuTarget& target, const GemmSizes& sizes, Type element,
                const GemmTile& tile) {
  const double bytes = 1.0 * sizes.depth * bytesOf(element);
  const double area = 1.0 * tile.rows * tile.columns;
  const double multiplying = area * bytes / kByteProductsPerCycle *
                             (keepsFloats(target, element) ? kAccurateFloatPasses : 1);
  const double loading = (tile.rows + tile.columns) * bytes / kLoadedBytesPerCycle;
  const double each = std::max(multiplying, loading) + area / kFinishedElementsPerCycle;
  // Between equal times, the choice that occupies less of the GPU wins.
  const int64_t tiles = tileCount(sizes, tile);
  return divideCeilSigned(tiles, target.multiprocessors()) * each +
         tiles * kCyclesToFirstTile / target.multiprocessors();
}

}  // namespace

GemmTile chooseTile(const GpuTarget& target, const GemmSizes& sizes, Type element) {
  // Without wgmma or tensor memory, operands share the registers with the accumulator.
  const int64_t mostElements = keepsFloats(target, element) ? 128 * 64
                               : target.hasTma()            ? 128 * 256
                                                            : 128 * 128;
  // tcgen05 takes 128 rows.
  GemmTile best = {target.hasTensorMemory() && !keepsFloats(target, element) ? 128 : 64, 16};
  for (int64_t rows = best.rows; rows <= 128; rows *= 2) {
    for (int64_t columns = 16; columns <= 256 && rows * columns <= mostElements; columns *= 2) {
      const GemmTile tile = {rows, columns};
      if (cyclesOf(target, sizes, element, tile) < cyclesOf(target, sizes, element, best))
        best = tile;
    }
  }
  best.rows = target.tuning.tileM.value_or(best.rows);
  best.columns = target.tuning.tileN.value_or(best.columns);
  best.warps = target.tuning.warps.value_or(best.rows > 64 && best.columns >= 64 ? 8 : 4);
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
  constexpr int64_t kDeepestFloatSum = 1 << 16;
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
