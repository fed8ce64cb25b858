// Moves tiles of the matrices that lie in a tensor: by descriptor if they have plain strides in
// memory, and otherwise element by element, computing whatever is inlined.
#pragma once

#include <functional>

#include "compiler/gpu/kernels/stage_emitter.h"

namespace heddle::gpu {

class Matrices {
 public:
  /// Where an element of a matrix lies in the tensor.
  using Place = std::function<Coordinates(const Expr& batch, const Expr& row, const Expr& column)>;

  /// `tensor` is one that the stage can read, or one of its outputs.
  Matrices(StageEmitter& stage, mlir::Value tensor, const Expr& batches, const Expr& rows,
           const Expr& columns, Place place);

  /// Whether a descriptor can move it, and whether that finds its rows in one piece.
  bool isStrided() const { return strides_.has_value(); }
  bool isRowMajor() const { return strides_ && !strides_->byColumns; }

  /// For tiles that pass through registers anyway.
  void usePointers() { strides_.reset(); }
  /// Fixes the size of the tiles. Call it outside all loops, where the host makes descriptors.
  void open(TileShape tile);
  /// The tile that starts at a place inside the matrix, or its transpose. Beyond the edges it is 0.
  Scalar load(const Expr& batch, const Expr& row, const Expr& column, bool transposed = false);
  /// Needs `isRowMajor()`. What lies beyond the edges is dropped.
  void store(const Expr& batch, const Expr& row, const Expr& column, Scalar tile);

 private:
  struct Strides {
    mlir::Value pointer;
    Expr line;  ///< From one row to the next, or one column if `byColumns`.
    bool byColumns = false;
    /// A matrix starts at `start` times `startUnit`, where `start` depends on the batch alone.
    Expr start;
    int64_t startUnit = 0;
    Expr startCount;
  };

  /// The stored tensor and the offset that views lead to, if only views lie in between.
  std::optional<std::pair<mlir::Value, Expr>> locate(Coordinates position) const;
  std::optional<Strides> findStrides();
  TileBuilder::Values coordinatesOf(const Expr& batch, const Expr& row, const Expr& column);

  StageEmitter* stage_;
  mlir::Value tensor_;
  Expr rows_, columns_;
  Place place_;
  Expr batch_;  ///< The variable in `Strides::start`.
  std::optional<Strides> strides_;
  TileShape tile_ = {};
  mlir::Value descriptor_;
};

}  // namespace heddle::gpu
