// Kernels that users bring, and their `heddle.launch` attribute.

#include "compiler/dialects/graph/dialect.h"
#include "compiler/dialects/graph/scalar.h"
#include "compiler/dialects/tile/dialect.h"
#include "compiler/driver/gpu_compilation.h"
#include "compiler/flat/importer.h"
#include "compiler/nests/kernels.h"
#include "mlir/Parser/Parser.h"

namespace heddle {
namespace {

using namespace mlir;

constexpr StringLiteral kLaunchAttribute = "heddle.launch";
/// On a kernel: the bytes of each output, whose pointers are its last.
constexpr StringLiteral kOutputBytes = "heddle.output_bytes";

/// What `heddle.launch` says.
struct Launch {
  SmallVector<Type> inputs;
  SmallVector<Type> updates;  ///< Once it is prepared, these also end `inputs` and start `outputs`.
  SmallVector<Type> outputs;
  SmallVector<Expr> sizes;
  SmallVector<int64_t> grid;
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

Status readGrid(Attribute value, SmallVector<int64_t>& grid) {
  const Status malformed = invalidArgument("expected a whole number from 0, or up to three");
  const auto list = dyn_cast<ArrayAttr>(value);
  int64_t blocks = 1;
  for (const Attribute item : list ? list.getValue() : ArrayRef(value)) {
    const int64_t count = integerIn(item).value_or(-1);
    if (count < 0 || grid.size() == 3) return malformed;
    if (list && (count > INT32_MAX || blocks * count > INT32_MAX))
      return invalidArgument("a grid holds at most {} blocks", INT32_MAX);
    blocks *= grid.emplace_back(count);
  }
  if (blocks == 0) grid = {0};
  return {};
}

Status readField(NamedAttribute field, Launch& launch) {
  const Attribute value = field.getValue();
  if (field.getName() == "inputs") return readTensors(value, launch.inputs);
  if (field.getName() == "outputs") return readTensors(value, launch.outputs);
  if (field.getName() == "updates") return readTensors(value, launch.updates);
  if (field.getName() == "blocks") return readGrid(value, launch.grid);
  if (field.getName() != "sizes") {
    return invalidArgument(
        "there is no such field; they are inputs, updates, outputs, sizes and blocks");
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

/// Gives the kernel a pointer for each input that it takes by value, and loads from that.
void loadScalarInputs(func::FuncOp kernel, TypeRange inputs) {
  auto builder = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
  for (auto [argument, input] : llvm::zip(kernel.getArguments(), inputs)) {
    if (!tile::isElement(argument.getType()) || !cast<RankedTensorType>(input).getShape().empty())
      continue;
    argument.setType(tile::PointerType::get(argument.getType()));
    auto load =
        tile::LoadOp::create(builder, argument, arith::ConstantIntOp::create(builder, 0, 32));
    argument.replaceAllUsesExcept(load, load);
  }
  kernel.setType(
      builder.getFunctionType(kernel.front().getArgumentTypes(), kernel.getResultTypes()));
}

/// Numbers the blocks along one axis, with the grid's first varying fastest.
void flattenGrid(func::FuncOp kernel, ArrayRef<int64_t> grid) {
  kernel.walk([&](Operation* op) {
    if (!isa<tile::BlockIdOp, tile::BlockCountOp>(op)) return;
    auto position = dyn_cast<tile::BlockIdOp>(op);
    const size_t axis = position ? position.getAxis() : cast<tile::BlockCountOp>(op).getAxis();
    if (axis >= grid.size()) return;
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    const graph::Scalar block(builder, tile::BlockIdOp::create(builder));
    graph::Scalar value = block.like(grid[axis]);
    if (position) {
      value = block.apply<arith::DivUIOp>(block.like(llvm::product_of(grid.take_front(axis))))
                  .apply<arith::RemUIOp>(value);
    }
    op->getResult(0).replaceAllUsesWith(value);
    op->erase();
  });
}

/// Reads `heddle.launch`, and rewrites the kernel to take what a dispatch passes.
Result<Launch> prepare(func::FuncOp kernel) {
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
  if (launch.grid.empty())
    return invalidArgument("heddle.launch does not give the number of blocks");
  if (kernel.isExternal()) return invalidArgument("it has no body");
  if (launch.grid.size() > 1) {
    if (kernel->hasAttr(tile::kPersistent))
      return invalidArgument("a persistent kernel's grid has one axis");
    flattenGrid(kernel, launch.grid);
  }
  loadScalarInputs(kernel, launch.inputs);
  const auto bytes = llvm::map_to_vector(launch.outputs, [](Type output) {
    return cast<ShapedType>(output).getNumElements() * tile::elementBytes(output);
  });
  kernel->setAttr(kOutputBytes, DenseI64ArrayAttr::get(kernel.getContext(), bytes));
  launch.outputs.insert(launch.outputs.begin(), launch.updates.begin(), launch.updates.end());
  HEDDLE_TRY(checkFits(kernel, launch.inputs, launch.outputs, launch.sizes.size()));
  // A dispatch passes an update as an operand too, and the kernel uses only the result.
  for (const Type update : launch.updates) {
    std::ignore = kernel.insertArgument(launch.inputs.size(),
                                        tile::PointerType::get(getElementTypeOrSelf(update)), {},
                                        kernel.getLoc());
    launch.inputs.push_back(update);
  }
  return launch;
}

/// Moves `kernel` into `library`, and builds a dispatch of it.
ValueRange dispatch(ImplicitLocOpBuilder& builder, func::FuncOp kernel, const Launch& launch,
                    ValueRange operands, ModuleOp library) {
  MLIRContext* context = kernel.getContext();
  if (kernel->getParentOp() != library)
    kernel->moveBefore(library.getBody(), library.getBody()->end());
  const auto kernels = library.getOps<func::FuncOp>();
  const auto dim = [&](int64_t value) { return graph::DimAttr::get(context, Expr(value)); };
  const IntegerAttr tied = launch.updates.empty()
                               ? nullptr
                               : builder.getI64IntegerAttr(operands.size() - launch.updates.size());
  return graph::DispatchOp::create(builder, launch.outputs, operands,
                                   std::distance(kernels.begin(), llvm::find(kernels, kernel)),
                                   kernel.getName(), graph::DimsAttr::get(context, launch.sizes),
                                   dim(llvm::product_of(launch.grid)), dim(0), dim(0), tied)
      .getResults();
}

Status wrap(func::FuncOp kernel, ModuleOp library) {
  HEDDLE_ASSIGN(const Launch launch, prepare(kernel));
  ImplicitLocOpBuilder builder(kernel.getLoc(), kernel);
  auto entry = func::FuncOp::create(builder, kernel.getName(),
                                    builder.getFunctionType(launch.inputs, launch.outputs));
  builder.setInsertionPointToStart(entry.addEntryBlock());
  func::ReturnOp::create(builder, dispatch(builder, kernel, launch, entry.getArguments(), library));
  return {};
}

/// Parses one kernel into `library`, under a name that no other has.
Result<func::FuncOp> parseKernel(StringRef text, ModuleOp library) {
  std::string complaint;
  const ScopedDiagnosticHandler handler(library.getContext(), [&](Diagnostic& diagnostic) {
    llvm::raw_string_ostream(complaint) << diagnostic.getLocation() << ": " << diagnostic;
  });
  OwningOpRef<ModuleOp> parsed = parseSourceString<ModuleOp>(text, library.getContext());
  if (!parsed) return Status(StatusCode::kInvalidArgument, complaint);
  const auto kernels = parsed->getOps<func::FuncOp>();
  if (!llvm::hasSingleElement(kernels)) return invalidArgument("the text must hold one kernel");
  func::FuncOp kernel = *kernels.begin();
  kernel->remove();
  SymbolTable(library).insert(kernel);
  return kernel;
}

}  // namespace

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

Status linkTileKernels(ModuleOp program) {
  auto library = program.lookupSymbol<ModuleOp>(graph::kKernelsModule);
  SmallVector<graph::DispatchOp> launches;
  program.walk([&](graph::DispatchOp op) {
    if (op->hasAttr(flat::kKernelSource)) launches.push_back(op);
  });
  DenseMap<StringAttr, std::pair<func::FuncOp, Launch>> linked;
  for (graph::DispatchOp op : launches) {
    const auto source = op->getAttrOfType<StringAttr>(flat::kKernelSource);
    auto& [kernel, launch] = linked[source];
    if (!kernel) {
      HEDDLE_ASSIGN(kernel, parseKernel(source, library));
      HEDDLE_ASSIGN(launch, prepare(kernel));
    }
    if (!llvm::equal(op.getOperandTypes(), launch.inputs) ||
        op.getResultTypes() != launch.updates || launch.outputs != launch.updates) {
      return invalidArgument("kernel {} takes ({}), but is given ({})", kernel.getName().str(),
                             printed(launch.inputs), printed(op.getOperandTypes()));
    }
    ImplicitLocOpBuilder builder(op.getLoc(), op);
    op.replaceAllUsesWith(dispatch(builder, kernel, launch, op.getInputs(), library));
    op.erase();
  }
  return {};
}

std::string outputComments(ModuleOp kernels) {
  std::string text;
  for (func::FuncOp kernel : kernels.getOps<func::FuncOp>()) {
    const auto outputs = kernel->getAttrOfType<DenseI64ArrayAttr>(kOutputBytes);
    if (!outputs) continue;
    int64_t parameter =
        llvm::count_if(kernel.getArgumentTypes(), llvm::IsaPred<tile::PointerType>) -
        outputs.size();
    for (const int64_t bytes : outputs.asArrayRef())
      text += fmt::format("// output {} {} {}\n", kernel.getName().str(), parameter++, bytes);
  }
  return text;
}

}  // namespace heddle
