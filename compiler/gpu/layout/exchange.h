// How elements move between threads. Allocation and lowering both read these plans.
#pragma once

#include <optional>

#include "compiler/gpu/layout/linear_map.h"

namespace heddle::gpu {

/// A change of layout through shared memory, in rounds that each move part of the tile.
struct SharedExchange {
  LinearMap addresses;     ///< From an index to bytes, without bank conflicts where that can be.
  uint32_t roundMask = 0;  ///< The index bits that tell the round.
  int64_t bytes = 0;
};

/// Empty where selects and shuffles inside each warp do it better.
std::optional<SharedExchange> planExchange(const RegisterLayout& from, const RegisterLayout& to,
                                           int64_t elementBytes);

/// The change of layout that shows a thread what other warps hold.
struct WarpGather {
  RegisterLayout from;
  RegisterLayout to;
  LinearMap compress;  ///< From the tile's indices to those of `from` and `to`.
};

/// The tile must be constant along `dropped`. Threads get the elements along `gathered`, which are
/// bits that warps divide, in registers.
WarpGather gatherAcrossWarps(const RegisterLayout& layout, uint32_t dropped, uint32_t gathered);

/// The layout of what is left of a tile without one dimension.
RegisterLayout reducedLayout(const RegisterLayout& layout, uint32_t axisMask);

/// The shared memory that the lowering of `op` needs while it runs.
int64_t scratchBytesOf(mlir::Operation* op);

}  // namespace heddle::gpu
