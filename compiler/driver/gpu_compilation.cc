#include "compiler/driver/gpu_compilation.h"

#include <set>

#include "compiler/dialects/cuda/dialect.h"
#include "compiler/dialects/graph/dialect.h"
#include "compiler/gpu/lower/executable.h"
#include "compiler/nests/kernels.h"

namespace heddle {

using namespace mlir;

Result<std::optional<GpuTarget>> gpuTargetOf(const CompileOptions& options) {
  const EmitStage stage = options.emit;
  if (options.device != kCudaDriver) {
    if (stage != EmitStage::kTile && stage != EmitStage::kPtx) return std::nullopt;
    return invalidArgument("only the device cuda has the stage {}", nameOf(stage));
  }
  if (stage == EmitStage::kLlvm || stage == EmitStage::kAsm) {
    return invalidArgument("the device cuda has no stage {}: ask for tile or ptx", nameOf(stage));
  }
  GpuTarget target = {.precision = options.precision};
  HEDDLE_ASSIGN(target.arch, parseGpuArch(options.target));
  HEDDLE_ASSIGN(target.tuning, parseGpuTuning(options.tuning));
  return target;
}

void loadGpuDialects(MLIRContext& context) {
  DialectRegistry registry;
  registry.insert<gpu::CudaDialect>();
  gpu::registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadAllAvailableDialects();
}

bool hasKernels(ModuleOp program) {
  return program.lookupSymbol<ModuleOp>(graph::kKernelsModule) != nullptr;
}

Result<GpuExecutable> buildGpuExecutable(ModuleOp program, const GpuTarget& target,
                                         std::vector<std::string>& notes) {
  if (!hasKernels(program)) return Status(StatusCode::kInternal, "the program has no kernels");
  HEDDLE_TRY(linkTileKernels(program));
  const OwningOpRef<ModuleOp> kernels = program.lookupSymbol<ModuleOp>(graph::kKernelsModule);
  kernels.get()->remove();
  // The engine calls one handler at a time, whichever thread reports.
  std::set<std::string> remarks;
  const ScopedDiagnosticHandler handler(program.getContext(), [&](Diagnostic& diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error) return mlir::failure();
    std::string text;
    llvm::raw_string_ostream stream(text);
    if (const auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>()) {
      stream << place.getFilename().getValue() << ":" << place.getLine() << ": ";
    } else if (const auto named = diagnostic.getLocation()->findInstanceOf<NameLoc>()) {
      stream << named.getName().getValue() << ": ";
    }
    stream << diagnostic;
    remarks.insert(std::move(text));
    return success();
  });
  Result<GpuExecutable> executable = gpu::buildExecutable(*kernels, target);
  if (executable.ok()) executable->ptx += outputComments(*kernels);
  llvm::append_range(notes, remarks);
  return executable;
}

}  // namespace heddle
