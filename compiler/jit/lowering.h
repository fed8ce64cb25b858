// The steps from any mix of dialects to the LLVM dialect. Each reports failures as diagnostics.
#pragma once

#include <string>
#include <vector>

#include "compiler/jit/program.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle::jit {

/// Rewrites the operations that the later steps cannot lower.
mlir::LogicalResult decomposeUnsupported(mlir::ModuleOp module);

/// Turns tensors into memrefs, also in function signatures.
mlir::LogicalResult bufferize(mlir::ModuleOp module);

/// Replaces linalg matmuls and convolutions on memrefs by calls of the kernels that it returns.
mlir::FailureOr<std::vector<Kernel>> extractKernels(mlir::ModuleOp module);

/// Splits each outermost scf.parallel that is worth it into async tasks.
mlir::LogicalResult splitParallelLoops(mlir::ModuleOp module);

/// Adds async.runtime.add_ref and drop_ref to functions whose control flow is all branches.
void countReferences(mlir::ModuleOp module);

/// Marks a memref.alloc as one for `freeTensorBuffers` to free.
void markAsTensorBuffer(mlir::Operation* allocation);
/// Turns loops into branches. Tasks must be coroutines already, with their references counted.
mlir::LogicalResult freeTensorBuffers(mlir::ModuleOp module);

/// Everything that follows `bufferize` and `extractKernels`.
mlir::LogicalResult lowerToLlvm(mlir::ModuleOp module);

/// Runs upstream passes, given in their textual form.
mlir::LogicalResult runPasses(mlir::ModuleOp module, llvm::StringRef pipeline);

inline mlir::LogicalResult refuseToLower(mlir::Operation* op) {
  return op->emitOpError("cannot be lowered to native code");
}

/// "file:line:column".
std::string siteOf(mlir::Location location);

bool anyOp(mlir::ModuleOp module, llvm::function_ref<bool(mlir::Operation*)> predicate);
bool isAsync(mlir::Operation* op);

/// A new dense buffer for the elements of a ranked tensor or memref.
mlir::Value allocateLike(mlir::ImplicitLocOpBuilder& builder, mlir::Value shaped);
/// The `!llvm.ptr` to the first element of a dense memref.
mlir::Value addressOf(mlir::ImplicitLocOpBuilder& builder, mlir::Value memref);

}  // namespace heddle::jit
