// Heads of attention that share their keys and values.
#pragma once

#include "compiler/dialects/graph/dialect.h"

namespace heddle::graph {

/// Replaces `op` by one in which such heads are further queries of one head, and whose keys and
/// values are as narrow as they are stored.
AttentionOp groupHeads(AttentionOp op);

}  // namespace heddle::graph
