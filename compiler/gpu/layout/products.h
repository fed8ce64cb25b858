// What the tensor cores of each generation accept, and the layouts that they use.
#pragma once

#include <optional>

#include "compiler/gpu/layout/linear_map.h"

namespace heddle::gpu {

/// Whether this many warps can run `dot` as `tile.wgmma` on sm_90a, or as `tile.tcgen05_mma` on
/// sm_100a. Other products use `mma.sync`.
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
