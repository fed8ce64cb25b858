// Turns the kernels of a module in Phase::kKernels into native code.
#pragma once

#include <string>

#include "compiler/cpu/vector/target.h"
#include "core/base/status.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle::cpu {

enum class CodeFormat : uint8_t {
  kSharedObject,  ///< The bytes of an ELF library that follows core/abi/kernel.h.
  kLlvm,          ///< Optimized LLVM IR, as text.
  kAssembly,
};

/// Removes the nested module of kernels from `program` and compiles it.
Result<std::string> buildExecutable(mlir::ModuleOp program, const Target& target,
                                    CodeFormat format);

}  // namespace heddle::cpu
