// The steps of a compilation that only GPU targets have.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/module/gpu_executable.h"
#include "core/request/compile_request.h"
#include "core/targets/gpu_target.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle {

/// Empty for the CPU. Fails if the device has no such stage as the options ask for.
Result<std::optional<GpuTarget>> gpuTargetOf(const CompileOptions& options);

/// Apart from the others, so that a compilation for the CPU does not wait for them.
void loadGpuDialects(mlir::MLIRContext& context);

/// Moves each hand-written kernel into the nested module of kernels, and leaves a function of the
/// same name that dispatches it as its `heddle.launch` attribute says.
Status wrapTileKernels(mlir::ModuleOp program);

/// Adds to the nested module of kernels those that dispatches carry as text, in `heddle.source`.
Status linkTileKernels(mlir::ModuleOp program);

/// For the end of the PTX: a line "// output KERNEL PARAMETER BYTES" for each output of a
/// hand-written kernel, which the emulator poisons before each launch.
std::string outputComments(mlir::ModuleOp kernels);

/// Whether the program's kernels are written already.
bool hasKernels(mlir::ModuleOp program);

/// Removes the nested module of kernels from `program` and compiles it. The passes' remarks are
/// added to `notes`.
Result<GpuExecutable> buildGpuExecutable(mlir::ModuleOp program, const GpuTarget& target,
                                         std::vector<std::string>& notes);

}  // namespace heddle
