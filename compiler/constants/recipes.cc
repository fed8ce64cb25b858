#include "compiler/constants/recipes.h"

#include "compiler/constants/constants.h"
#include "compiler/constants/post_order.h"
#include "mlir/IR/DialectResourceBlobManager.h"

namespace heddle::graph {

using namespace mlir;

const void* identityOf(ConstantOp constant) {
  auto resource = dyn_cast<DenseResourceElementsAttr>(constant.getValue());
  return resource ? resource.getData().data() : constant.getValue().getAsOpaquePointer();
}

size_t Recipes::numberOf(Value value) {
  const auto number = [&](Value result, ArrayRef<size_t> operands) {
    std::vector<uintptr_t> recipe = {operands.size()};
    llvm::append_range(recipe, operands);
    DenseMap<Value, size_t> scalars;
    // Names, attributes and types are unique in a context, so their addresses stand for them.
    const auto add = [&](const void* part) { recipe.push_back(reinterpret_cast<uintptr_t>(part)); };
    result.getDefiningOp()->walk<WalkOrder::PreOrder>([&](Operation* op) {
      auto constant = dyn_cast<ConstantOp>(op);
      add(op->getName().getAsOpaquePointer());
      add(constant ? identityOf(constant) : op->getAttrDictionary().getAsOpaquePointer());
      for (const Type type : op->getResultTypes()) add(type.getAsOpaquePointer());
      if (op == result.getDefiningOp()) return;
      for (const Value operand : op->getOperands()) {
        auto argument = dyn_cast<BlockArgument>(operand);
        recipe.push_back(argument ? argument.getArgNumber() : operands.size() + scalars[operand]);
      }
      for (const Value scalar : op->getResults()) scalars.try_emplace(scalar, scalars.size());
    });
    return numbers_.try_emplace(std::move(recipe), numbers_.size()).first->second;
  };
  return computeBottomUp(value, known_, [](Value) { return true; }, number);
}

}  // namespace heddle::graph
