// How attention is cut into blocks on a CPU.
#pragma once

#include "compiler/cpu/vector/target.h"
#include "compiler/dialects/graph/dialect.h"

namespace heddle::cpu {

struct AttentionTiling {
  AttentionTiling(const Target& target, graph::AttentionOp op);

  /// The keys of one block.
  int64_t keys = 64;
  /// A register tile is this many queries by this many vectors, of keys or of features.
  int64_t rows;
  int64_t vectors;
  /// The queries of a unit of work, which share each block of keys: a multiple of `rows`.
  int64_t queries;
};

/// Replaces `op` by one whose heads that share keys are one head with more queries, which reads
/// narrow keys and values as they are, and which knows the blocks that its mask hides.
void prepareAttention(graph::AttentionOp op, const Target& target);

}  // namespace heddle::cpu
