// From the tensor API's flat list of primitives to the graph dialect.
#pragma once

#include "compiler/dialects/graph/imported_model.h"
#include "core/flat/function.h"
#include "core/request/compile_request.h"

namespace heddle::flat {

/// On a dispatch: the text of a user's kernel, which joins the others once those are written.
inline constexpr llvm::StringLiteral kKernelSource = "heddle.source";

/// Imports a model file of any format, for these shapes of its inputs.
using ModelImporter =
    llvm::function_ref<Result<import::ImportedModel>(Bytes, std::vector<ShapeOverride>)>;

/// Gives a module with one function, "main", in which the gradients are already primitives.
Result<mlir::OwningOpRef<mlir::ModuleOp>> importFunction(mlir::MLIRContext& context,
                                                         const Function& function,
                                                         ModelImporter importModel);

/// Gives the ports of that module the names that `function` has for them, if any, and their
/// signedness, which the graph does not know.
void namePorts(const Function& function, Reflection& reflection);

}  // namespace heddle::flat
