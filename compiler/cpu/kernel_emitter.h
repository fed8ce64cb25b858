// Turns one fusion, or one chain of them, into a function that follows core/abi/kernel.h.
#pragma once

#include "compiler/cpu/target.h"
#include "compiler/dialects/graph/dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace heddle::cpu {

/// The nested module that holds the kernels, in the order that dispatches count them.
inline constexpr llvm::StringLiteral kKernelsModule = "kernels";
/// On each kernel: its scratch bytes, binding count and size count.
inline constexpr llvm::StringLiteral kKernelFacts = "cpu.facts";

struct Kernel {
  mlir::OwningOpRef<mlir::func::FuncOp> function;
  Extents sizes;
  Expr units, cost, flops;
};

/// The function's name is `kernel_<number>_`, then what it does.
Kernel emitKernel(graph::FusionOp fusion, size_t number, const Target& target);

}  // namespace heddle::cpu
