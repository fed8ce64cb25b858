#include "compiler/jit/parse.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

namespace heddle::jit {
namespace {

using namespace mlir;

LLVM::Linkage linkageOf(Operation* symbol) {
  if (auto global = dyn_cast<LLVM::GlobalOp>(symbol)) return global.getLinkage();
  if (auto function = dyn_cast<LLVM::LLVMFuncOp>(symbol)) return function.getLinkage();
  auto named = cast<SymbolOpInterface>(symbol);
  return named.isPrivate() && !named.isDeclaration() ? LLVM::Linkage::Private
                                                     : LLVM::Linkage::External;
}

bool isLocal(Operation* symbol) {
  return llvm::is_contained({LLVM::Linkage::Private, LLVM::Linkage::Internal}, linkageOf(symbol));
}

enum class Strength : uint8_t { kDeclaration, kWeak, kStrong };

Strength strengthOf(Operation* symbol) {
  auto global = dyn_cast<LLVM::GlobalOp>(symbol);
  if (symbol->getNumRegions() == 1 && symbol->getRegion(0).empty() &&
      !(global && global.getValueOrNull())) {
    if (!global || global.getLinkage() == LLVM::Linkage::External) return Strength::kDeclaration;
  }
  return linkageOf(symbol) == LLVM::Linkage::External ? Strength::kStrong : Strength::kWeak;
}

/// Moves the nested module's contents out, and resolves equal names as a linker does.
Status linkNestedModule(ModuleOp outer) {
  if (!llvm::hasSingleElement(outer.getOps<ModuleOp>()))
    return invalidArgument("The module must contain exactly one nested module");
  OwningOpRef<ModuleOp> inner = *outer.getOps<ModuleOp>().begin();
  inner.get()->remove();
  SymbolTable ours(outer);
  SymbolTable theirs(*inner);
  for (auto symbol : llvm::to_vector(inner->getOps<SymbolOpInterface>())) {
    Operation* other = ours.lookup(symbol.getName());
    if (other == nullptr) continue;
    if (isLocal(symbol) || isLocal(other)) {
      if (failed(isLocal(symbol) ? theirs.renameToUnique(symbol, &ours)
                                 : ours.renameToUnique(other, &theirs)))
        return invalidArgument("cannot rename @{}", symbol.getName().str());
    } else if (strengthOf(symbol) > strengthOf(other)) {
      ours.erase(other);
    } else if (strengthOf(symbol) < Strength::kStrong) {
      theirs.erase(symbol);
    } else {
      return invalidArgument("both modules define @{}", symbol.getName().str());
    }
  }
  outer.getBody()->getOperations().splice(outer.end(), inner->getBody()->getOperations());
  return succeeded(verify(outer)) ? Status() : invalidArgument("cannot link the nested module");
}

}  // namespace

Result<OwningOpRef<ModuleOp>> parseProgram(const llvm::SourceMgr& sources, MLIRContext& context,
                                           const ProgramOptions& options) {
  OwningOpRef<Operation*> top;
  if (options.implicitModule) {
    top = parseSourceFile<ModuleOp>(sources, &context).release().getOperation();
  } else {
    top = parseSourceFile(sources, &context);
  }
  if (!top) return invalidArgument("could not parse the input IR");
  if (!top->hasTrait<OpTrait::SymbolTable>())
    return invalidArgument("top-level op must be a symbol table.");

  OwningOpRef<ModuleOp> module;
  if (isa<ModuleOp>(*top)) {
    module = cast<ModuleOp>(top.release());
  } else {
    module = ModuleOp::create(top->getLoc());
    module->getBodyRegion().takeBody(top->getRegion(0));
  }
  if (options.linkNestedModule) HEDDLE_TRY(linkNestedModule(*module));
  return module;
}

}  // namespace heddle::jit
