// The kinds of work that a kernel is made of.
#pragma once

#include <functional>

#include "compiler/gpu/kernels/stage_emitter.h"
#include "core/targets/gpu_target.h"

namespace heddle::gpu {

/// Units of work that any block can do, in any order. Plan it with the builder at the kernel's top
/// level, where planning may make descriptors.
struct Part {
  Expr units;
  std::function<void(const Expr& unit)> emit;
  int warps = 4;
  /// Blocks take many units each, so that one's loads overlap the end of the last.
  bool persistent = false;
  /// How many blocks, with neighbouring units, share their loads.
  int cluster = 1;
  /// Two groups of warps take alternate units.
  bool pingPong = false;
  /// The type that tensor cores multiply, if they do, and how many of its products make one term.
  std::pair<mlir::Type, int64_t> products;
};

/// The positions that one unit covers.
struct Patch {
  Coordinates position;
  mlir::Value mask;  ///< Null if all are inside.
  TileShape shape;
};

/// Covers `shape` in row-major order, each thread taking a vector of `element`.
Part overElements(TileBuilder& code, const Extents& shape, mlir::Type element,
                  std::function<void(const Patch&)> body);

/// Computes all of `tensor`, and passes it to the epilogue at `offset`.
Part planElementwise(StageEmitter& stage, mlir::Value tensor, const Coordinates& offset);
/// Writes the fill of a pad that is one of the stage's outputs.
llvm::SmallVector<Part> planBorders(StageEmitter& stage, graph::PadOp pad);
Part planReduction(StageEmitter& stage);
Part planScan(StageEmitter& stage);
Part planSort(StageEmitter& stage);
Part planScatter(StageEmitter& stage);
Part planCountDigits(StageEmitter& stage);
Part planSortDigits(StageEmitter& stage);
/// `siblings` are all the products of this shape in the launch, which get the same tiles.
Part planGemm(StageEmitter& stage, const GpuTarget& target, llvm::ArrayRef<StageEmitter> siblings);
Part planGemv(StageEmitter& stage);
/// For `graph.attention` and `cuda.attention_parts`.
Part planAttention(StageEmitter& stage, const GpuTarget& target);
Part planMergeParts(StageEmitter& stage);

/// Has the loading warps of a specialized kernel make `tile`.
void loadAhead(Scalar tile);
/// Asks for the loop that gives `result`, if a loop does, to be specialized.
void markForSpecialization(mlir::Value result, const GpuTarget& target);

}  // namespace heddle::gpu
