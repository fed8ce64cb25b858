// Faster nests for some of what `planElementwise` covers. Each takes the same arguments, and gives
// nothing unless it suits them.
#pragma once

#include "compiler/cpu/nests/nests.h"

namespace heddle::cpu {

/// For operands whose neighbouring elements lie along another axis than the result's.
std::optional<Nest> planTranspose(StageEmitter& stage, mlir::Value tensor, const Box& box,
                                  const Coordinates& offset);

/// For a costly function from a byte to a byte, such as a quantized activation.
std::optional<Nest> planByteTable(StageEmitter& stage, mlir::Value tensor, const Box& box,
                                  const Coordinates& offset);

/// What computing and finishing the element at `local`, within the box, loads and then stores.
llvm::SmallVector<Access> accessesAt(const StageEmitter& stage, mlir::Value tensor, const Box& box,
                                     const Coordinates& offset, llvm::ArrayRef<Expr> local);

/// Has `StageEmitter::read` give these elements, in this scope, where it would load them.
void supply(CodeBuilder& code, mlir::Value argument, llvm::ArrayRef<Expr> position,
            mlir::Value elements);

}  // namespace heddle::cpu
