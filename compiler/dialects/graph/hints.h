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
/// On a function's result, a number: it is the next value of the variable that is that argument.
inline constexpr llvm::StringLiteral kReplaces = "heddle.replaces";
/// On a `graph.map`: a nest starts here, unless the map joins one, and the maps after it follow.
inline constexpr llvm::StringLiteral kNestSource = "heddle.nest_source";
/// On a `cpu.gemm`: its panels are views of a matrix, which the kernel copies as it comes to them.
inline constexpr llvm::StringLiteral kPacksPanels = "cpu.packs_panels";
/// On a `graph.fusion` and its dispatch, for each result -1 or an input that may share its memory:
/// the kernel reads each element of that once, before it writes the same element of the result.
inline constexpr llvm::StringLiteral kOverwrites = "heddle.overwrites";

}  // namespace heddle::graph
