// The type rules of primitives, which both the tensor API and the compiler rely on.
#pragma once

#include <span>

#include "core/flat/function.h"

namespace heddle::flat {

/// The types of the values that `node` defines. Not for the nodes that bound regions. Extents that
/// must agree have to be spelled alike, but a bound on a symbolic size is refused only if it can
/// never hold.
Result<std::vector<SymbolicType>> resultTypes(const Node& node,
                                              std::span<const SymbolicType> operands);

Expr product(std::span<const Expr> sizes);
/// NumPy's rule for two shapes.
Result<Sizes> broadcastSizes(std::span<const Expr> a, std::span<const Expr> b);

Status checkAxes(const Integers& axes, const SymbolicType& tensor);
Status checkSameElement(const SymbolicType& a, const SymbolicType& b);
/// For the two sides of a product.
Status checkFactors(const SymbolicType& a, const SymbolicType& b);
Status checkBroadcast(const SymbolicType& from, const Sizes& to);

}  // namespace heddle::flat
