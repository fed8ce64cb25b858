#include "compiler/driver/compilation.h"

#include "compiler/cpu/lower/executable.h"
#include "compiler/cpu/vector/dot_instructions.h"
#include "compiler/dialects/graph/dialect.h"
#include "compiler/driver/caches.h"
#include "compiler/driver/gpu_compilation.h"
#include "compiler/driver/host_functions.h"
#include "compiler/driver/importers.h"
#include "compiler/driver/sequences.h"
#include "compiler/driver/text_program.h"
#include "compiler/emit/emit.h"
#include "compiler/flat/importer.h"
#include "compiler/nests/row_invariance.h"
#include "compiler/pipeline/pipeline.h"
#include "compiler/sharding/sharding.h"
#include "core/base/clock.h"
#include "core/request/module_options.h"
#include "llvm/ADT/StringExtras.h"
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

/// PTX takes only ASCII, and a note may quote any name.
std::string asComments(const std::vector<std::string>& notes) {
  std::string text;
  for (std::string note : notes) {
    std::ranges::replace_if(note, [](char byte) { return !llvm::isPrint(byte); }, '?');
    text += fmt::format("// note: {}\n", note);
  }
  return text;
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
  kind_ = kind;
  const bool isForGpu = options_.device == kCudaDriver;
  if (isForGpu) loadGpuDialects(context);
  if (kind == SourceKind::kMlir) {
    HEDDLE_ASSIGN(model_.module, parseText(context, name, source));
    if (isForGpu) HEDDLE_TRY(wrapTileKernels(*model_.module));
    HEDDLE_TRY(admitText(*model_.module, isForGpu && hasKernels(*model_.module)));
    return compile(*model_.module, output);
  }
  if (kind == SourceKind::kPrimitives) {
    const auto importModel = [&](Bytes file, std::vector<ShapeOverride> shapes) {
      return importerFor(file).import(context, file,
                                      {.exact = options_.exact, .shapes = std::move(shapes)});
    };
    HEDDLE_ASSIGN(const flat::Function function, flat::decode(source));
    HEDDLE_ASSIGN(model_.module, flat::importFunction(context, function, importModel));
    HEDDLE_ASSIGN(model_.reflection, emit::describeFunctions(*model_.module));
    flat::namePorts(function, model_.reflection);
    return lower(*model_.module, output);
  }
  HEDDLE_ASSIGN(model_, importerFor(source).import(context, source, options_));
  return lower(*model_.module, output);
}

Status Compilation::compile(mlir::ModuleOp program, int output) {
  HEDDLE_ASSIGN(model_.reflection, emit::describeFunctions(program));
  return lower(program, output);
}

Status Compilation::lower(mlir::ModuleOp program, int output) {
  endPhase("import");
  HEDDLE_ASSIGN(const std::optional<GpuTarget> gpu, gpuTargetOf(options_));
  HEDDLE_ASSIGN(const CpuTarget target, parseCpuTarget(gpu ? "host" : options_.target));
  const PipelineOptions pipeline = {
      .target = {target, options_.precision}, .gpu = gpu, .optimize = options_.optimize};
  if (!gpu && !cpu::DotInstruction::servesPrecision(pipeline.target)) {
    return unsupported(
        "precision {} is not supported for the target {}: of CPUs, only neon+bf16 has another than "
        "f32, which is bf16",
        nameOf(options_.precision), target.name());
  }
  if (gpu && hasKernels(program)) {
    if (sharding::needsSharding(program, options_))
      return unsupported("hand-written kernels run on one GPU, and cannot be split over a mesh");
    return generate(program, pipeline, {}, output);
  }

  HEDDLE_TRY(runPipeline(program, pipeline, Phase::kImported, Phase::kGraph));
  if (!options_.caches.empty() && !options_.mesh.empty()) {
    HEDDLE_ASSIGN(const Mesh mesh, Mesh::parse(options_.mesh));
    shareOddHeads(program, options_.caches, mesh.size(), model_.reflection);
  }
  if (!options_.exact) narrowCaches(program, options_.caches, model_.reflection);
  if (!options_.decode.empty())
    program->setAttr(graph::kRowInvariant, mlir::UnitAttr::get(program.getContext()));
  if (!options_.batches.empty())
    HEDDLE_TRY(addBatches(program, options_.decode, options_.batches, model_.reflection));
  if (!options_.batches.empty() || (!options_.caches.empty() && !options_.mesh.empty()))
    HEDDLE_TRY(runPipeline(program, pipeline, Phase::kImported, Phase::kGraph));
  endPhase("simplify");
  if (options_.emit == EmitStage::kGraph) return writeText(program, output);

  const bool isSharded = sharding::needsSharding(program, options_);
  if (isSharded) {
    HEDDLE_TRY(sharding::shardProgram(program, options_, kind_, model_.details, model_.reflection));
    HEDDLE_TRY(runPipeline(program, pipeline, Phase::kImported, Phase::kGraph));
    endPhase("shard");
  }
  if (options_.emit == EmitStage::kSharded) return writeText(program, output);
  HEDDLE_ASSIGN(HostFunctions host,
                isSharded ? HostFunctions::take(program, pipeline) : HostFunctions());

  HEDDLE_TRY(runPipeline(program, pipeline, Phase::kGraph, Phase::kFused));
  endPhase("fuse");
  HEDDLE_TRY(runPipeline(program, pipeline, Phase::kFused, Phase::kKernels));
  endPhase("write kernels");
  return generate(program, pipeline, std::move(host), output);
}

Status Compilation::generate(mlir::ModuleOp program, const PipelineOptions& pipeline,
                             HostFunctions host, int output) {
  const EmitStage stage = options_.emit;
  if (stage != EmitStage::kModule && stage != EmitStage::kLlvm && stage != EmitStage::kAsm &&
      stage != EmitStage::kPtx) {
    return writeText(program, output);
  }
  std::string code;
  if (pipeline.gpu) {
    std::vector<std::string>& notes = model_.reflection.notes;
    HEDDLE_ASSIGN(const GpuExecutable executable,
                  buildGpuExecutable(program, *pipeline.gpu, notes));
    code = stage == EmitStage::kPtx ? asComments(notes) + executable.ptx : executable.encode();
  } else {
    HEDDLE_ASSIGN(code, cpu::buildExecutable(program, pipeline.target, codeFormatFor(stage)));
  }
  endPhase("generate code");
  if (stage != EmitStage::kModule) return writeAll(output, bytesOf(code));

  std::vector<ExecutableImage> executables;
  // A module with no kernels runs anywhere.
  const auto stop = [](graph::DispatchOp) { return mlir::WalkResult::interrupt(); };
  if (!host.empty() || program.walk(stop).wasInterrupted()) {
    executables.push_back(
        {options_.device, pipeline.gpu ? options_.target : pipeline.target.name(), bytesOf(code)});
  }
  if (!host.empty()) executables.push_back(host.restore(program));
  HEDDLE_TRY(emit::emitModule(program, model_.reflection, std::move(model_.details), executables,
                              output, sourceFile_, model_.refusals, recordOf(options_)));
  endPhase("write module");
  return {};
}

void Compilation::endPhase(std::string name) {
  const int64_t now = nowNanos();
  phases_.push_back({std::move(name), std::exchange(phaseStart_, now), now});
  if (listener_) listener_(phases_.back());
}

}  // namespace heddle
