#include "compiler/sharding/layouts.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace heddle::sharding {

using namespace mlir;
using namespace graph;
using namespace spmd;

namespace {

std::optional<Layout> unwrap(Attribute attribute) {
  auto layout = dyn_cast_or_null<LayoutAttr>(attribute);
  return layout ? std::optional(layout.getValue()) : std::nullopt;
}

std::optional<Layout> carriedBy(Operation* op, size_t index) {
  auto layouts = op->getAttrOfType<ArrayAttr>(kCarriedAttr);
  return layouts ? unwrap(layouts[index]) : std::nullopt;
}

/// Adds the axes of the reduced factors to those that are pending.
void addReducedAxes(Operation* op, const Layout& split, Layout& layout) {
  for (const Layout::Axes& axes : llvm::drop_begin(split.dims, rankOf(op->getResult(0))))
    llvm::append_range(layout.sumAxes, axes);
  llvm::sort(layout.sumAxes);
}

}  // namespace

Layout resultLayout(Operation* op, const Layout& split) {
  Layout layout = split;
  layout.dims.resize(rankOf(op->getResult(0)));
  // Only a sum can wait. Any other combination is finished at once.
  if (combinerOf(op) == Combiner::Add) addReducedAxes(op, split, layout);
  return layout;
}

Layout operandLayout(Operation* op, const Splitting& splitting, const Layout& split,
                     size_t operand) {
  Layout layout = Layout::replicated(split.mesh, rankOf(op->getOperand(operand)));
  layout.sumAxes = split.sumAxes;
  for (const SplitRule& rule : splitting.rules) {
    if (const int dim = rule.operands[operand].dim; dim != Footprint::kWhole)
      llvm::append_range(layout.dims[dim], split.dims[rule.factor]);
  }
  if (auto splittable = dyn_cast<Splittable>(op); splittable && splittable.isAddend(operand))
    addReducedAxes(op, split, layout);
  return layout;
}

std::optional<Layout> layoutOf(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation* owner = argument.getOwner()->getParentOp();
    const size_t index = argument.getArgNumber();
    if (auto function = dyn_cast<func::FuncOp>(owner))
      return unwrap(function.getArgAttr(index, kLayoutAttr));
    const bool isAfter = argument.getParentRegion()->getRegionNumber() == 1;
    return carriedBy(owner, (isAfter ? owner->getNumOperands() : 0) + index);
  }
  Operation* op = value.getDefiningOp();
  if (auto reshard = dyn_cast<ReshardOp>(op)) return reshard.getLayout().getValue();
  if (auto split = op->getAttrOfType<LayoutAttr>(kSplitAttr))
    return resultLayout(op, split.getValue());
  const size_t index = cast<OpResult>(value).getResultNumber();
  return carriedBy(op, (isa<scf::WhileOp>(op) ? op->getNumOperands() : 0) + index);
}

std::optional<Layout> layoutFor(OpOperand& use) {
  if (!isTensor(use.get())) return std::nullopt;
  Operation* op = use.getOwner();
  const size_t index = use.getOperandNumber();
  if (auto reshard = dyn_cast<ReshardOp>(op)) return reshard.getLayout().getValue();
  if (auto split = op->getAttrOfType<LayoutAttr>(kSplitAttr))
    return operandLayout(op, Splitting::of(op), split.getValue(), index);
  Operation* parent = op->getParentOp();
  if (isa<func::ReturnOp>(op))
    return unwrap(cast<func::FuncOp>(parent).getResultAttr(index, kLayoutAttr));
  if (isa<scf::ConditionOp>(op)) return carriedBy(parent, parent->getNumOperands() + index - 1);
  return carriedBy(isa<scf::YieldOp>(op) ? parent : op, index);
}

Layout effective(Layout layout) {
  const auto isTrivial = [&](int axis) { return layout.mesh.axes()[axis].size == 1; };
  for (Layout::Axes& axes : layout.dims) std::erase_if(axes, isTrivial);
  std::erase_if(layout.sumAxes, isTrivial);
  return layout;
}

bool usesAxis(const Layout& layout, int axis) {
  return llvm::is_contained(layout.sumAxes, axis) ||
         llvm::any_of(layout.dims, [&](auto& axes) { return llvm::is_contained(axes, axis); });
}

void forEachOperation(func::FuncOp function, function_ref<void(Operation*)> visit) {
  function.getBody().walk<WalkOrder::PreOrder>([&](Operation* op) {
    visit(op);
    return isa<Primitive>(op) ? WalkResult::skip() : WalkResult::advance();
  });
}

DenseSet<Value> findConstants(func::FuncOp function) {
  DenseSet<Value> constants;
  forEachOperation(function, [&](Operation* op) {
    if (isa<ConstantOp, SizesOp, Primitive>(op) &&
        llvm::all_of(op->getOperands(), [&](Value operand) { return constants.contains(operand); }))
      constants.insert(op->getResult(0));
  });
  return constants;
}

}  // namespace heddle::sharding
