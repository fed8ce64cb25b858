// Runs any of Heddle's passes on text.

#include <cstdlib>

#include "compiler/batching/pass.h"
#include "compiler/cpu/kernels/passes.h"
#include "compiler/cpu/pack/passes.h"
#include "compiler/dialects/cuda/dialect.h"
#include "compiler/gpu/kernels/passes.h"
#include "compiler/gpu/lower/executable.h"
#include "compiler/nests/split_reductions.h"
#include "compiler/nests/widen.h"
#include "compiler/pipeline/pipeline.h"
#include "compiler/sharding/sharding.h"
#include "compiler/transforms/passes.h"
#include "core/request/compile_request.h"
#include "llvm/Support/CommandLine.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

namespace heddle {
namespace {

/// From the environment, because passes are made while the flags are still being parsed.
Result<PipelineOptions> optionsFromEnvironment() {
  const auto variable = [](const char* name, const char* fallback) {
    const char* value = std::getenv(name);
    return std::string_view(value != nullptr ? value : fallback);
  };
  const std::string_view name = variable("HEDDLE_TARGET", "host");
  const Result<GpuArch> arch = parseGpuArch(name);
  HEDDLE_ASSIGN(const CpuTarget cpu, parseCpuTarget(arch.ok() ? "host" : name));
  PipelineOptions options = {.target = cpu};
  if (!arch.ok()) return options;
  GpuTarget& gpu = options.gpu.emplace(GpuTarget{.arch = *arch});
  HEDDLE_ASSIGN(gpu.precision, parsePrecision(variable("HEDDLE_PRECISION", "f32")));
  HEDDLE_ASSIGN(gpu.tuning, parseGpuTuning(variable("HEDDLE_TUNE", "")));
  return options;
}

}  // namespace
}  // namespace heddle

int main(int argc, char** argv) {
  using namespace heddle;
  const Result<PipelineOptions> options = optionsFromEnvironment();
  if (!options.ok()) {
    llvm::errs() << "heddle-opt: " << options.status().message() << "\n";
    return 1;
  }
  const cpu::Target target = options->target;
  const GpuTarget gpuTarget = options->gpu.value_or(GpuTarget());

  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  sharding::registerPasses();
  gpu::registerPasses(gpuTarget);
  for (const auto create :
       {graph::createDecomposePass, graph::createSimplifyPass, graph::createChooseLayoutsPass,
        graph::createKeepNarrowPass, graph::createSharePaddingPass, graph::createSplitConcatsPass,
        graph::createCutConstantChainsPass, cpu::createJoinUpdatesPass, cpu::createOverwritePass,
        cpu::createJoinSiblingsPass, batching::createBatchPass})
    mlir::registerPass(create);
  mlir::registerPass([] { return graph::createFindAttentionPass(); });
  mlir::registerPass([] { return graph::createFusePass(); });
  mlir::registerPass([gpu = options->gpu.has_value()] { return graph::createWidenPass(!gpu); });
  for (const auto create :
       {cpu::createPackPass, cpu::createChainPass, cpu::createEmitKernelsPass}) {
    mlir::registerPass([=] { return create(target); });
  }
  mlir::registerPass(
      [gpu = options->gpu.has_value()] { return graph::createSplitReductionsPass(gpu); });
  for (const auto create :
       {gpu::createJoinRowsPass, gpu::createJoinSiblingsPass, gpu::createPrepareOrdersPass,
        gpu::createCountLoopsPass, gpu::createCheckOnHostPass})
    mlir::registerPass(create);
  for (const auto create : {gpu::createPrepareProductsPass, gpu::createEmitKernelsPass}) {
    mlir::registerPass([=] { return create(gpuTarget); });
  }
  for (const auto& [flag, phase] :
       {std::pair("to-graph", Phase::kGraph), std::pair("to-fused", Phase::kFused),
        std::pair("to-kernels", Phase::kKernels)}) {
    mlir::PassPipelineRegistration<>(flag, "The pipeline, up to this phase",
                                     [=](mlir::OpPassManager& passes) {
                                       buildPipeline(passes, *options, Phase::kImported, phase);
                                     });
  }

  mlir::DialectRegistry registry;
  registerDialects(registry);
  registry.insert<gpu::CudaDialect>();
  gpu::registerDialects(registry);
  return mlir::asMainReturnCode(mlir::MlirOptMain(
      argc, argv, "Heddle's pass driver. HEDDLE_TARGET names the CPU or GPU.\n", registry));
}
