// Runs any of Heddle's passes on text.

#include <cstdlib>

#include "compiler/cpu/passes.h"
#include "compiler/pipeline.h"
#include "compiler/transforms/passes.h"
#include "llvm/Support/CommandLine.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

int main(int argc, char** argv) {
  using namespace heddle;
  // Read from the environment, because passes are made while the flags are still being parsed.
  const char* name = std::getenv("HEDDLE_TARGET");
  const Result<CpuTarget> parsed = parseCpuTarget(name != nullptr ? name : "host");
  if (!parsed.ok()) {
    llvm::errs() << "heddle-opt: HEDDLE_TARGET: " << parsed.status().message() << "\n";
    return 1;
  }
  const cpu::Target target = *parsed;

  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  for (const auto create : {graph::createDecomposePass, graph::createSimplifyPass,
                            graph::createSharePaddingPass, cpu::createWidenPass})
    mlir::registerPass(create);
  mlir::registerPass([] { return graph::createFusePass(); });
  for (const auto create :
       {cpu::createPackPass, cpu::createChainPass, cpu::createEmitKernelsPass}) {
    mlir::registerPass([=] { return create(target); });
  }
  for (const auto& [flag, phase] :
       {std::pair("to-graph", Phase::kGraph), std::pair("to-fused", Phase::kFused),
        std::pair("to-kernels", Phase::kKernels)}) {
    mlir::PassPipelineRegistration<>(flag, "The pipeline, up to this phase",
                                     [=](mlir::OpPassManager& passes) {
                                       buildPipeline(passes, {target}, Phase::kImported, phase);
                                     });
  }

  mlir::DialectRegistry registry;
  registerDialects(registry);
  return mlir::asMainReturnCode(mlir::MlirOptMain(
      argc, argv, "Heddle's pass driver. HEDDLE_TARGET names the CPU.\n", registry));
}
