// Keeps bf16 from LLVM, which cannot select every vector operation on it, and calls routines for
// others that a system's libgcc may lack.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace heddle::cpu {

/// Makes kernels hold each bf16 as an i16, and compute on it in f32.
void eraseBfloat16(mlir::ModuleOp kernels);

}  // namespace heddle::cpu
