// The emitters: each plans the loops of one kind of stage.
#pragma once

#include <functional>

#include "compiler/cpu/vector/stage_emitter.h"

namespace heddle::cpu {

/// A part of a stage's source.
struct Box {
  Coordinates origin;
  Extents extents;

  static Box whole(mlir::Value tensor) {
    return {Coordinates(graph::rankOf(tensor)), graph::shapeOf(tensor)};
  }
};

/// Planned loops. They refer to the StageEmitter that they were planned for.
struct Nest {
  Expr units;
  /// Emits the code for units [begin, end).
  std::function<void(const Expr& begin, const Expr& end)> emit;
};

/// Picks the emitter for the stage. Only a stage that `canSplit` takes a box of some rows.
Nest planStage(StageEmitter& stage, const Box& box);
bool canSplit(const Stage& stage);

/// Runs several nests as one, giving a call the same fraction of each.
Nest sideBySide(llvm::SmallVector<Nest> nests);

/// The same, but in the units of `main`, as long as it has any.
Nest inUnitsOf(const Nest& main, llvm::SmallVector<Nest> others);

/// Computes `tensor` over a box, and finishes each element as the source's at `offset` further.
Nest planElementwise(StageEmitter& stage, mlir::Value tensor, const Box& box,
                     const Coordinates& offset);
/// Any reduction, in register tiles: depthwise convolutions, pools, and sums along any axes.
Nest planReduction(StageEmitter& stage, const Box& box);
Nest planGemm(StageEmitter& stage, const Box& box);
Nest planAttention(StageEmitter& stage);
Nest planTileTransform(StageEmitter& stage);
Nest planScan(StageEmitter& stage);
Nest planScatter(StageEmitter& stage);

/// Writes the fill around a padded result. Of a ring, it writes the sides of each row.
Nest planBorder(CodeBuilder& code, graph::PadOp pad, const Buffer& buffer);

}  // namespace heddle::cpu
