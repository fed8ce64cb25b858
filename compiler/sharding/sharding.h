// Turns functions on whole tensors into one program for all the devices of a mesh.
#pragma once

#include "core/module/reflection.h"
#include "core/request/compile_request.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle::sharding {

/// Whether the options name a mesh, or the program a layout.
bool needsSharding(mlir::ModuleOp program, const CompileOptions& options);

/// Shards simplified functions; see spmd's ops.td for the result. A program from the tensor API is
/// split only as far as its layouts lead. Any other is split by the cost model if it has none.
/// `details` names the source's tensors, and remarks for the user go into `reflection`.
Status shardProgram(mlir::ModuleOp program, const CompileOptions& options, SourceKind source,
                    const ModuleDetails& details, Reflection& reflection);

/// What sharding needs of a context.
void registerDialects(mlir::DialectRegistry& registry);

/// For heddle-opt: spmd-cut-stages, spmd-plan, spmd-insert-reshards and spmd-expand.
void registerPasses();

}  // namespace heddle::sharding
