// Programs that come as MLIR text, in which anything that parses may stand.
#pragma once

#include "core/base/status.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle {

/// Refuses what passes the verifiers, but what the pipeline takes for granted never to meet. Drops
/// the private functions, since nothing can call one. Only a program that brings its own kernels
/// may dispatch them.
Status admitText(mlir::ModuleOp program, bool bringsKernels);

}  // namespace heddle
