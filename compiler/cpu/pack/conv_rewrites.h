// Equivalent forms of a dense convolution that take less work.
#pragma once

#include "compiler/cpu/vector/target.h"
#include "compiler/dialects/graph/dialect.h"

namespace heddle::cpu {

/// A pointwise convolution of channels that are the same at every pixel, such as pooled context
/// concatenated to an image, is done for one pixel.
void hoistUniformChannels(graph::ConvOp op);

/// With few features, a register holds several neighbouring pixels' instead: the convolution
/// becomes one with a wider filter and stride, and that many times the features.
void mergeNeighbours(graph::ConvOp op, const Target& target);

/// Integers multiply in pairs of channels. With an odd number of them and an even stride, two
/// neighbouring pixels become one, which saves padding each.
void pairPixels(graph::ConvOp op, const Target& target);

}  // namespace heddle::cpu
