// Reads a program's text into one module.
#pragma once

#include "compiler/jit/program.h"
#include "llvm/Support/SourceMgr.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle::jit {

/// A failure's message is a summary, and its details are diagnostics.
Result<mlir::OwningOpRef<mlir::ModuleOp>> parseProgram(const llvm::SourceMgr& sources,
                                                       mlir::MLIRContext& context,
                                                       const ProgramOptions& options);

}  // namespace heddle::jit
