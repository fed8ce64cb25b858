// The tile dialect. base.td and ops.td define and document its types and operations.
#pragma once

#include <optional>

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

namespace heddle::tile {

/// On a kernel, how many warps run it: a power of two, by default 4. On an operation whose regions
/// run at once on different warps, an array with the count for each.
inline constexpr llvm::StringLiteral kWarps = "tile.warps";
inline constexpr int kDefaultWarps = 4;
/// On a kernel that steps through its units by the size of the grid.
inline constexpr llvm::StringLiteral kPersistent = "tile.persistent";
/// On a kernel: the blocks in a cluster.
inline constexpr llvm::StringLiteral kCluster = "tile.cluster";
/// On an `scf.for`: asks for warp specialization.
inline constexpr llvm::StringLiteral kSpecialize = "tile.specialize";
/// On an `scf.for`: how many iterations' operands its rings of buffers hold.
inline constexpr llvm::StringLiteral kStages = "tile.stages";
/// On the persistent loop of a kernel of 4 warps: two groups of warps take alternate iterations.
inline constexpr llvm::StringLiteral kPingPong = "tile.ping_pong";
/// On a descriptor load: the blocks of a cluster all load the same tile, so each fetches its share.
inline constexpr llvm::StringLiteral kMulticast = "tile.multicast";
/// On a marked loop: its accumulators get one buffer of tensor memory each.
inline constexpr llvm::StringLiteral kSingleAccumulator = "tile.single_accumulator";
/// On an operation in a marked loop: "user", "load" or "mma".
inline constexpr llvm::StringLiteral kPartition = "tile.partition";
/// On a kernel: the warps of its load partition, 1 or 4.
inline constexpr llvm::StringLiteral kLoadWarps = "tile.load_warps";

// What passes leave for later ones.

/// On an operation: the offset of its memory, in bytes, or in columns of tensor memory.
inline constexpr llvm::StringLiteral kOffset = "tile.offset";
/// On a kernel: what it uses in all.
inline constexpr llvm::StringLiteral kSharedBytes = "tile.shared_bytes";
inline constexpr llvm::StringLiteral kTensorColumns = "tile.tensor_columns";
/// On any operation: shared memory that its lowering wants while it runs, aligned to 128.
inline constexpr llvm::StringLiteral kScratchBytes = "tile.scratch_bytes";

struct GlobalMemory : mlir::SideEffects::Resource::Base<GlobalMemory> {
  llvm::StringRef getName() final { return "global memory"; }
};
struct OnChipMemory : mlir::SideEffects::Resource::Base<OnChipMemory> {
  llvm::StringRef getName() final { return "shared or tensor memory"; }
};

bool isElement(mlir::Type type);
bool isTile(mlir::Type type);
/// Of a tile, a buffer or a descriptor's box; empty for anything else.
llvm::ArrayRef<int64_t> shapeOf(mlir::Type type);
/// Of a tile, a buffer, a descriptor or a pointer; a scalar's own type.
mlir::Type elementOf(mlir::Type type);
/// What one element of `type` takes in memory.
int64_t elementBytes(mlir::Type type);
/// A tile or scalar like `type`, with other elements.
mlir::Type withElement(mlir::Type type, mlir::Type element);
/// A tile or scalar like `type`, of bytes.
mlir::Type codesLike(mlir::Type type);
/// The width of a row-major index into `shape`.
int indexBits(llvm::ArrayRef<int64_t> shape);
/// For each bit of an index into the transposed shape, which bit of the index into `shape` it is.
llvm::SmallVector<int> transposedBits(llvm::ArrayRef<int64_t> shape,
                                      llvm::ArrayRef<int64_t> permutation);

/// How many warps run `region`, or `op`.
int warpsOf(mlir::Region* region);
inline int warpsOf(mlir::Operation* op) { return warpsOf(op->getParentRegion()); }
/// The buffer that `view` looks into, through slots, slices, reshapes and transposes.
mlir::Value allocationOf(mlir::Value view);

}  // namespace heddle::tile

// clang-format off
#include "compiler/dialects/tile/dialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/dialects/tile/attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "compiler/dialects/tile/types.h.inc"
#define GET_OP_CLASSES
#include "compiler/dialects/tile/ops.h.inc"
// clang-format on
