#include "compiler/driver/compilation.h"

#include "compiler/cpu/executable.h"
#include "compiler/dialects/graph/dialect.h"
#include "compiler/emit/emit.h"
#include "compiler/flat/importer.h"
#include "compiler/pipeline.h"
#include "core/clock.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "mlir/Parser/Parser.h"

namespace heddle {
namespace {

Status writeText(mlir::ModuleOp program, int output) {
  constexpr int64_t kMostElementsShown = 64;
  std::string text;
  llvm::raw_string_ostream stream(text);
  program.print(stream, mlir::OpPrintingFlags()
                            .elideLargeElementsAttrs(kMostElementsShown)
                            .elideLargeResourceString(kMostElementsShown));
  return writeAll(output, bytesOf(text));
}

cpu::CodeFormat codeFormatFor(EmitStage stage) {
  if (stage == EmitStage::kModule) return cpu::CodeFormat::kSharedObject;
  return stage == EmitStage::kLlvm ? cpu::CodeFormat::kLlvm : cpu::CodeFormat::kAssembly;
}

Result<mlir::OwningOpRef<mlir::ModuleOp>> parseText(mlir::MLIRContext& context,
                                                    std::string_view name, Bytes text) {
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(textOf(text), name), {});
  std::string errors;
  llvm::raw_string_ostream stream(errors);
  const mlir::SourceMgrDiagnosticHandler handler(sources, &context, stream);
  auto program = mlir::parseSourceFile<mlir::ModuleOp>(sources, &context);
  if (!program) return invalidArgument("{}", llvm::StringRef(errors).rtrim().str());
  return program;
}

}  // namespace

void loadDialects(mlir::MLIRContext& context) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadAllAvailableDialects();
}

Compilation::Compilation(CompileOptions options)
    : options_(std::move(options)), phaseStart_(nowNanos()) {}

Status Compilation::compile(mlir::MLIRContext& context, SourceKind kind, std::string_view name,
                            Bytes source, int output) {
  if (kind == SourceKind::kMlir) {
    HEDDLE_ASSIGN(model_.module, parseText(context, name, source));
    return compile(*model_.module, output);
  }
  if (kind == SourceKind::kPrimitives) {
    HEDDLE_ASSIGN(model_.module, flat::importFunction(context, source));
    return compile(*model_.module, output);
  }
  HEDDLE_ASSIGN(model_, import::importTflite(context, source, options_));
  return lower(*model_.module, output);
}

Status Compilation::compile(mlir::ModuleOp program, int output) {
  HEDDLE_ASSIGN(model_.reflection, emit::describeFunctions(program));
  return lower(program, output);
}

Status Compilation::lower(mlir::ModuleOp program, int output) {
  endPhase("import");
  HEDDLE_ASSIGN(const CpuTarget target, parseCpuTarget(options_.target));
  const PipelineOptions pipeline = {.target = target, .optimize = options_.optimize};

  HEDDLE_TRY(runPipeline(program, pipeline, Phase::kImported, Phase::kGraph));
  endPhase("simplify");
  if (options_.emit == EmitStage::kGraph) return writeText(program, output);

  HEDDLE_TRY(runPipeline(program, pipeline, Phase::kGraph, Phase::kFused));
  endPhase("fuse");
  HEDDLE_TRY(runPipeline(program, pipeline, Phase::kFused, Phase::kKernels));
  endPhase("write kernels");
  if (options_.emit == EmitStage::kDispatch) return writeText(program, output);

  HEDDLE_ASSIGN(const std::string code,
                cpu::buildExecutable(program, pipeline.target, codeFormatFor(options_.emit)));
  endPhase("generate code");
  if (options_.emit != EmitStage::kModule) return writeAll(output, bytesOf(code));

  std::vector<ExecutableImage> executables;
  // A module with no kernels runs anywhere.
  const auto stop = [](graph::DispatchOp) { return mlir::WalkResult::interrupt(); };
  if (program.walk(stop).wasInterrupted())
    executables.push_back({"cpu", target.name(), bytesOf(code)});
  HEDDLE_TRY(
      emit::emitModule(program, model_.reflection, std::move(model_.details), executables, output));
  endPhase("write module");
  return {};
}

void Compilation::endPhase(std::string name) {
  const int64_t now = nowNanos();
  phases_.push_back({std::move(name), std::exchange(phaseStart_, now), now});
}

}  // namespace heddle
