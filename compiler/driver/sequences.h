// Gives a language model the signatures that decode several sequences in one pass over its weights.
#pragma once

#include <string_view>

#include "core/base/status.h"
#include "core/module/reflection.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle {

/// Adds a form of the signature `decode` for each number of sequences, as
/// core/request/batch_names.h describes it. It adds none if `decode` has variables or shapes that
/// depend on data.
Status addBatches(mlir::ModuleOp program, std::string_view decode, llvm::ArrayRef<int64_t> batches,
                  Reflection& reflection);

}  // namespace heddle
