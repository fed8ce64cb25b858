// The arithmetic of collectives, on the host.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/sharding/collective.h"

namespace heddle::runtime {

/// Combines each of `count` terms into its total.
using Combine = void (*)(std::byte* totals, const std::byte* terms, int64_t count);

/// Null if the type has no such arithmetic. A minimum or maximum with a NaN is a NaN.
Combine combinerFor(ElementType type, CollectiveReduction reduction);

}  // namespace heddle::runtime
