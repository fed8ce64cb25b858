// The end of a kernel that uses tensor cores.
#pragma once

#include "compiler/gpu/kernels/matrices.h"
#include "compiler/gpu/kernels/parts.h"

namespace heddle::gpu {

/// Takes the tiles of a batch of matrices through a stage's epilogue.
class TileFinisher {
 public:
  /// The stage's source is [batch..., rows..., columns].
  TileFinisher(StageEmitter& stage, const GpuTarget& target, int64_t batchRank, TileShape tile);

  /// Counts rows as if their dimensions were `walked`, and drops those beyond the real ones.
  void walkRowsOf(const Extents& walked);
  /// Call it once, outside all loops.
  void open();
  void finish(const Expr& batch, const Expr& row, const Expr& column, Scalar elements);

 private:
  Coordinates positionOf(const Expr& batch, const Expr& row, const Expr& column) const;

  StageEmitter* stage_;
  bool hasTma_;
  TileShape tile_;
  Extents batches_, rows_, walked_;
  Expr columns_;
  std::optional<Matrices> output_;  ///< If one descriptor stores everything.
};

}  // namespace heddle::gpu
