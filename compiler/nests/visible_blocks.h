// Finds the blocks of attention's scores that a mask hides.
#pragma once

#include "compiler/dialects/graph/dialect.h"

namespace heddle::graph {

/// Gives `op` its `visible` operand, for blocks of that size, if its body applies a mask.
void markVisibleBlocks(AttentionOp op, int64_t queries, int64_t keys);

}  // namespace heddle::graph
