// The function through which the host calls a program's entry function, whatever its type.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "compiler/jit/program.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace heddle::jit {

inline constexpr const char* kEntryWrapper = "heddle.main";

/// Asked first to fill each argument's dense buffer, with a null `shape`, and then shown each
/// result. `index` counts the arguments, and then the results, from 0.
using Transfer = void (*)(void* host, int64_t index, void* data, const int64_t* shape);
using EntryWrapper = void (*)(void* host, Transfer transfer);

/// Fails unless `arguments` fit the function, and all its results can be given to the host.
mlir::FailureOr<std::vector<ResultType>> checkEntry(mlir::FunctionOpInterface entry,
                                                    std::span<const ArrayView> arguments);

/// Adds the wrapper beside a checked entry function whose tensors have become memrefs.
void addEntryWrapper(mlir::FunctionOpInterface entry, std::span<const ArrayView> arguments);

}  // namespace heddle::jit
