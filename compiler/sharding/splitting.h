// The ways in which one operation's work can be divided, as they follow from its indexing.
#pragma once

#include <optional>

#include "compiler/dialects/graph/builder.h"

namespace heddle::sharding {

/// What a split factor reads of one operand. Granule q of the factor reads `span` elements from
/// `slope * q + offset` along `dim`.
struct Footprint {
  static constexpr int kWhole = -1;

  int dim = kWhole;
  Expr slope = 1;
  Expr offset = 0;
  Expr span = 1;
  Expr extent;  ///< Of the operand, along `dim`.
};

/// The elements from `step * i + offset` that the device with index i wants along a dimension.
struct BlockRange {
  Expr step, offset, length;

  bool operator==(const BlockRange&) const = default;
};

/// A factor that can be split between `granules` pieces of `granule` indices. A granule is larger
/// than 1 where a reshape merges dimensions, or a convolution has groups.
struct SplitRule {
  size_t factor = 0;
  Expr granules;
  Expr granule = 1;
  bool reduces = false;
  llvm::SmallVector<Footprint, 2> operands;

  /// Whether the granules tile the operand's dimension from end to end.
  bool tiles(size_t operand) const;
  /// What blocks of `count` granules read of an operand that spans the factor.
  BlockRange blockRangeOf(size_t operand, const Expr& count) const;
};

struct Splitting {
  /// Of a primitive.
  static Splitting of(mlir::Operation* op);
  /// Of `operands` tensors that have the result's shape and layout.
  static Splitting pointwise(llvm::ArrayRef<Expr> shape, size_t operands);

  /// Null if the factor cannot be split.
  const SplitRule* find(size_t factor) const;

  /// The size of each factor. The first are the result's dimensions, and the rest are reduced.
  Extents factors;
  llvm::SmallVector<SplitRule, 4> rules;
};

/// How the results of blocks are joined when a reduced factor is split.
graph::Combiner combinerOf(mlir::Operation* op);
/// Whether `op` only finds out for checks that all elements are true. Each device then checks its
/// own, since the failure of one is that of all.
bool isCheckedLocally(mlir::Operation* op);
/// The axis along which `op` slices a piece that only a concat reads, which puts it elsewhere on
/// that axis, as a roll does. The piece then goes straight to its place.
std::optional<int> axisOfMovedPiece(mlir::Operation* op);
/// The value that leaves every bit of a sum as it is: -0 on floats.
mlir::TypedAttr additiveIdentity(mlir::Type element);

/// One device's share of a primitive.
struct BlockTask {
  /// The indices from `start` of a split factor, which with its padding has `total` of them.
  struct Part {
    Expr start, extent, total;
  };

  /// Each is what the rules say that the block reads, starting at index 0.
  llvm::SmallVector<mlir::Value> operands;
  Extents shape;
  llvm::SmallVector<std::optional<Part>> parts;  ///< By factor.
};

/// A copy of `op` that has the task's operands and shape.
mlir::Value cloneOnBlocks(graph::Builder& builder, mlir::Operation* op, const BlockTask& task);

/// Gives the graph dialect's primitives the Splittable interface.
void registerSplittablePrimitives(mlir::DialectRegistry& registry);

}  // namespace heddle::sharding

#include "compiler/sharding/splittable.h.inc"
