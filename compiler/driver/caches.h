// Chooses how the caches that a session owns are stored.
#pragma once

#include <string>

#include "core/module/reflection.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle {

/// Makes each named cache `f16`, with its positions along the second axis from the end, if all that
/// the program does with it is to write positions, attend to it and give it back. One of keys
/// becomes [..., blocks, features, positions of a block].
void narrowCaches(mlir::ModuleOp program, llvm::ArrayRef<std::string> names,
                  Reflection& reflection);

}  // namespace heddle
