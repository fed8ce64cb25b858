// Orders the accesses of different threads to shared and tensor memory.
#pragma once

#include "compiler/dialects/tile/dialect.h"

namespace heddle::gpu {

/// Puts a `tile.barrier` between each two that overlap, where one writes. Buffers and scratch must
/// have their offsets.
void insertBarriers(mlir::func::FuncOp kernel);

}  // namespace heddle::gpu
