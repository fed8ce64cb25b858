#include "compiler/emit/module_tables.h"

#include "compiler/constants/per_device.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace heddle::emit {

Result<uint64_t> ModuleTables::storeConstant(const graph::HostTensor& tensor) {
  const Bytes bytes = std::as_bytes(std::span(tensor.bytes.data(), tensor.bytes.size()));
  const auto [found, isNew] = stored_.try_emplace(hashOf(bytes));
  if (isNew) {
    HEDDLE_ASSIGN(found->second, writer_.addConstant(bytes));
  }
  // Otherwise all the weights that were read would stay resident, and more around each block.
  constexpr size_t kWorthEvicting = 1 << 20;
  if (bytes.size() >= kWorthEvicting) source_.evict(source_.bytes());
  return found->second;
}

Result<uint64_t> ModuleTables::storeConstant(mlir::Value value) {
  const auto [found, isNew] = offsetsByRecipe_.try_emplace(recipes_.numberOf(value));
  if (isNew) {
    HEDDLE_ASSIGN(found->second, storeConstant(graph::evaluate(value)));
  }
  return found->second;
}

void ModuleTables::addMeshOf(mlir::Operation* function) {
  const auto mark = function->getAttrOfType<spmd::LayoutAttr>(spmd::kMeshAttr);
  if (!mark || llvm::is_contained(program.meshes, mark.getValue().mesh)) return;
  const Mesh& mesh = mark.getValue().mesh;
  std::vector<int32_t> ids;
  for (const int64_t position : integersIn(function->getAttr(graph::kLocalDevicesAttr))) {
    if (position >= 0 && position < mesh.size()) ids.push_back(mesh.ids()[position]);
  }
  program.meshes.push_back(mesh.withLocalIds(ids));
}

Result<uint32_t> ModuleTables::meshIndex(const Mesh& mesh) const {
  const auto found = llvm::find(program.meshes, mesh);
  if (found == program.meshes.end()) return invalidArgument("no function runs on {}", mesh.str());
  return static_cast<uint32_t>(found - program.meshes.begin());
}

Status ModuleTables::storeBlocks(const graph::HostTensor& whole, Variable& variable) {
  const Layout& layout = *variable.layout;
  const Shape extents = layout.blockShape(variable.shape);
  const Shape origin(extents.size());
  HEDDLE_ASSIGN(const uint32_t mesh, meshIndex(layout.mesh));
  for (const int32_t position : program.meshes[mesh].localPositions()) {
    std::vector<char> block(variable.bytes);
    const Region shard = layout.shard(variable.shape, position);
    if (layout.mesh.memberOf(position, layout.sumAxes) == 0) {
      copyBox(shard.extents, graph::bytesOf(whole.type.getElementType()),
              reinterpret_cast<std::byte*>(block.data()), {extents, origin},
              reinterpret_cast<const std::byte*>(whole.bytes.data()),
              {variable.shape, shard.start});
    }
    HEDDLE_ASSIGN(variable.deviceOffsets.emplace_back(), storeConstant({.bytes = block}));
  }
  return {};
}

Status ModuleTables::addVariable(graph::VariableOp op) {
  Variable variable = {.name = op.getSymName().str(),
                       .bytes = static_cast<uint64_t>(bytesIn(op.getType()).constant())};
  if (const auto source = integersIn(op->getAttr("heddle.tensor")); source.size() == 2) {
    variable.subgraph = source[0];
    variable.tensor = source[1];
  }
  mlir::ElementsAttr initial = op.getInitialAttr();
  if (const auto layout = op->getAttrOfType<spmd::LayoutAttr>(spmd::kLayoutAttr)) {
    variable.layout = layout.getValue();
    variable.shape =
        patternOf(graph::shapeOf(wholeType(op.getType(), op->getAttr(spmd::kWholeAttr))));
    variable.type = elementTypeOf(op.getType());
    initial = op->getAttrOfType<mlir::ElementsAttr>(spmd::kInitialAttr);
  }
  if (initial) {
    mlir::OpBuilder builder(op.getContext());
    const mlir::OwningOpRef<graph::ConstantOp> constant =
        graph::ConstantOp::create(builder, op.getLoc(), initial);
    const graph::HostTensor whole = graph::evaluate(constant.get().getResult());
    if (variable.layout) {
      HEDDLE_TRY(storeBlocks(whole, variable));
    } else {
      HEDDLE_ASSIGN(variable.initialOffset, storeConstant(whole));
    }
  }
  variables_[op.getSymName()] = program.variables.size();
  program.variables.push_back(std::move(variable));
  return {};
}

uint32_t ModuleTables::message(llvm::StringRef text) {
  const auto [found, isNew] = messages_.try_emplace(text, program.messages.size());
  if (isNew) program.messages.push_back(text.str());
  return found->second;
}

llvm::SmallVector<int64_t> integersIn(mlir::Attribute attribute) {
  llvm::SmallVector<int64_t> numbers;
  if (!attribute) return numbers;
  llvm::TypeSwitch<mlir::Attribute>(attribute)
      .Case([&](mlir::IntegerAttr one) { numbers.push_back(one.getValue().getSExtValue()); })
      .Case<mlir::DenseI8ArrayAttr, mlir::DenseI32ArrayAttr, mlir::DenseI64ArrayAttr>(
          [&](auto array) { llvm::append_range(numbers, array.asArrayRef()); })
      .Case([&](mlir::ArrayAttr array) {
        for (mlir::Attribute item : array) numbers.append(integersIn(item));
      });
  return numbers;
}

std::vector<std::string> sourceOperators(mlir::Location location) {
  llvm::SetVector<llvm::StringRef> names;
  location->walk([&](mlir::Location part) {
    if (const auto named = llvm::dyn_cast<mlir::NameLoc>(part)) names.insert(named.getName());
    return mlir::WalkResult::advance();
  });
  return {names.begin(), names.end()};
}

mlir::Type wholeType(mlir::Type type, mlir::Attribute stated) {
  const auto whole = llvm::dyn_cast_if_present<mlir::TypeAttr>(stated);
  return whole ? whole.getValue() : type;
}

Expr bytesIn(mlir::Type tensor) {
  const mlir::Type element = llvm::cast<mlir::ShapedType>(tensor).getElementType();
  return product(graph::shapeOf(tensor)) * graph::bytesOf(element);
}

ElementType elementTypeOf(mlir::Type tensor) {
  const mlir::Type element = llvm::cast<mlir::ShapedType>(tensor).getElementType();
  if (element.isInteger(1)) return ElementType::kBool;
  if (element.isBF16()) return ElementType::kBFloat16;
  const std::string_view kind = element.isInteger() ? "int" : "float";
  return *parseElementType(fmt::format("{}{}", kind, element.getIntOrFloatBitWidth()));
}

Result<Extents> visibleShape(mlir::Type tensor, ElementType type) {
  Extents shape = graph::shapeOf(tensor);
  int bits = bitsOf(elementTypeOf(tensor));
  if ((type == ElementType::kComplex64 || type == ElementType::kComplex128) && !shape.empty() &&
      shape.back() == 2) {
    shape.pop_back();
    bits *= 2;
  }
  if (bits != (type == ElementType::kString ? 32 : bitsOf(type))) {
    return unsupported("a {} tensor cannot be passed as {}", nameOf(type),
                       nameOf(elementTypeOf(tensor)));
  }
  return shape;
}

Shape patternOf(llvm::ArrayRef<Expr> shape) {
  Shape pattern;
  for (const Expr& dim : shape) pattern.push_back(dim.asConstant().value_or(kDynamicDim));
  return pattern;
}

}  // namespace heddle::emit
