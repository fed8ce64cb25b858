// Chooses which dimensions a vector's lanes lie along.
#pragma once

#include "compiler/cpu/vector/loop_nest.h"

namespace heddle::cpu {

/// Neighbouring dimensions [first, end), taken as one.
struct Run {
  size_t first = 0;
  size_t end = 0;

  bool contains(size_t axis) const { return axis >= first && axis < end; }
  Expr extentIn(llvm::ArrayRef<Expr> extents) const {
    return product(extents.slice(first, end - first));
  }
  /// Moves `position` by `offset` along the run.
  void advance(Coordinates& position, llvm::ArrayRef<Expr> extents, const Expr& offset) const;
};

struct VectorRun : Run {
  int64_t lanes = 1;
  double costPerElement = 0;

  /// The run in blocks of `size`, for work that may be done twice.
  Blocks blocksIn(llvm::ArrayRef<Expr> extents, int64_t size) const {
    // Across several axes, an odd start would hide the lanes' pattern.
    return (end - first == 1 ? Blocks::overlapping : Blocks::fixed)(extentIn(extents), size);
  }
};

/// The instructions needed for one vector of `lanes` elements at `position`.
using VectorCost = llvm::function_ref<double(llvm::ArrayRef<Expr> position, int64_t lanes)>;

/// The cheapest run among the dimensions of `within`, with at most `maxLanes` lanes. With
/// `allowPeriods`, a vector may instead hold a whole number of short last rows, such as RGB pixels.
/// If scalars are cheapest, the run is empty.
VectorRun chooseVectorRun(CodeBuilder& code, llvm::ArrayRef<Expr> extents, Run within,
                          int64_t maxLanes, bool allowPeriods, VectorCost cost);

struct Chunk {
  int64_t offset;
  int64_t lanes;
};
/// Cuts `count` elements into vectors of at most `maxLanes`, in lengths that LLVM handles well.
llvm::SmallVector<Chunk> chunksOf(int64_t count, int64_t maxLanes, const Target& target);

}  // namespace heddle::cpu
