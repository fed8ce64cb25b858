// Turns one fusion, a chain of them, or siblings, into a function that follows core/abi/kernel.h.
#pragma once

#include "compiler/cpu/vector/target.h"
#include "compiler/nests/kernels.h"

namespace heddle::cpu {

/// On each kernel: its scratch bytes, binding count and size count.
inline constexpr llvm::StringLiteral kKernelFacts = "cpu.facts";

graph::Kernel emitKernel(graph::FusionOp fusion, size_t number, const Target& target);

}  // namespace heddle::cpu
