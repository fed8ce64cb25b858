#include "compiler/cpu/lower/executable.h"

#include "compiler/cpu/kernels/kernel_emitter.h"
#include "compiler/cpu/lower/linker.h"
#include "compiler/cpu/lower/llvm_codegen.h"
#include "core/abi/kernel.h"
#include "llvm/IR/Constants.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/Threading.h"

namespace heddle::cpu {

using namespace mlir;

namespace {

// Kernels compile in batches of about this many operations: small enough to balance threads, and
// large enough to pay for setting LLVM up. The output does not depend on the number of threads.
constexpr int64_t kOperationsInBatch = 4000;
// A small program, such as one eager operation, is still cut into a few, since someone waits for
// it.
constexpr int64_t kFewBatches = 4;
constexpr int64_t kLeastOperationsInBatch = 200;

struct TableEntry {
  std::string name;
  SmallVector<int64_t> facts;
};

/// Defines the HeddleKernelLibrary.
void addKernelTable(llvm::Module& module, ArrayRef<TableEntry> entries) {
  llvm::LLVMContext& context = module.getContext();
  const auto number = [&](unsigned bits, uint64_t value) {
    return llvm::ConstantInt::get(llvm::IntegerType::get(context, bits), value);
  };
  const auto define = [&](llvm::Constant* value, llvm::GlobalValue::LinkageTypes linkage,
                          StringRef name) {
    return new llvm::GlobalVariable(module, value->getType(), true, linkage, value, name);
  };
  SmallVector<llvm::Constant*> kernels;
  for (const TableEntry& entry : entries) {
    auto* function = cast<llvm::Constant>(
        module.getOrInsertFunction(entry.name, llvm::Type::getVoidTy(context)).getCallee());
    kernels.push_back(
        llvm::ConstantStruct::getAnon({function, number(64, entry.facts[0]),
                                       number(32, entry.facts[1]), number(32, entry.facts[2])}));
  }
  llvm::Constant* table = define(llvm::ConstantStruct::getAnon(context, kernels),
                                 llvm::GlobalValue::PrivateLinkage, "kernels");
  define(llvm::ConstantStruct::getAnon(
             {number(32, HEDDLE_KERNEL_ABI_VERSION), number(32, entries.size()), table}),
         llvm::GlobalValue::ExternalLinkage, HEDDLE_KERNEL_LIBRARY_SYMBOL);
}

/// The largest kernels come first, so that no thread is left with one at the end.
std::vector<OwningOpRef<ModuleOp>> splitIntoBatches(ModuleOp kernels) {
  SmallVector<std::pair<int64_t, Operation*>> sized;
  int64_t total = 0;
  for (Operation& kernel : kernels) {
    int64_t size = 0;
    kernel.walk([&](Operation*) { ++size; });
    sized.emplace_back(-size, &kernel);
    total += size;
  }
  std::ranges::sort(sized, [](const auto& a, const auto& b) {
    return a.first != b.first ? a.first < b.first : a.second->isBeforeInBlock(b.second);
  });
  std::vector<OwningOpRef<ModuleOp>> batches;
  int64_t room = 0;
  for (auto [negatedSize, kernel] : sized) {
    if (room <= 0) {
      batches.emplace_back(ModuleOp::create(kernels.getLoc()));
      room = std::clamp(total / kFewBatches, kLeastOperationsInBatch, kOperationsInBatch);
    }
    kernel->remove();
    batches.back()->push_back(kernel);
    room += negatedSize;
  }
  if (batches.empty()) batches.emplace_back(ModuleOp::create(kernels.getLoc()));
  return batches;
}

Result<std::string> compileKernels(ModuleOp kernels, const Target& target, CodeFormat format,
                                   const SmallVector<TableEntry>* table = nullptr) {
  HEDDLE_ASSIGN(LlvmCodegen codegen, LlvmCodegen::create(target));
  HEDDLE_ASSIGN(const std::unique_ptr<llvm::Module> module, codegen.translate(kernels));
  if (table != nullptr) addKernelTable(*module, *table);
  if (format != CodeFormat::kLlvm) {
    return codegen.compile(*module, format == CodeFormat::kAssembly
                                        ? llvm::CodeGenFileType::AssemblyFile
                                        : llvm::CodeGenFileType::ObjectFile);
  }
  std::string text;
  llvm::raw_string_ostream(text) << *module;
  return text;
}

}  // namespace

Result<std::string> buildExecutable(ModuleOp program, const Target& target, CodeFormat format) {
  OwningOpRef<ModuleOp> kernels = program.lookupSymbol<ModuleOp>(graph::kKernelsModule);
  if (!kernels)
    return invalidArgument("the program has no @{} module", graph::kKernelsModule.data());
  kernels.get()->remove();
  SmallVector<TableEntry> entries;
  for (func::FuncOp kernel : kernels->getOps<func::FuncOp>()) {
    entries.push_back(
        {kernel.getName().str(),
         SmallVector<int64_t>(
             cast<DenseI64ArrayAttr>(kernel->removeAttr(kKernelFacts)).asArrayRef())});
  }
  program.getContext()->loadDialect<cf::ControlFlowDialect, ub::UBDialect>();
  LlvmCodegen::prepare();
  if (format != CodeFormat::kSharedObject) return compileKernels(*kernels, target, format);

  std::vector<OwningOpRef<ModuleOp>> batches = splitIntoBatches(*kernels);
  std::vector<Result<std::string>> compiled(batches.size(), std::string());
  parallelFor(program.getContext(), 0, batches.size(), [&](size_t index) {
    const OwningOpRef<ModuleOp> batch = std::move(batches[index]);
    compiled[index] =
        compileKernels(*batch, target, format, index + 1 == batches.size() ? &entries : nullptr);
  });
  std::vector<std::string> objects;
  for (Result<std::string>& object : compiled) {
    HEDDLE_ASSIGN(objects.emplace_back(), std::move(object));
  }

  return linkLibrary(std::move(objects), target.architecture(), [&]() -> Result<std::string> {
    HEDDLE_ASSIGN(LlvmCodegen codegen, LlvmCodegen::create(target));
    return codegen.compile(*codegen.emptyModule(), llvm::CodeGenFileType::ObjectFile);
  });
}

}  // namespace heddle::cpu
