// The tile dialect's operations for specialized warps. async.td defines and documents them.
#pragma once

#include "compiler/dialects/tile/dialect.h"

namespace heddle::tile {

/// The blocks in a cluster of the kernel that `op` is, or is in.
int clusterOf(mlir::Operation* op);

/// The box of the tensor map that fills `buffer` from an array of this rank, when `shares` blocks
/// each fetch a part of the rows.
llvm::SmallVector<int64_t> tmaBoxOf(BufferType buffer, size_t rank, int shares = 1);

/// The dimension of a box that blocks share out.
size_t sharedDimensionOf(BufferType buffer, size_t rank);

/// What TMA writes to fill `buffer`.
int64_t tileBytesOf(BufferType buffer);

}  // namespace heddle::tile

#define GET_OP_CLASSES
#include "compiler/dialects/tile/async.h.inc"
