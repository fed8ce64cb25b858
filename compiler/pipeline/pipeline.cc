#include "compiler/pipeline/pipeline.h"

#include "compiler/cpu/kernels/passes.h"
#include "compiler/cpu/pack/passes.h"
#include "compiler/dialects/cpu/dialect.h"
#include "compiler/gpu/kernels/passes.h"
#include "compiler/nests/split_reductions.h"
#include "compiler/nests/widen.h"
#include "compiler/sharding/sharding.h"
#include "compiler/transforms/passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"

namespace heddle {

using namespace mlir;

void registerDialects(DialectRegistry& registry) {
  registry.insert<graph::GraphDialect, cpu::CpuDialect, arith::ArithDialect, math::MathDialect,
                  func::FuncDialect, scf::SCFDialect, vector::VectorDialect, LLVM::LLVMDialect>();
  sharding::registerDialects(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

void buildPipeline(OpPassManager& passes, const PipelineOptions& options, Phase from, Phase to) {
  const auto reaches = [&](Phase phase) { return from < phase && phase <= to; };
  const auto always = [&](std::unique_ptr<Pass> pass) {
    passes.addNestedPass<func::FuncOp>(std::move(pass));
  };
  const auto optimize = [&](std::unique_ptr<Pass> pass) {
    if (options.optimize) always(std::move(pass));
  };

  if (reaches(Phase::kGraph)) {
    always(graph::createDecomposePass());
    always(graph::createCutConstantChainsPass());
    optimize(graph::createSimplifyPass());
    optimize(graph::createFindAttentionPass(options.gpu ? gpu::kAttentionLimits
                                                        : cpu::kAttentionLimits));
  }
  if (reaches(Phase::kFused)) optimize(graph::createChooseLayoutsPass());
  if (options.gpu) {
    if (reaches(Phase::kFused)) {
      always(graph::createWidenPass(/*reductions=*/false));
      optimize(gpu::createCheckOnHostPass());
      optimize(gpu::createPrepareOrdersPass());
      optimize(gpu::createPrepareProductsPass(*options.gpu));
      optimize(graph::createSplitReductionsPass(/*forGpu=*/true));
      optimize(graph::createKeepNarrowPass());
      optimize(graph::createSimplifyPass());
      optimize(gpu::createCountLoopsPass());
      always(graph::createSplitConcatsPass());
      always(graph::createFusePass(options.optimize));
      optimize(gpu::createJoinRowsPass());
      optimize(gpu::createJoinSiblingsPass());
    }
    if (reaches(Phase::kKernels)) passes.addPass(gpu::createEmitKernelsPass(*options.gpu));
    return;
  }
  if (reaches(Phase::kFused)) {
    always(graph::createWidenPass(/*reductions=*/true));
    if (options.optimize) passes.addPass(cpu::createPackPass(options.target));
    optimize(graph::createSplitReductionsPass(/*forGpu=*/false));
    optimize(graph::createKeepNarrowPass());
    optimize(graph::createSimplifyPass());
    optimize(graph::createSharePaddingPass());
    always(graph::createSplitConcatsPass());
    optimize(cpu::createJoinUpdatesPass());
    always(graph::createFusePass(options.optimize));
    optimize(cpu::createOverwritePass());
    optimize(cpu::createChainPass(options.target));
    optimize(cpu::createJoinSiblingsPass());
  }
  if (reaches(Phase::kKernels)) passes.addPass(cpu::createEmitKernelsPass(options.target));
}

Status runPipeline(ModuleOp module, const PipelineOptions& options, Phase from, Phase to) {
  std::string message;
  const ScopedDiagnosticHandler handler(module.getContext(), [&](Diagnostic& diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error || !message.empty()) return;
    llvm::raw_string_ostream(message) << diagnostic.getLocation() << ": " << diagnostic;
  });
  PassManager passes(module.getContext());
  passes.enableVerifier(options.verify);
  buildPipeline(passes, options, from, to);
  return succeeded(passes.run(module)) ? Status() : Status(StatusCode::kInternal, message);
}

}  // namespace heddle
