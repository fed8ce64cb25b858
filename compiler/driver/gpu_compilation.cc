#include "compiler/driver/gpu_compilation.h"

#include <set>

#include "compiler/dialects/cuda/dialect.h"
#include "compiler/dialects/graph/dialect.h"
#include "compiler/dialects/tile/dialect.h"
#include "compiler/gpu/lower/executable.h"
#include "compiler/nests/kernels.h"

namespace heddle {
namespace {

using namespace mlir;

constexpr StringLiteral kLaunchAttribute = "heddle.launch";

/// What `heddle.launch` says.
struct Launch {
  SmallVector<Type> inputs;
  SmallVector<Type> outputs;
  SmallVector<Expr> sizes;
  std::optional<int64_t> blocks;
};

Status readTensors(Attribute list, SmallVector<Type>& types) {
  const Status malformed = invalidArgument("expected a list of tensor types with static shapes");
  if (!isa<ArrayAttr>(list)) return malformed;
  for (const Attribute item : cast<ArrayAttr>(list)) {
    const auto type = dyn_cast<TypeAttr>(item);
    const auto tensor = type ? dyn_cast<RankedTensorType>(type.getValue()) : nullptr;
    if (!tensor || !tensor.hasStaticShape() || tensor.getEncoding()) return malformed;
    types.push_back(tensor);
  }
  return {};
}

std::optional<int64_t> integerIn(Attribute attribute) {
  const auto integer = dyn_cast<IntegerAttr>(attribute);
  return integer ? integer.getValue().trySExtValue() : std::nullopt;
}

Status readField(NamedAttribute field, Launch& launch) {
  const Attribute value = field.getValue();
  if (field.getName() == "inputs") return readTensors(value, launch.inputs);
  if (field.getName() == "outputs") return readTensors(value, launch.outputs);
  if (field.getName() == "blocks") {
    launch.blocks = integerIn(value);
    return launch.blocks >= 0 ? Status() : invalidArgument("expected a whole number from 0");
  }
  if (field.getName() != "sizes") {
    return invalidArgument("there is no such field; they are inputs, outputs, sizes and blocks");
  }
  const Status malformed = invalidArgument("expected a list of integers");
  if (!isa<ArrayAttr>(value)) return malformed;
  for (const Attribute item : cast<ArrayAttr>(value)) {
    const std::optional<int64_t> size = integerIn(item);
    if (!size) return malformed;
    launch.sizes.push_back(*size);
  }
  return {};
}

std::string printed(TypeRange types) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::interleaveComma(types, stream);
  return text;
}

Status checkFits(func::FuncOp kernel, TypeRange inputs, TypeRange outputs, size_t sizes) {
  SmallVector<Type> passed;
  for (const TypeRange side : {inputs, outputs}) {
    for (const Type tensor : side)
      passed.push_back(tile::PointerType::get(getElementTypeOrSelf(tensor)));
  }
  passed.append(sizes, IntegerType::get(kernel.getContext(), 64));
  if (llvm::equal(passed, kernel.getArgumentTypes())) return {};
  return invalidArgument("kernel {} takes ({}), but its launch passes ({})", kernel.getName().str(),
                         printed(kernel.getArgumentTypes()), printed(passed));
}

/// Text may state its own dispatches, and nothing at run time could tell that one is wrong.
Status checkDispatches(ModuleOp program) {
  auto library = program.lookupSymbol<ModuleOp>(graph::kKernelsModule);
  SmallVector<func::FuncOp> kernels;
  if (library) llvm::append_range(kernels, library.getOps<func::FuncOp>());
  Status status;
  program.walk([&](graph::DispatchOp dispatch) {
    status = dispatch.getKernel() < kernels.size()
                 ? checkFits(kernels[dispatch.getKernel()], dispatch.getOperandTypes(),
                             dispatch.getResultTypes(), dispatch.getSizes().getValues().size())
                 : invalidArgument("there is no kernel number {}", dispatch.getKernel());
    return status.ok() ? WalkResult::advance() : WalkResult::interrupt();
  });
  return status;
}

Status wrap(func::FuncOp kernel, ModuleOp library) {
  const auto fields = dyn_cast_or_null<DictionaryAttr>(kernel->removeAttr(kLaunchAttribute));
  if (!fields) {
    return invalidArgument(
        "it needs an attribute such as heddle.launch = {{inputs = [tensor<64xf32>], outputs = "
        "[tensor<64xf32>], sizes = [64], blocks = 1}}");
  }
  Launch launch;
  for (const NamedAttribute field : fields) {
    HEDDLE_TRY(readField(field, launch).within("heddle.launch: " + field.getName().str()));
  }
  if (!launch.blocks) return invalidArgument("heddle.launch does not give the number of blocks");

  MLIRContext* context = kernel.getContext();
  OpBuilder builder(kernel);
  const Location location = kernel.getLoc();
  auto entry = func::FuncOp::create(builder, location, kernel.getName(),
                                    builder.getFunctionType(launch.inputs, launch.outputs));
  builder.setInsertionPointToStart(entry.addEntryBlock());
  const auto dim = [&](int64_t value) { return graph::DimAttr::get(context, Expr(value)); };
  auto dispatch =
      graph::DispatchOp::create(builder, location, launch.outputs, entry.getArguments(),
                                llvm::range_size(library.getOps<func::FuncOp>()), kernel.getName(),
                                graph::DimsAttr::get(context, launch.sizes), dim(*launch.blocks),
                                dim(0), dim(0), /*tied=*/nullptr);
  func::ReturnOp::create(builder, location, dispatch.getResults());
  kernel->moveBefore(library.getBody(), library.getBody()->end());
  return {};
}

}  // namespace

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

Status wrapTileKernels(ModuleOp program) {
  auto library = program.lookupSymbol<ModuleOp>(graph::kKernelsModule);
  for (func::FuncOp function : llvm::to_vector(program.getOps<func::FuncOp>())) {
    if (!function->hasAttr(kLaunchAttribute) &&
        llvm::none_of(function.getArgumentTypes(), llvm::IsaPred<tile::PointerType>)) {
      continue;
    }
    if (!library) {
      if (program.lookupSymbol(graph::kKernelsModule)) {
        return invalidArgument("the name @{} is reserved", graph::kKernelsModule.data());
      }
      library = ModuleOp::create(program.getLoc(), graph::kKernelsModule);
      program.push_back(library);
    }
    HEDDLE_TRY(wrap(function, library).within("kernel " + function.getName().str()));
  }
  return checkDispatches(program);
}

bool hasKernels(ModuleOp program) {
  return program.lookupSymbol<ModuleOp>(graph::kKernelsModule) != nullptr;
}

Result<GpuExecutable> buildGpuExecutable(ModuleOp program, const GpuTarget& target,
                                         std::vector<std::string>& notes) {
  const OwningOpRef<ModuleOp> kernels = program.lookupSymbol<ModuleOp>(graph::kKernelsModule);
  if (!kernels) return Status(StatusCode::kInternal, "the program has no kernels");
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
  llvm::append_range(notes, remarks);
  return executable;
}

}  // namespace heddle
