#include "compiler/jit/native_code.h"

#include "compiler/jit/lowering.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/ExecutionEngine/Orc/ObjectTransformLayer.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/Target/LLVMIR/Export.h"

namespace heddle::jit {
namespace {

using namespace mlir;
namespace orc = llvm::orc;

using Addresses = llvm::StringMap<void*>;

/// Rewrites the calls of functions that take a context and a site; see BoundFunction.
class CallBinder {
 public:
  explicit CallBinder(ModuleOp module)
      : builder_(ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody())),
        pointer_(builder_.getType<LLVM::LLVMPointerType>()) {}

  LogicalResult bind(LLVM::LLVMFuncOp declaration, ArrayRef<Operation*> users,
                     const BoundFunction& target, Addresses& addresses) {
    const std::string name = "heddle.bound." + declaration.getName().str();
    const LLVM::LLVMFunctionType type = declaration.getFunctionType();
    SmallVector<Type> parameters = {pointer_, pointer_};
    llvm::append_range(parameters, type.getParams());
    auto bound = LLVM::LLVMFuncOp::create(
        builder_, name,
        LLVM::LLVMFunctionType::get(type.getReturnType(), parameters, type.isVarArg()));
    // The global is the context itself, so it has no size that LLVM could reason from.
    auto context =
        LLVM::GlobalOp::create(builder_, LLVM::LLVMArrayType::get(builder_.getI8Type(), 0), false,
                               LLVM::Linkage::External, name + ".context", nullptr);
    addresses[bound.getName()] = target.address;
    addresses[context.getName()] = target.context;

    for (Operation* user : users) {
      auto call = dyn_cast<LLVM::CallOp>(user);
      if (!call) return user->emitError() << "@" << declaration.getName() << " can only be called";
      ImplicitLocOpBuilder here(call.getLoc(), call);
      SmallVector<Value> operands = {LLVM::AddressOfOp::create(here, context),
                                     LLVM::AddressOfOp::create(here, siteString(call.getLoc()))};
      llvm::append_range(operands, call.getArgOperands());
      call->replaceAllUsesWith(LLVM::CallOp::create(here, bound, operands));
      call.erase();
    }
    return success();
  }

 private:
  LLVM::GlobalOp siteString(Location location) {
    const std::string text = siteOf(location) + '\0';
    LLVM::GlobalOp& global = sites_[text];
    if (!global) {
      global = LLVM::GlobalOp::create(
          builder_, LLVM::LLVMArrayType::get(builder_.getI8Type(), text.size()), true,
          LLVM::Linkage::Private, fmt::format("heddle.site.{}", sites_.size()),
          builder_.getStringAttr(text));
    }
    return global;
  }

  ImplicitLocOpBuilder builder_;
  Type pointer_;
  llvm::StringMap<LLVM::GlobalOp> sites_;
};

bool needsDefinition(Operation* op) {
  if (auto function = dyn_cast<LLVM::LLVMFuncOp>(op)) {
    return function.isExternal() && function.getLinkage() == LLVM::Linkage::External &&
           !function.getName().starts_with("llvm.");
  }
  auto global = dyn_cast<LLVM::GlobalOp>(op);
  return global && global.getLinkage() == LLVM::Linkage::External && !global.getValueOrNull() &&
         global.getInitializerBlock() == nullptr;
}

/// Resolves what the program declares and uses while each use still has its location.
FailureOr<Addresses> resolveDeclarations(ModuleOp module, const SymbolResolver& resolver) {
  SymbolTableCollection tables;
  const SymbolUserMap userMap(tables, module);
  SmallVector<std::pair<LLVM::LLVMFuncOp, BoundFunction>> toBind;
  Addresses addresses;
  bool resolved = true;
  for (Operation& op : module.getOps()) {
    if (!needsDefinition(&op) || userMap.useEmpty(&op)) continue;
    const StringRef name = SymbolTable::getSymbolName(&op);
    const BoundFunction target = resolver(name.str());
    if (target.address == nullptr || (target.context && !isa<LLVM::LLVMFuncOp>(op))) {
      userMap.getUsers(&op).front()->emitError() << "unresolved symbol '" << name << "'";
      resolved = false;
    } else if (target.context != nullptr) {
      toBind.emplace_back(cast<LLVM::LLVMFuncOp>(op), target);
    } else {
      addresses[name] = target.address;
    }
  }
  if (!resolved) return mlir::failure();
  CallBinder binder(module);
  for (auto [declaration, target] : toBind) {
    if (failed(binder.bind(declaration, userMap.getUsers(declaration), target, addresses))) {
      return mlir::failure();
    }
  }
  return addresses;
}

/// Supplies what the program declared, and what code generation adds, such as memcpy.
class SymbolSupplier final : public orc::DefinitionGenerator {
 public:
  SymbolSupplier(Addresses declared, SymbolResolver resolver)
      : declared_(std::move(declared)), resolver_(std::move(resolver)) {}

  llvm::Error tryToGenerate(orc::LookupState&, orc::LookupKind, orc::JITDylib& library,
                            orc::JITDylibLookupFlags, const orc::SymbolLookupSet& wanted) override {
    orc::SymbolMap found;
    for (const auto& [name, flags] : wanted) {
      BoundFunction target = {declared_.lookup(*name)};
      if (target.address == nullptr) target = resolver_((*name).str());
      if (target.address == nullptr || target.context != nullptr) continue;
      found[name] = {orc::ExecutorAddr::fromPtr(target.address), llvm::JITSymbolFlags::Exported};
    }
    if (found.empty()) return llvm::Error::success();
    return library.define(orc::absoluteSymbols(std::move(found)));
  }

