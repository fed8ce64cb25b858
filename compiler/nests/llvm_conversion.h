// The last step of both back ends inside MLIR.
#pragma once

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/PatternMatch.h"

namespace heddle::graph {

/// Converts `arith`, `scf`, `func` and `ub` to the LLVM dialect, beside a target's own `patterns`.
mlir::LogicalResult convertToLlvm(mlir::ModuleOp module, const mlir::LLVMTypeConverter& types,
                                  mlir::RewritePatternSet patterns);

}  // namespace heddle::graph
