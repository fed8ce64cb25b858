#include "compiler/emit/module_tables.h"

#include "llvm/ADT/TypeSwitch.h"

namespace heddle::emit {

Result<uint64_t> ModuleTables::storeConstant(mlir::Value value) {
  const graph::HostTensor tensor = graph::evaluate(value);
  const Bytes bytes = std::as_bytes(std::span(tensor.bytes.data(), tensor.bytes.size()));
  const auto [found, isNew] = stored_.try_emplace(hashOf(bytes));
  if (isNew) {
    HEDDLE_ASSIGN(found->second, writer_.addConstant(bytes));
  }
  return found->second;
}

Status ModuleTables::addVariable(graph::VariableOp op) {
  Variable variable = {.name = op.getSymName().str(),
                       .bytes = static_cast<uint64_t>(bytesIn(op.getType()).constant())};
  if (const auto source = integersIn(op->getAttr("heddle.tensor")); source.size() == 2) {
    variable.subgraph = source[0];
    variable.tensor = source[1];
  }
  if (const mlir::ElementsAttr initial = op.getInitialAttr()) {
    mlir::OpBuilder builder(op.getContext());
    const mlir::OwningOpRef<graph::ConstantOp> constant =
        graph::ConstantOp::create(builder, op.getLoc(), initial);
    HEDDLE_ASSIGN(variable.initialOffset, storeConstant(constant.get().getResult()));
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
