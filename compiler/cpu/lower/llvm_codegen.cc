#include "compiler/cpu/lower/llvm_codegen.h"

#include <mutex>

#include "compiler/cpu/lower/bfloat16.h"
#include "compiler/nests/llvm_conversion.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/DialectConversion.h"

namespace heddle::cpu {

using namespace mlir;

namespace {

// The emitters have already tiled, unrolled and vectorized; O2 would take longer and add nothing.
constexpr StringRef kPasses =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),"
    "simplifycfg)";

void initializeTargets() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
}

LogicalResult lowerToLlvmDialect(ModuleOp kernels) {
  eraseBfloat16(kernels);
  MLIRContext* context = kernels.getContext();
  const LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateMathToLLVMConversionPatterns(types, patterns, /*approximateLog1p=*/false, /*benefit=*/2);
  populateMathToLibmConversionPatterns(patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  return graph::convertToLlvm(kernels, types, std::move(patterns));
}

}  // namespace

void LlvmCodegen::prepare() {
  static std::once_flag initialized;
  std::call_once(initialized, initializeTargets);
  const auto set = [](StringRef option, StringRef value) {
    llvm::cl::getRegisteredOptions()[option]->addOccurrence(0, option, value);
  };
  // The emitters order instructions so that a tile fits the registers and shares the ports well.
  // Rescheduling spills it, and so does turning a chain of integer additions into a tree.
  set("enable-misched", "false");
  set("x86-machine-combiner", "false");
  set("opt-disable", "lrshrink");
  // They also hoist addresses. Strength reduction would take two thirds of the time and gain
  // nothing.
  set("disable-lsr", "true");
}

Result<LlvmCodegen> LlvmCodegen::create(const Target& target) {
  const llvm::Triple triple(std::string(target.architecture()) + "-unknown-linux-gnu");
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, error);
  if (backend == nullptr) return unsupported("LLVM cannot compile for {}: {}", triple.str(), error);

  LlvmCodegen codegen;
  codegen.context_ = std::make_unique<llvm::LLVMContext>();
  codegen.context_->setDiscardValueNames(true);
  std::vector<std::string> features = target.features();
  // Otherwise LLVM splits vpdpwssd in two, for a latency that a tile's many sums hide anyway.
  if (target.isX86()) features.emplace_back("fast-dpwssd");
  codegen.machine_.reset(backend->createTargetMachine(
      triple, target.isX86() ? "x86-64" : "generic", "+" + llvm::join(features, ",+"), {},
      llvm::Reloc::PIC_, std::nullopt, llvm::CodeGenOptLevel::Default));
  return codegen;
}

std::unique_ptr<llvm::Module> LlvmCodegen::emptyModule() {
  auto module = std::make_unique<llvm::Module>("heddle", *context_);
  module->setTargetTriple(machine_->getTargetTriple());
  module->setDataLayout(machine_->createDataLayout());
  return module;
}

Result<std::unique_ptr<llvm::Module>> LlvmCodegen::translate(ModuleOp kernels) {
  std::unique_ptr<llvm::Module> module;
  if (succeeded(lowerToLlvmDialect(kernels)))
    module = translateModuleToLLVMIR(kernels, *context_, "heddle", /*disableVerification=*/true);
  if (!module)
    return failure(StatusCode::kUnsupported, "a kernel holds an operation that has no CPU code");
  module->setTargetTriple(machine_->getTargetTriple());
  module->setDataLayout(machine_->createDataLayout());
  for (llvm::Function& function : *module) {
    if (function.isDeclaration()) continue;
    function.setVisibility(llvm::GlobalValue::HiddenVisibility);
    function.setDoesNotThrow();
    if (machine_->getTargetTriple().isX86()) function.addFnAttr("tune-cpu", "generic");
  }
  optimize(*module);
  return module;
}

void LlvmCodegen::optimize(llvm::Module& module) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(machine_.get());
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, kPasses));
  passes.run(module, modules);
}

std::string LlvmCodegen::compile(llvm::Module& module, llvm::CodeGenFileType type) {
  SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  machine_->addPassesToEmitFile(passes, stream, nullptr, type);
  passes.run(module);
  return bytes.str().str();
}

}  // namespace heddle::cpu
