// What the passes and the emitters of sorts and scatters agree on.
#pragma once

#include "compiler/dialects/graph/scalar.h"

namespace heddle::gpu {

/// On a scatter: no two updates have the same place.
inline constexpr llvm::StringLiteral kDistinct = "cuda.distinct";
/// On a scatter: updates lie along its first axis alone, and those for one place are neighbours.
inline constexpr llvm::StringLiteral kSorted = "cuda.sorted";

/// A signed integer of 32 or 64 bits that ascends in the wanted order, which makes that total even
/// with NaNs.
graph::Scalar sortKey(graph::Scalar element, bool descending);

/// Whether a sort keeps so few entries that it picks them one at a time.
bool picksEntries(graph::SortOp op);

}  // namespace heddle::gpu
