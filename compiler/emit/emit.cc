#include "compiler/emit/emit.h"

#include <algorithm>

#include "compiler/emit/function_emitter.h"

namespace heddle::emit {
namespace {

using mlir::func::FuncOp;

constexpr llvm::StringLiteral kEntryAttribute = "heddle.entry";

bool isTensor(mlir::Type type) {
  const auto tensor = llvm::dyn_cast<mlir::RankedTensorType>(type);
  if (!tensor || (!tensor.hasStaticShape() && !tensor.getEncoding())) return false;
  const mlir::Type element = tensor.getElementType();
  if (element.isSignlessInteger()) {
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U}, element.getIntOrFloatBitWidth());
  }
  return element.isF16() || element.isBF16() || element.isF32() || element.isF64();
}

Status describePorts(mlir::TypeRange types, std::string_view prefix, std::vector<TensorInfo>& ports,
                     std::vector<SignaturePort>& names) {
  for (const auto [i, type] : llvm::enumerate(types)) {
    if (!isTensor(type)) return unsupported("{} {} is not a graph tensor", prefix, i);
    TensorInfo port = {.name = fmt::format("{}{}", prefix, i),
                       .type = elementTypeOf(type),
                       .shapeSignature = patternOf(graph::shapeOf(type))};
    port.shape = port.shapeSignature;
    std::ranges::replace(port.shape, kDynamicDim, 1);
    names.push_back({port.name, static_cast<uint32_t>(i)});
    ports.push_back(std::move(port));
  }
  return {};
}

bool hasStaticInputs(FuncOp function) {
  return llvm::all_of(llvm::enumerate(function.getArgumentTypes()), [&](const auto& argument) {
    const mlir::Attribute whole = function.getArgAttr(argument.index(), spmd::kWholeAttr);
    return llvm::cast<mlir::ShapedType>(wholeType(argument.value(), whole)).hasStaticShape();
  });
}

void noteLoad(FuncOp function, const Variant& variant, int64_t constantBytes, Program& program) {
  size_t first = 0;
  for (uint32_t mesh = 0; mesh < variant.mesh; ++mesh) first += program.meshes[mesh].size();
  const auto macs = integersIn(function->getAttr(spmd::kMacsAttr));
  const size_t count = program.meshes[variant.mesh].size();
  program.deviceLoads.resize(std::max(program.deviceLoads.size(), first + count));
  std::fill_n(&program.deviceLoads[first], count,
              DeviceLoad{macs.empty() ? 0 : macs[0], constantBytes,
                         static_cast<int64_t>(variant.arenaBytes)});
}

Result<std::vector<std::vector<FuncOp>>> variantsByEntry(mlir::ModuleOp program, size_t entries) {
  std::vector<std::vector<FuncOp>> variants(entries);
  for (FuncOp function : program.getOps<FuncOp>()) {
    for (int64_t entry : integersIn(function->getAttr(kEntryAttribute))) {
      if (static_cast<size_t>(entry) >= entries) return invalidArgument("no entry point {}", entry);
      std::vector<FuncOp>& others = variants[entry];
      others.insert(
          hasStaticInputs(function) ? llvm::find_if_not(others, hasStaticInputs) : others.end(),
          function);
    }
  }
  return variants;
}

}  // namespace

Result<Reflection> describeFunctions(mlir::ModuleOp program) {
  std::vector<FuncOp> functions;
  for (FuncOp function : program.getOps<FuncOp>()) {
    function->removeAttr(kEntryAttribute);
    if (!function.isPublic()) continue;
    functions.insert(function.getSymName() == "main" ? functions.begin() : functions.end(),
                     function);
  }
  if (functions.empty()) return invalidArgument("the program has no public function");

  Reflection reflection;
  for (FuncOp function : functions) {
    const auto index = static_cast<int32_t>(reflection.entries.size());
    EntryPoint entry = {.name = function.getSymName().str(), .subgraph = index};
    Signature signature = {.key = entry.name, .entry = static_cast<uint32_t>(index)};
    HEDDLE_TRY(describePorts(function.getArgumentTypes(), "input", entry.inputs, signature.inputs)
                   .within(entry.name));
    HEDDLE_TRY(describePorts(function.getResultTypes(), "output", entry.outputs, signature.outputs)
                   .within(entry.name));
    function->setAttr(kEntryAttribute, mlir::Builder(function).getI32IntegerAttr(index));
    reflection.entries.push_back(std::move(entry));
    reflection.signatures.push_back(std::move(signature));
  }
  return reflection;
}

Status emitModule(mlir::ModuleOp program, const Reflection& reflection, ModuleDetails details,
                  const std::vector<ExecutableImage>& executables, int fd, const MappedFile& source,
                  const std::map<size_t, std::string>& refusals, std::vector<std::string> options) {
  HEDDLE_ASSIGN(const auto variants, variantsByEntry(program, reflection.entries.size()));
  ModuleWriter writer(fd);
  ModuleTables tables(writer, source);
  for (const FuncOp function : program.getOps<FuncOp>()) tables.addMeshOf(function);
  // Each mesh has a function for each variant.
  const size_t firstVariants = std::max<size_t>(tables.program.meshes.size(), 1);
  for (auto variable : program.getOps<graph::VariableOp>()) {
    HEDDLE_TRY(tables.addVariable(variable));
  }

  tables.program.options = std::move(options);
  tables.program.functions.resize(variants.size());
  for (size_t entry = 0; entry < variants.size(); ++entry) {
    if (!variants[entry].empty()) continue;
    if (!refusals.contains(entry)) return invalidArgument("an entry point has no function");
    tables.program.functions[entry].refusal = refusals.at(entry);
  }
  const auto emitVariant = [&](FuncOp function, size_t entry) -> Status {
    FunctionEmitter emitter(entry, reflection.entries[entry], tables);
    Result<Variant> variant = emitter.run(function);
    if (!variant.ok()) return variant.status().within("function " + function.getSymName().str());
    std::vector<Variant>& others = tables.program.functions[entry].variants;
    if (entry == 0 && others.size() < tables.program.meshes.size())
      noteLoad(function, *variant, emitter.constantBytes(), tables.program);
    others.push_back(*std::move(variant));
    return {};
  };
  for (size_t entry = 0; entry < variants.size(); ++entry) {
    for (FuncOp function : llvm::ArrayRef(variants[entry]).take_front(firstVariants))
      HEDDLE_TRY(emitVariant(function, entry));
  }
  // The other variants run only after a resize, and share most of their constants with the first.
  writer.beginColdConstants();
  for (size_t entry = 0; entry < variants.size(); ++entry) {
    for (FuncOp function :
         llvm::drop_begin(variants[entry], std::min(firstVariants, variants[entry].size()))) {
      HEDDLE_TRY(emitVariant(function, entry));
    }
  }

  tables.program.stepCount = tables.steps.size();
  details.steps = std::move(tables.steps);
  return writer.finish(reflection, tables.program, executables, details);
}

}  // namespace heddle::emit
