// Takes a register tile's sums through the epilogue.
#pragma once

#include "compiler/cpu/vector/stage_emitter.h"

namespace heddle::cpu {

class TileFinisher {
 public:
  /// Neighbouring elements of the stage's source.
  struct Piece {
    Coordinates position;
    int64_t lanes;
    mlir::Value elements;
  };
  /// Places the registers of one row.
  using RowPieces =
      llvm::function_ref<llvm::SmallVector<Piece>(const Expr& row, llvm::ArrayRef<mlir::Value>)>;

  /// `tile` gives the registers' types, row by row.
  TileFinisher(StageEmitter& stage, llvm::ArrayRef<mlir::Value> tile, int64_t rows,
               RowPieces piecesOf);

  /// Whether the epilogue is so long that a tile goes through memory.
  static bool parks(const Stage& stage);

  /// The sums of some rows, from `first` on. The tile is done once it has had the last row.
  void take(int64_t first, llvm::ArrayRef<mlir::Value> sums);

 private:
  void finishRow(const Expr& row, llvm::ArrayRef<mlir::Value> sums);
  void finishParked(const Expr& first, int64_t count);

  StageEmitter& stage_;
  CodeBuilder& code_;
  int64_t rows_;
  /// Of each register of a row.
  llvm::SmallVector<int64_t> lanes_;
  RowPieces piecesOf_;
  /// A long epilogue needs the registers to overlap its own latencies, so the tile waits here.
  std::optional<Buffer> parked_;
};

}  // namespace heddle::cpu
