// Conversions between f32 and the codes of narrow floats, as ordinary arithmetic.
#pragma once

#include "compiler/dialects/graph/scalar.h"
#include "compiler/dialects/tile/formats.h"

namespace heddle::gpu {

/// The largest finite value of e4m3, e5m2 or e2m1.
double largestOf(tile::Format format);
/// As `tile.encode`.
graph::Scalar encode(graph::Scalar real, tile::Format format);
/// As `tile.decode`, to f32.
graph::Scalar decode(graph::Scalar code, tile::Format format);

}  // namespace heddle::gpu
