// From the functions that the emitter writes, through NVVM, to PTX.
#pragma once

#include <string>

#include "core/module/gpu_executable.h"
#include "core/targets/gpu_target.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle::gpu {

/// Call this before the others, on one thread.
void preparePtxWriter(mlir::MLIRContext* context);

/// What a file of entries starts with.
std::string ptxHeader(const GpuTarget& target, const GpuExecutable& entries);

/// The most before PTX 8.1.
inline constexpr size_t kOldParameterBytes = 4096;
size_t parameterBytesOf(const LaunchRecord& launch);

/// The `.entry` for the one function in `module`, which is lowered in place. `registerLimit` may be
/// 0.
Result<std::string> ptxEntry(mlir::ModuleOp module, const GpuTarget& target,
                             const LaunchRecord& launch, int registerLimit);

}  // namespace heddle::gpu
