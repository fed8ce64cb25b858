// Attributes that a back end leaves on operations for the code that writes the module.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace heddle::graph {

/// On an `scf.while`, a `DimAttr`: it also ends once its body has run this often.
inline constexpr llvm::StringLiteral kTrips = "heddle.trips";
/// On a `graph.define_dim` of such a loop, a `DimsAttr`: its operand's first value, and its step.
inline constexpr llvm::StringLiteral kCounter = "heddle.counter";
/// On a `graph.define_dim`: the message with which it fails, in place of the usual one.
inline constexpr llvm::StringLiteral kMessage = "heddle.message";
/// On a `graph.dispatch`: how many bytes of its tables a kernel's look-ups cannot reach.
inline constexpr llvm::StringLiteral kUnreadBytes = "heddle.unread_bytes";

}  // namespace heddle::graph
