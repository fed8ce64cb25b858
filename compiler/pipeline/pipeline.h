// The whole pipeline, from imported primitives to dispatches of native kernels.
#pragma once

#include <cstdlib>
#include <optional>

#include "compiler/cpu/vector/target.h"
#include "core/base/status.h"
#include "core/targets/gpu_target.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

namespace heddle {

/// Where compilation can stop and resume, in order.
enum class Phase : uint8_t {
  kImported,
  kGraph,    ///< Simplified primitives, the same for every target.
  kFused,    ///< Packed for the target, and grouped into kernels.
  kKernels,  ///< Dispatches, beside a nested module of kernels in the vector dialect.
};

struct PipelineOptions {
  cpu::Target target;
  /// If set, kernels are for this GPU, in the tile dialect.
  std::optional<GpuTarget> gpu;
  /// Off gives the plain lowering, one kernel a primitive, that optimizations are tested against.
  bool optimize = true;
  /// Whether to verify the IR after every pass.
  bool verify = std::getenv("HEDDLE_VERIFY_PASSES") != nullptr;
};

/// Every dialect and translation that the pipeline needs.
void registerDialects(mlir::DialectRegistry& registry);

/// Adds the passes that take a module from phase `from` to phase `to`.
void buildPipeline(mlir::OpPassManager& passes, const PipelineOptions& options, Phase from,
                   Phase to);

/// Runs those passes. A diagnostic becomes the failure's message.
Status runPipeline(mlir::ModuleOp module, const PipelineOptions& options, Phase from, Phase to);

}  // namespace heddle
