#include "compiler/jit/program.h"

#include <mutex>

#include "compiler/jit/entry.h"
#include "compiler/jit/lowering.h"
#include "compiler/jit/native_code.h"
#include "compiler/jit/parse.h"
#include "core/base/file.h"
#include "llvm/Support/SourceMgr.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"

namespace heddle::jit {
namespace {

constexpr std::string_view kNoEntry = "entry point not found";

mlir::DialectRegistry upstreamDialects() {
  static std::once_flag passesRegistered;
  std::call_once(passesRegistered, mlir::registerAllPasses);
  mlir::DialectRegistry registry;
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
  return registry;
}

class MlirProgram final : public Program {
 public:
  explicit MlirProgram(ProgramOptions options)
      : options_(std::move(options)),
        context_(upstreamDialects(), mlir::MLIRContext::Threading::DISABLED),
        stream_(diagnostics_),
        handler_(sources_, &context_, stream_) {
    context_.printOpOnDiagnostic(false);
    // Those whose operations the lowering makes outside of a pass.
    for (const char* dialect : {"arith", "async", "bufferization", "cf", "func", "linalg", "llvm",
                                "math", "memref", "scf", "tensor"}) {
      context_.getOrLoadDialect(dialect);
    }
  }

  Status read(const std::string& path) {
    auto text = llvm::MemoryBuffer::getFileOrSTDIN(path);
    if (!text) {
      return failure(StatusCode::kNotFound, "error: cannot read '{}': {}", path,
                     text.getError().message());
    }
    name_ = (*text)->getBufferIdentifier();
    sources_.AddNewSourceBuffer(
        llvm::MemoryBuffer::getMemBufferCopy(withoutByteOrderMark((*text)->getBuffer()), name_),
        {});
    Result<mlir::OwningOpRef<mlir::ModuleOp>> module = parseProgram(sources_, context_, options_);
    if (!module.ok()) return diagnosed(module.status().message());
    module_ = *std::move(module);
    return {};
  }

  Result<std::vector<ResultType>> selectEntry(const std::string& name,
                                              std::span<const ArrayView> arguments) override {
    entryName_ = name;
    if (!entry()) {
      std::vector<std::string> names;
      for (auto function : module_->getOps<mlir::FunctionOpInterface>()) {
        if (!function.isExternal()) names.push_back("@" + function.getName().str());
      }
      return invalidArgument(
          "{}: error: entry point @{} not found; -e chooses among: {}\nError: {}", name_, name,
          names.empty() ? "none" : llvm::join(names, ", "), kNoEntry);
    }
    entrySite_ = siteOf(entry().getLoc());
    mlir::FailureOr<std::vector<ResultType>> results = checkEntry(entry(), arguments);
    if (failed(results)) {
      if (entry().isExternal()) return diagnosed(kNoEntry);
      const bool lacksArguments = arguments.empty() && entry().getNumArguments() > 0;
      return diagnosed(lacksArguments ? "JIT can't invoke a main function expecting arguments"
                                      : "");
    }
    arguments_ = arguments;
    return results_ = *results;
  }

  std::string entrySite() const override { return entrySite_; }

  Result<std::vector<Kernel>> lower() override {
    const mlir::FunctionOpInterface function = entry();  // Bufferization may rename it.
    if (failed(decomposeUnsupported(*module_)) || failed(bufferize(*module_))) return diagnosed();
    addEntryWrapper(function, arguments_);
    // Kernels are compiled for the whole of the host.
    const bool narrowsHost = llvm::any_of(
        options_.features, [](const std::string& name) { return name.starts_with('-'); });
    mlir::FailureOr<std::vector<Kernel>> kernels =
        narrowsHost ? std::vector<Kernel>() : extractKernels(*module_);
    if (failed(kernels) || failed(lowerToLlvm(*module_))) return diagnosed();
    return std::move(*kernels);
  }

  Status load(int level, SymbolResolver resolver) override {
    const mlir::FailureOr<void*> wrapper =
        code_.load(*module_, kEntryWrapper, level, options_, std::move(resolver));
    if (failed(wrapper)) return diagnosed();
    wrapper_ = reinterpret_cast<EntryWrapper>(*wrapper);
    return {};
  }

  Bytes object() const override { return code_.object(); }
  Status runConstructors() override { return code_.runConstructors().within("error"); }
  Status runDestructors() override { return code_.runDestructors().within("error"); }

  void call(FunctionRef<void(const ArrayView&)> receive) override {
    receive_ = &receive;
    wrapper_(this, transfer);
  }

 private:
  mlir::FunctionOpInterface entry() {
    return module_->lookupSymbol<mlir::FunctionOpInterface>(entryName_);
  }

  /// `summary` is what mlir-runner would say, which scripts look for.
  Status diagnosed(std::string_view summary = "") const {
    const std::string text =
        summary.empty() ? diagnostics_ : fmt::format("{}Error: {}", diagnostics_, summary);
    return {StatusCode::kInvalidArgument, llvm::StringRef(text).rtrim().str()};
  }

  static void transfer(void* host, int64_t index, void* data, const int64_t* shape) {
    const MlirProgram& self = *static_cast<MlirProgram*>(host);
    auto* bytes = static_cast<std::byte*>(data);
    if (shape == nullptr) {
      const ArrayView& argument = self.arguments_[index];
      std::copy_n(argument.data, *byteSize(argument.type, argument.shape), bytes);
    } else {
      const ResultType& result = self.results_[index - self.arguments_.size()];
      (*self.receive_)({result.element, {shape, result.rank}, bytes});
    }
  }

  ProgramOptions options_;
  mlir::MLIRContext context_;
  llvm::SourceMgr sources_;
  std::string diagnostics_;
  llvm::raw_string_ostream stream_;
  mlir::SourceMgrDiagnosticHandler handler_;
  mlir::OwningOpRef<mlir::ModuleOp> module_;

  std::string name_;
  std::string entryName_;
  std::string entrySite_;
  std::span<const ArrayView> arguments_;
  std::vector<ResultType> results_;

  NativeCode code_;
  EntryWrapper wrapper_ = nullptr;
  const FunctionRef<void(const ArrayView&)>* receive_ = nullptr;
};

}  // namespace

Result<std::unique_ptr<Program>> Program::parse(const std::string& path, ProgramOptions options) {
  auto program = std::make_unique<MlirProgram>(std::move(options));
  HEDDLE_TRY(program->read(path));
  return program;
}

}  // namespace heddle::jit
