// From tile kernels to PTX.
#pragma once

#include "core/base/status.h"
#include "core/module/gpu_executable.h"
#include "core/targets/gpu_target.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

namespace heddle::gpu {

/// Every dialect and translation that tile kernels need.
void registerDialects(mlir::DialectRegistry& registry);
/// Makes each pass, and `--tile-pipeline`, known to the command line.
void registerPasses(const GpuTarget& target);

/// Adds the passes, each on a `func.func`, that leave a kernel ready to be lowered.
void buildKernelPipeline(mlir::OpPassManager& passes, const GpuTarget& target);

/// Compiles each `func.func` in `kernels`, in order, and leaves the module as it was. A kernel's
/// fault is kInvalidArgument, with its location. Remarks go to the context's diagnostic handlers.
Result<GpuExecutable> buildExecutable(mlir::ModuleOp kernels, const GpuTarget& target);

}  // namespace heddle::gpu
