// The type rules of primitives, which both the tensor API and the compiler rely on.
#pragma once

#include <span>

#include "core/flat/function.h"

namespace heddle::flat {

/// The types of the values that `node` defines. Not for the nodes that bound regions.
Result<std::vector<Type>> resultTypes(const Node& node, std::span<const Type> operands);

}  // namespace heddle::flat