 private:
  Addresses declared_;
  SymbolResolver resolver_;
};

/// Without a handler, LLVM ends the process on errors such as those in inline assembly.
void collectErrors(const llvm::DiagnosticInfo* diagnostic, void* errors) {
  if (diagnostic->getSeverity() != llvm::DS_Error) return;
  llvm::raw_string_ostream stream(*static_cast<std::string*>(errors));
  llvm::DiagnosticPrinterRawOStream printer(stream);
  diagnostic->print(printer);
}

Status toStatus(llvm::Error error) {
  return error ? Status(StatusCode::kInternal, llvm::toString(std::move(error))) : Status();
}

void initializeLlvm() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::InitializeNativeTargetAsmParser();
}

/// The host, as the options change it. The code runs here, so they may ask for nothing else.
llvm::Expected<orc::JITTargetMachineBuilder> targetFor(const ProgramOptions& options) {
  initializeLlvm();
  llvm::Expected<orc::JITTargetMachineBuilder> host = orc::JITTargetMachineBuilder::detectHost();
  if (!host) return host;
  const auto refuse = [](const std::string& reason) {
    return llvm::createStringError("Failed to create a TargetMachine for the host\n" + reason);
  };
  if (!options.architecture.empty()) {
    llvm::Triple asked = host->getTargetTriple();
    asked.setArchName(options.architecture);
    if (!llvm::is_contained(
            {asked.getArch(), llvm::Triple::getArchTypeForLLVMName(options.architecture)},
            host->getTargetTriple().getArch())) {
      return refuse(
          fmt::format("No available targets are compatible with triple \"{}\": -march must be this "
                      "machine's, {}",
                      asked.str(), host->getTargetTriple().getArchName().str()));
    }
  }
  const llvm::StringMap<bool> offered = llvm::sys::getHostCPUFeatures();
  for (const std::string& feature : options.features) {
    const auto found = offered.find(StringRef(feature).ltrim('+').lower());
    if (found != offered.end() && !found->second)
      return refuse(fmt::format("-mattr asks for {}, which this CPU lacks", feature));
    host->getFeatures().AddFeature(feature);
  }
  if (options.showTarget) {
    llvm::errs() << "Triple = " << host->getTargetTriple().str() << "\nCPU = " << host->getCPU()
                 << "\nFeatures = " << host->getFeatures().getString() << "\n";
  }
  return host;
}

}  // namespace

Status checkHostSupportsJit() {
  initializeLlvm();
  return toStatus(orc::LLJITBuilder().create().takeError());
}

NativeCode::NativeCode() = default;
NativeCode::~NativeCode() = default;

FailureOr<void*> NativeCode::load(ModuleOp module, const char* entry, int level,
                                  const ProgramOptions& options, SymbolResolver resolver) {
  FailureOr<Addresses> declared = resolveDeclarations(module, resolver);
  if (failed(declared)) return mlir::failure();
  const auto fail = [&](llvm::Error error) {
    const std::string reason = llvm::toString(std::move(error));
    return module.emitError("cannot generate code: ") << (errors_.empty() ? reason : errors_);
  };

  llvm::Expected<orc::JITTargetMachineBuilder> host = targetFor(options);
  if (!host) return fail(host.takeError());
  host->setCodeGenOptLevel(*llvm::CodeGenOpt::getLevel(level));
  host->setRelocationModel(llvm::Reloc::PIC_);
  host->setCodeModel(llvm::CodeModel::Small);
  llvm::Expected<std::unique_ptr<llvm::TargetMachine>> machine = host->createTargetMachine();
  if (!machine) return fail(machine.takeError());

  // Translation reads the data layout from the module.
  module->setAttr(LLVM::LLVMDialect::getDataLayoutAttrName(),
                  StringAttr::get(module.getContext(),
                                  (*machine)->createDataLayout().getStringRepresentation()));
  auto context = std::make_unique<llvm::LLVMContext>();
  context->setDiagnosticHandlerCallBack(collectErrors, &errors_);
  std::unique_ptr<llvm::Module> code = translateModuleToLLVMIR(module, *context);
  if (code == nullptr) return mlir::failure();
  code->setTargetTriple((*machine)->getTargetTriple());
  if (llvm::Error error = makeOptimizingTransformer(level, 0, machine->get())(code.get())) {
    return fail(std::move(error));
  }

  auto jit = orc::LLJITBuilder().setJITTargetMachineBuilder(std::move(*host)).create();
  if (!jit) return fail(jit.takeError());
  jit_ = std::move(*jit);
  jit_->getExecutionSession().setErrorReporter(
      [this](llvm::Error error) { errors_ += llvm::toString(std::move(error)); });
  jit_->getMainJITDylib().addGenerator(
      std::make_unique<SymbolSupplier>(std::move(*declared), std::move(resolver)));
  jit_->getObjTransformLayer().setTransform([this](std::unique_ptr<llvm::MemoryBuffer> object) {
    // The program comes first. ORC's own support code follows, if the program uses it.
    if (object_.empty()) object_ = object->getBuffer();
    return object;
  });
  if (llvm::Error error = jit_->addIRModule({std::move(code), std::move(context)})) {
    return fail(std::move(error));
  }
  llvm::Expected<orc::ExecutorAddr> address = jit_->lookup(entry);
  if (!address) return fail(address.takeError());
  if (!errors_.empty()) return fail(llvm::Error::success());
  return address->toPtr<void*>();
}

Status NativeCode::runConstructors() { return toStatus(jit_->initialize(jit_->getMainJITDylib())); }

Status NativeCode::runDestructors() {
  return toStatus(jit_->deinitialize(jit_->getMainJITDylib()));
}

}  // namespace heddle::jit
