#include "compiler/gpu/lower/ptx_writer.h"

#include <mutex>

#include "compiler/gpu/layout/passes.h"
#include "compiler/gpu/lower/emitter.h"
#include "compiler/nests/llvm_conversion.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Pass.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Scalar.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/DialectConversion.h"

namespace heddle::gpu {

using namespace mlir;

namespace {

/// Times ten, for the code that LLVM writes.
int ptxVersion(const GpuTarget& target) {
  return target.hasTensorMemory() ? 87 : target.hasWgmma() ? 80 : 78;
}

/// Code asks for no newer a driver than it must.
int ptxVersion(const GpuTarget& target, const GpuExecutable& entries) {
  int version = ptxVersion(target);
  for (const LaunchRecord& launch : entries.kernels) {
    if (parameterBytesOf(launch) > kOldParameterBytes) version = std::max(version, 81);
  }
  // The last two are the ends of a wgmma whose sides differ in sign.
  for (const auto [text, first] : {std::pair{"tensormap.", 83}, {"s8.u8 {", 84}, {"u8.s8 {", 84}}) {
    if (StringRef(entries.ptx).contains(text)) version = std::max(version, first);
  }
  return version;
}

void eraseDeadCode(Block& block) {
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(block))) {
    for (Region& region : op.getRegions()) {
      for (Block& inner : region) eraseDeadCode(inner);
    }
    if (op.getNumResults() != 0 && op.getNumRegions() == 0 && isOpTriviallyDead(&op)) op.erase();
  }
}

LogicalResult convertToLlvmDialect(ModuleOp module) {
  MLIRContext* context = module.getContext();
  const LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateMathToLLVMConversionPatterns(types, patterns);
  return graph::convertToLlvm(module, types, std::move(patterns));
}

void makeKernel(llvm::Function& function, const LaunchRecord& launch, int registerLimit) {
  function.setCallingConv(llvm::CallingConv::PTX_Kernel);
  function.setConvergent();
  function.addFnAttr("nvvm.reqntid", std::to_string(launch.threads));
  if (registerLimit != 0) function.addFnAttr("nvvm.maxnreg", std::to_string(registerLimit));
  for (llvm::Argument& argument : function.args()) {
    if (argument.hasByValAttr())
      argument.addAttr(llvm::Attribute::get(function.getContext(), "nvvm.grid_constant"));
  }
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* call = dyn_cast<llvm::CallInst>(&instruction);
    if (call == nullptr || !call->isInlineAsm()) continue;
    call->setDoesNotThrow();
    if (cast<llvm::InlineAsm>(call->getCalledOperand())->hasSideEffects()) {
      call->setConvergent();
    } else {
      call->setDoesNotAccessMemory();
      call->addFnAttr(llvm::Attribute::WillReturn);
    }
  }
}

/// Drops comments and empty lines, which are much of the text.
std::string tidy(StringRef text) {
  std::string kept;
  for (const StringRef line : llvm::split(text, '\n')) {
    const StringRef code = line.split("//").first.rtrim();
    if (!code.empty()) kept.append(code).push_back('\n');
  }
  return kept;
}

}  // namespace

void preparePtxWriter(MLIRContext* context) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  context->loadDialect<LLVM::LLVMDialect, cf::ControlFlowDialect, ub::UBDialect>();
}

size_t parameterBytesOf(const LaunchRecord& launch) {
  const size_t words = launch.bindings + launch.sizes + (launch.scratchBytesPerBlock != 0 ? 1 : 0);
  const size_t bytes = words * sizeof(uint64_t);
  if (launch.tensorMaps.empty()) return bytes;
  return llvm::alignTo(bytes, kTensorMapAlignment) + launch.tensorMaps.size() * kTensorMapBytes;
}

std::string ptxHeader(const GpuTarget& target, const GpuExecutable& entries) {
  const int version = ptxVersion(target, entries);
  return fmt::format(
      ".version {}.{}\n.target {}\n.address_size 64\n\n.extern .shared .align 1024 .b8 {}[];\n",
      version / 10, version % 10, target.name(), kSharedSymbol.data());
}

Result<std::string> ptxEntry(ModuleOp module, const GpuTarget& target, const LaunchRecord& launch,
                             int registerLimit) {
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, error);
  if (backend == nullptr) return unsupported("LLVM cannot compile for GPUs: {}", error);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
  const std::unique_ptr<llvm::TargetMachine> machine(backend->createTargetMachine(
      triple, target.name(), fmt::format("+ptx{}", ptxVersion(target)), options, std::nullopt,
      std::nullopt, llvm::CodeGenOptLevel::Less));

  eraseDeadCode(*module.getBody());
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> translated;
  if (succeeded(convertToLlvmDialect(module)))
    translated = translateModuleToLLVMIR(module, context, "heddle", /*disableVerification=*/true);
  if (!translated)
    return failure(StatusCode::kInternal, "kernel '{}' has no NVVM form", launch.name);
  translated->setTargetTriple(triple);
  translated->setDataLayout(machine->createDataLayout());
  makeKernel(*translated->getFunction(launch.name), launch, registerLimit);

  // The assembler optimizes again, so LLVM only cleans up.
  SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  llvm::legacy::PassManager passes;
  passes.add(llvm::createEarlyCSEPass());
  machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
  passes.run(*translated);
  return tidy(text.substr(text.find(".visible .entry")));
}

}  // namespace heddle::gpu
