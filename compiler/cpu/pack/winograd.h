// Convolutions with fewer multiplications: Winograd's F(m x m, 3 x 3), and F(m, r) along one axis.
#pragma once

#include "compiler/cpu/vector/target.h"
#include "compiler/dialects/graph/dialect.h"

namespace heddle::cpu {

/// Rewrites `op` as tile transforms around a batch of contractions, if that is faster. Integer
/// results stay exact; floats differ by rounding, as under any other order of summation.
void rewriteAsWinograd(graph::ConvOp op, const Target& target);

}  // namespace heddle::cpu
