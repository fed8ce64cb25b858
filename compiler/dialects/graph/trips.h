// Loops that the host counts.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace heddle::graph {

/// On an `scf.while`, a `DimAttr`: it also ends once its body has run this often.
inline constexpr llvm::StringLiteral kTrips = "heddle.trips";
/// On a `graph.define_dim` of such a loop, a `DimsAttr`: its operand's first value, and its step.
inline constexpr llvm::StringLiteral kCounter = "heddle.counter";

}  // namespace heddle::graph
