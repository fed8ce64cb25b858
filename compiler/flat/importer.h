// From the tensor API's flat list of primitives to the graph dialect.
#pragma once

#include "core/base/file.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace heddle::flat {

/// On a dispatch: the text of a user's kernel, which joins the others once those are written.
inline constexpr llvm::StringLiteral kKernelSource = "heddle.source";

/// Gives a module with one function, "main", in which the gradients are already primitives.
Result<mlir::OwningOpRef<mlir::ModuleOp>> importFunction(mlir::MLIRContext& context, Bytes encoded);

}  // namespace heddle::flat
