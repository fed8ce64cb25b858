// How attention is cut into tiles and kernels.
#pragma once

#include "compiler/dialects/graph/dialect.h"
#include "core/targets/gpu_target.h"

namespace heddle::gpu {

struct AttentionTile {
  /// `op` is `graph.attention` or `cuda.attention_parts`.
  AttentionTile(const GpuTarget& target, mlir::Operation* op);

  /// Whether so few queries read each key that the kernel waits for memory.
  bool isThin;
  /// Whether the warps that load the operands cut them into planes.
  bool hasPlanes;
  int64_t queries, keys;
  /// Of a key and of a value, padded.
  int64_t depth, width;
  int warps;
};

/// Groups heads, narrows operands, finds the blocks that a mask hides, and shares the keys of a few
/// queries out among many blocks.
void prepareAttention(graph::AttentionOp op, const GpuTarget& target);

}  // namespace heddle::gpu
