// Stable sorts, and the first few of a sort.
#pragma once

#include "compiler/cpu/nests/nests.h"

namespace heddle::cpu {

/// The type of the memory that the kernel needs besides its result.
mlir::Type workspaceOf(graph::SortOp op);

Nest planSort(StageEmitter& stage, mlir::Value workspace);

}  // namespace heddle::cpu
