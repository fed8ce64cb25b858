// Names and attributes by which the transformations tell each other what an operation is for.
// Ignoring any of them leaves a program's values as they are.
#pragma once

#include "mlir/IR/Location.h"

namespace heddle::graph {

/// On an `scf.while`, the positions of the carried values that start as constants, and of which
/// each iteration only writes a part that no other touches.
inline constexpr llvm::StringLiteral kStacks = "heddle.stacks";
/// On a `graph.define_dim`: a larger number would do as well.
inline constexpr llvm::StringLiteral kIsCapacity = "heddle.is_capacity";
/// On a composite whose gradient is not that of its body: if anything in it has a batch, then so
/// do this many of its first inputs, all its results, and the like composites within it.
inline constexpr llvm::StringLiteral kBatchedAlike = "heddle.batched_alike";

/// A composite that gives the values of all the examples of a batch, along a new last dimension.
inline constexpr llvm::StringLiteral kCollect = "collect";
/// A composite that gives each example its own part of the last dimension.
inline constexpr llvm::StringLiteral kSpread = "spread";
/// A composite that gives its input back, and is refused if that may differ among the examples.
inline constexpr llvm::StringLiteral kUniform = "uniform";
/// On those three: the number of the batch that they mean.
inline constexpr llvm::StringLiteral kBatchAxis = "heddle.batch_axis";

struct StoredOffset {};

/// The location of a constant whose bytes lie at `offset` in the model's file.
inline mlir::Location storedAt(mlir::Location reader, uint64_t offset) {
  return mlir::OpaqueLoc::get(offset, mlir::TypeID::get<StoredOffset>(), reader);
}

inline std::optional<int64_t> storedOffsetOf(mlir::Location location) {
  const auto stored = llvm::dyn_cast<mlir::OpaqueLoc>(location);
  return stored ? std::optional(stored.getUnderlyingLocation()) : std::nullopt;
}

/// The location of a copy that is there to let the original's memory go. Rewrites hand locations
/// on, and only operations with the same `number` count as repeating each other.
inline mlir::Location recomputed(mlir::Location original, int64_t number) {
  const auto named = llvm::dyn_cast<mlir::NameLoc>(original);
  const auto name =
      named ? named.getName() : mlir::StringAttr::get(original.getContext(), "recomputation");
  return mlir::NameLoc::get(name, mlir::FileLineColLoc::get(original.getContext(), "", number, 0));
}

/// What tells one recomputation from another. Null for the original.
inline mlir::Attribute recomputationOf(mlir::Location location) {
  const auto named = llvm::dyn_cast<mlir::NameLoc>(location);
  return named ? llvm::dyn_cast<mlir::FileLineColRange>(named.getChildLoc()) : mlir::Attribute();
}

}  // namespace heddle::graph
