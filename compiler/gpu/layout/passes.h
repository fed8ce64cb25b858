// The passes that take tile kernels to the form that is lowered, in the order in which they run.
#pragma once

#include <memory>

#include "compiler/dialects/tile/dialect.h"
#include "core/targets/gpu_target.h"
#include "mlir/Pass/Pass.h"

namespace heddle::gpu {

/// Has loops, branches and choices pass on the operands of descriptors, in place of those.
std::unique_ptr<mlir::Pass> createCarryDescriptorsPass();
/// Refuses what the target cannot run, and what later passes could not handle.
std::unique_ptr<mlir::Pass> createCheckPass(const GpuTarget& target);
/// Decodes the operands of each `tile.dot` whose formats or scales the tensor cores lack.
std::unique_ptr<mlir::Pass> createDecodeProductsPass(const GpuTarget& target);
/// Rewrites each `tile.dot` for the target's tensor cores, with operands in shared memory.
std::unique_ptr<mlir::Pass> createSelectProductsPass(const GpuTarget& target);
/// Has loops fetch the operands of their products some iterations ahead, with `tile.copy`.
std::unique_ptr<mlir::Pass> createPipelineCopiesPass(const GpuTarget& target);
/// Applies `expandDescriptorAccess` to every access that is left.
std::unique_ptr<mlir::Pass> createExpandDescriptorsPass();
/// Gives every tile a layout, and converts where two disagree.
std::unique_ptr<mlir::Pass> createAssignLayoutsPass();
/// Gives addresses to buffers and scratch, then puts barriers between accesses that conflict.
std::unique_ptr<mlir::Pass> createAllocatePass(const GpuTarget& target);

/// Replaces a descriptor load, gather or store with a masked access. Its descriptor must come
/// straight from a `tile.descriptor`, as it does after `tile-carry-descriptors`.
void expandDescriptorAccess(mlir::Operation* access);

/// Remarks that `access` does without `means`, such as "TMA", if a user's file has it.
void explainAccess(mlir::Operation* access, llvm::StringRef means, llvm::StringRef reason);
inline constexpr llvm::StringLiteral kNoRunsToCopy =
    "no run of 4 bytes is provably contiguous, aligned, and masked as a whole";

/// Of a tensor map, in a kernel's parameters or in memory.
inline constexpr int kTensorMapBytes = 128;
inline constexpr int kTensorMapAlignment = 64;
/// What a block can have.
inline constexpr int64_t kMaxTensorColumns = 512;

struct MemoryUse {
  int64_t sharedBytes = 0;
  int64_t tensorColumns = 0;
};
/// What `tile-allocate` would give a kernel that has its layouts.
MemoryUse memoryUseOf(mlir::func::FuncOp kernel);

}  // namespace heddle::gpu
