// What the tensor cores of each generation accept, and the layouts that they use.
#pragma once

#include <optional>

#include "compiler/gpu/layout/linear_map.h"

namespace heddle::gpu {

/// Whether this many warps can run `dot` as `tile.wgmma` on sm_90a, or as `tile.tcgen05_mma` on
/// sm_100a. Other products use `mma.sync`, which takes no codes.
bool fitsWgmma(tile::DotOp dot, int warps);
bool fitsTcgen05(tile::DotOp dot, int warps);

/// Whether a tile is computed, element by element, from the result of a product.
bool comesFromProduct(mlir::Value tile);

enum class Side : uint8_t { kA, kB };

/// How the matrix descriptor of a wgmma or tcgen05 operand describes a shared buffer.
struct MatrixLayout {
  bool isKMajor = true;
  int64_t leadingBytes = 0;
  int64_t strideBytes = 0;
};
/// Empty if the instructions cannot read it. They read swizzled buffers whose rows run along K, and
/// for 16-bit elements also along M or N.
std::optional<MatrixLayout> matrixLayoutOf(tile::BufferType operand, Side side);

/// Scales of this shape, in the order that `tile.tcgen05_copy` reads.
tile::BufferType scaleBufferOf(mlir::Type scales);
bool holdsScales(tile::BufferType buffer);

/// The operands of a product but its accumulator: both sides, and any scales.
llvm::SmallVector<mlir::OpOperand*, 4> factorsOf(tile::DotOp dot);
bool isScale(mlir::OpOperand& use);
/// Whether the operand is a left side that is to be in tensor memory.
bool goesToTensorMemory(mlir::OpOperand& use);
/// Whether wgmma or tcgen05 can take a factor of a `tile.dot` from this shared buffer.
bool isReadable(tile::BufferType buffer, mlir::OpOperand& factor);
/// What holds a left side, or scales, in tensor memory.
tile::BufferType tensorBufferOf(mlir::OpOperand& factor);

/// Transposes, reshapes and slices, which cost nothing on a buffer. `op` may be null.
bool isView(mlir::Operation* op);
/// The same view of another tile or buffer, or of such a type.
mlir::Value applyView(mlir::ImplicitLocOpBuilder& builder, mlir::Operation* view,
                      mlir::Value input);
tile::BufferType applyView(mlir::Operation* view, tile::BufferType input);

/// The accumulator of `mma.sync`. With `byRows`, warps share out rows first, so that the result can
/// be the left side of another product without leaving its warp.
RegisterLayout mmaLayout(llvm::ArrayRef<int64_t> shape, int warps, bool byRows);
RegisterLayout wgmmaLayout(llvm::ArrayRef<int64_t> shape, int warps);
/// Whether `mma.sync` can accumulate in this layout.
bool isMmaLayout(const RegisterLayout& layout, llvm::ArrayRef<int64_t> shape);
/// An operand in registers, for an accumulator of this layout and shape.
RegisterLayout operandLayout(const RegisterLayout& accumulator, llvm::ArrayRef<int64_t> shape,
                             mlir::Type operand, Side side);
/// What `tcgen05.ld` and `tcgen05.st` move: a row for each thread.
RegisterLayout tensorMemoryLayout(tile::BufferType buffer, int warps);

}  // namespace heddle::gpu
