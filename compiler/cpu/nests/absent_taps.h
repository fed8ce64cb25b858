// A filter that was widened with zeros must not multiply them by an infinity or a NaN.
#pragma once

#include "compiler/cpu/vector/stage_emitter.h"
#include "compiler/cpu/vector/vector_run.h"

namespace heddle::cpu {

/// On a convolution of floats, and on its `cpu.gemm`: a weight of -0 stands for no tap at all.
inline constexpr llvm::StringLiteral kAbsentTaps = "cpu.absent_taps";

/// If one of a finished tile's rows has met a number that is not finite, computes and finishes them
/// all again, without the absent taps. `totals` holds the `chunks` of each row in turn, and `rowAt`
/// gives the position at which a row starts.
void redoWithoutAbsentTaps(StageEmitter& stage, llvm::ArrayRef<mlir::Value> totals,
                           llvm::ArrayRef<Chunk> chunks,
                           llvm::function_ref<Coordinates(const Expr&)> rowAt);

}  // namespace heddle::cpu
