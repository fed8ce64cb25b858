// Chooses how the caches that a session owns are stored.
#pragma once

#include <string>
#include <vector>

#include "compiler/dialects/graph/dialect.h"
#include "core/module/reflection.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle {

/// One function's use of a cache: it writes positions, attends to the result and gives that back.
struct CacheUse {
  /// After the argument and what is returned have changed their type.
  void updatePorts(ElementType type) const;

  mlir::BlockArgument argument;
  graph::ScatterOp write;
  mlir::OpOperand* returned = nullptr;
  EntryPoint* entry = nullptr;
};

/// Nothing unless that is all that every function does with the cache, and in the same way.
std::vector<CacheUse> usesOfCache(mlir::ModuleOp program, const std::string& name,
                                  Reflection& reflection);

/// Makes each named cache `f16`, with its positions along the second axis from the end. One of keys
/// becomes [..., blocks, features, positions of a block].
void narrowCaches(mlir::ModuleOp program, llvm::ArrayRef<std::string> names,
                  Reflection& reflection);

/// Where one head is left over when the devices divide a cache's, each gets a copy of it and a
/// share of its queries. A device keeps as many heads as with padding, and none idles.
void shareOddHeads(mlir::ModuleOp program, llvm::ArrayRef<std::string> names, int64_t devices,
                   Reflection& reflection);

}  // namespace heddle
