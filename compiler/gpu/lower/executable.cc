#include "compiler/gpu/lower/executable.h"

#include "compiler/gpu/layout/passes.h"
#include "compiler/gpu/lower/assembler.h"
#include "compiler/gpu/lower/emitter.h"
#include "compiler/gpu/lower/ptx_writer.h"
#include "compiler/gpu/lower/source_lines.h"
#include "compiler/gpu/specialize/passes.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Threading.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

namespace heddle::gpu {

using namespace mlir;

namespace {

Rules allRules() {
  Rules rules;
  for (const auto add :
       {addArithmeticRules, addCodeRules, addControlFlowRules, addGlobalMemoryRules, addBufferRules,
        addExchangeRules, addProductRules, addAsyncRules})
    add(rules);
  return rules;
}

void addCleanUp(OpPassManager& passes) {
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
}

/// After these, it is known what memory a kernel needs.
void addLayoutPasses(OpPassManager& passes, const GpuTarget& target) {
  passes.addPass(createSelectProductsPass(target));
  passes.addPass(createPipelineCopiesPass(target));
  passes.addPass(createSelectTmaPass(target));
  passes.addPass(createExpandDescriptorsPass());
  addCleanUp(passes);
  passes.addPass(createAssignLayoutsPass());
}

/// The assembler would refuse more, but only once the module is loaded.
Status checkParameters(const LaunchRecord& launch, const GpuTarget& target) {
  // The larger limit needs PTX 8.1, which portable code does not ask for.
  const size_t limit = target.hasTma() ? 32764 : kOldParameterBytes;
  const size_t bytes = parameterBytesOf(launch);
  if (bytes <= limit) return {};
  return unsupported("kernel '{}' needs {} bytes of parameters, and {} has {}", launch.name, bytes,
                     target.name(), limit);
}

/// Given no limit, the assembler may spill a product's registers to make room for one more block.
/// Before Hopper a limit is worse: it then fills every register with operands, and spills sums.
int registerLimitOf(func::FuncOp kernel, const LaunchRecord& launch, const GpuTarget& target) {
  constexpr int kMostRegisters = 255;
  const WalkResult found = kernel.walk([](Operation* op) {
    const bool carriesSums = isa<scf::ForOp>(op) && op->getNumResults() > 1;
    return carriesSums || isa<tile::DotOp, tile::WgmmaOp, tile::Tcgen05MmaOp, math::FmaOp>(op)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  if (!found.wasInterrupted() || !target.hasTma()) return 0;
  return std::min<int>(kMostRegisters, GpuTarget::kBlockRegisters / launch.threads);
}

Result<std::string> compileKernel(func::FuncOp kernel, const GpuTarget& target, const Rules& rules,
                                  LaunchRecord& launch, bool verifies) {
  OpBuilder builder(kernel.getContext());
  OwningOpRef<ModuleOp> module = ModuleOp::create(builder.getUnknownLoc());
  builder.setInsertionPointToStart(module->getBody());
  auto function = func::FuncOp::create(builder, builder.getUnknownLoc(), kernel.getName(),
                                       builder.getFunctionType({}, {}));
  Emitter emitter(kernel, function, target, rules, launch);
  if (failed(emitter.run()) || (verifies && failed(verify(*module))))
    return failure(StatusCode::kInternal, "kernel '{}' could not be lowered", launch.name);
  HEDDLE_TRY(checkParameters(launch, target));
  const int asked = emitter.registerLimit();
  return ptxEntry(*module, target, launch,
                  asked != 0 ? asked : registerLimitOf(kernel, launch, target));
}

}  // namespace

void registerDialects(DialectRegistry& registry) {
  registry.insert<tile::TileDialect, LLVM::LLVMDialect>();
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

void registerPasses(const GpuTarget& target) {
  for (const auto create : {createCheckPass, createDecodeProductsPass, createSelectProductsPass,
                            createPipelineCopiesPass, createAllocatePass})
    registerPass([=] { return create(target); });
  for (const auto create :
       {createCarryDescriptorsPass, createExpandDescriptorsPass, createAssignLayoutsPass})
    registerPass(create);
  registerSpecializePasses(target, addLayoutPasses);
  PassPipelineRegistration<>("tile-pipeline", "Every pass before the lowering of tile kernels",
                             [=](OpPassManager& passes) { buildKernelPipeline(passes, target); });
}

void buildKernelPipeline(OpPassManager& module, const GpuTarget& target) {
  OpPassManager& passes = module.nest<func::FuncOp>();
  passes.addPass(createCarryDescriptorsPass());
  passes.addPass(createCheckPass(target));
  passes.addPass(createDecodeProductsPass(target));
  passes.addPass(createKeepMarkedLoopsPass());
  addCleanUp(passes);
  passes.addPass(createSpecializePass(target, addLayoutPasses));
  addLayoutPasses(passes, target);
  passes.addPass(createAllocatePass(target));
  passes.addPass(createTakeTurnsPass());
}

Result<GpuExecutable> buildExecutable(ModuleOp source, const GpuTarget& target) {
  MLIRContext* context = source.getContext();
  context->loadDialect<tile::TileDialect>();
  preparePtxWriter(context);
  std::string complaint;
  const ScopedDiagnosticHandler handler(context, [&](Diagnostic& diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error) return mlir::failure();
    if (complaint.empty())
      llvm::raw_string_ostream(complaint) << diagnostic.getLocation() << ": " << diagnostic;
    return success();
  });

  const bool verifies = std::getenv("HEDDLE_VERIFY_PASSES") != nullptr;
  OwningOpRef<ModuleOp> module = source.clone();
  PassManager passes(context, ModuleOp::getOperationName());
  passes.enableVerifier(verifies);
  buildKernelPipeline(passes, target);
  if (failed(passes.run(*module))) return Status(StatusCode::kInvalidArgument, complaint);

  const auto kernels = llvm::to_vector(module->getOps<func::FuncOp>());
  const Rules rules = allRules();
  GpuExecutable executable{"", std::vector<LaunchRecord>(kernels.size())};
  std::vector<Result<std::string>> entries(kernels.size(), std::string());
  parallelFor(context, 0, kernels.size(), [&](size_t i) {
    entries[i] = compileKernel(kernels[i], target, rules, executable.kernels[i], verifies);
  });
  if (!complaint.empty()) return Status(StatusCode::kInvalidArgument, complaint);
  for (Result<std::string>& entry : entries) {
    HEDDLE_ASSIGN(const std::string text, std::move(entry));
    executable.ptx += "\n" + text;
  }
  numberSourceFiles(executable.ptx);
  executable.ptx.insert(0, ptxHeader(target, executable));
  if (target.tuning.cubin) {
    HEDDLE_ASSIGN(executable.cubin, assemble(executable.ptx, target));
  }
  return executable;
}

}  // namespace heddle::gpu
