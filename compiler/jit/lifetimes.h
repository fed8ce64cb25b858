// What the passes that count references share. Control flow must be all branches.
#pragma once

#include "mlir/Analysis/Liveness.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle::jit {

/// Gives each edge out of a choice its own block, so that what is done there is done on no other.
void splitEdges(mlir::Region& body);

/// The operations before which the value dies: one on each path. Its region's edges must be split.
llvm::SmallVector<mlir::Operation*> liveRangeEnds(mlir::Value value,
                                                  const mlir::Liveness& liveness);

/// Adds functions, given as text, that the passes' own code calls.
void addHelpers(mlir::ModuleOp module, llvm::StringRef text);

/// Has the runtime call the llvm.func `helper` with an async value's storage when the value dies.
void setFinalizer(mlir::Value value, llvm::StringRef helper, mlir::Operation* before);

inline mlir::OpBuilder builderAfter(mlir::Value value) {
  mlir::OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  return builder;
}

}  // namespace heddle::jit
