// Loops, branches and choices pass on a descriptor's base, sizes and strides, and it is made again
// where they arrive. Every access then has its `tile.descriptor` in sight.

#include "compiler/gpu/layout/index_facts.h"
#include "compiler/gpu/layout/passes.h"
#include "compiler/transforms/named_pass.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace heddle::gpu {

using namespace mlir;
using tile::DescriptorOp;
using tile::DescriptorType;

namespace {

constexpr auto kIsDescriptor = llvm::IsaPred<DescriptorType>;

SmallVector<Type> partTypes(TypeRange types) {
  SmallVector<Type> parts;
  for (const Type type : types) {
    auto descriptor = dyn_cast<DescriptorType>(type);
    parts.push_back(descriptor ? tile::PointerType::get(descriptor.getElementType()) : type);
    if (descriptor)
      parts.append(2 * descriptor.getShape().size(), IntegerType::get(type.getContext(), 64));
  }
  return parts;
}

SmallVector<Value> partsOf(ValueRange values) {
  SmallVector<Value> parts;
  for (const Value value : values) {
    auto descriptor = value.getDefiningOp<DescriptorOp>();
    llvm::append_range(parts, descriptor ? ValueRange(descriptor->getOperands()) : value);
  }
  return parts;
}

/// Replaces `values` by what `parts` make up.
void assemble(OpBuilder& builder, ValueRange values, ValueRange parts) {
  for (Value value : values) {
    const ValueRange own = parts.take_front(partTypes(value.getType()).size());
    parts = parts.drop_front(own.size());
    value.replaceAllUsesWith(
        kIsDescriptor(value.getType())
            ? DescriptorOp::create(builder, value.getLoc(), value.getType(), own)
            : own.front());
  }
}

void splitChoice(arith::SelectOp choice) {
  OpBuilder builder(choice);
  SmallVector<Value> parts;
  for (const auto [a, b] :
       llvm::zip_equal(partsOf(choice.getTrueValue()), partsOf(choice.getFalseValue())))
    parts.push_back(arith::SelectOp::create(builder, choice.getLoc(), choice.getCondition(), a, b));
  assemble(builder, choice.getResult(), parts);
  choice.erase();
}

Operation* splitControl(Operation* op) {
  OpBuilder builder(op);
  OperationState state(op->getLoc(), op->getName(), partsOf(op->getOperands()),
                       partTypes(op->getResultTypes()), op->getAttrs());
  for (Region& region : op->getRegions()) state.addRegion()->takeBody(region);
  Operation* split = builder.create(state);
  assemble(builder, op->getResults(), split->getResults());
  op->erase();
  for (Region& region : split->getRegions()) {
    if (region.empty()) continue;
    Block& block = region.front();
    const unsigned count = block.getNumArguments();
    for (const Type type : partTypes(block.getArgumentTypes()))
      block.addArgument(type, split->getLoc());
    builder.setInsertionPointToStart(&block);
    assemble(builder, block.getArguments().take_front(count),
             block.getArguments().drop_front(count));
    block.eraseArguments(0, count);
  }
  return split;
}

/// In order, so that each descriptor is made by a `tile.descriptor` by the time that it is passed.
void split(Block& block) {
  for (Operation& next : llvm::make_early_inc_range(block)) {
    Operation* op = &next;
    const bool passes = llvm::any_of(op->getOperandTypes(), kIsDescriptor) ||
                        llvm::any_of(op->getResultTypes(), kIsDescriptor);
    if (passes && isa<arith::SelectOp>(op)) {
      splitChoice(cast<arith::SelectOp>(op));
      continue;
    }
    if (passes && isa<scf::YieldOp, scf::ConditionOp>(op))
      op->setOperands(partsOf(op->getOperands()));
    if (passes && isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op)) op = splitControl(op);
    for (Region& region : op->getRegions()) llvm::for_each(region, split);
  }
}

/// What all the alternatives share need not travel, and TMA wants to see a stride of 1.
void keepCommonPart(OpOperand& part) {
  SmallVector<Value> all = alternativesOf(part.get());
  Operation* descriptor = part.getOwner();
  const std::optional<int64_t> constant = getConstantIntValue(all.front());
  if (all.size() == 1 && all.front().getParentRegion()->isAncestor(descriptor->getParentRegion())) {
    part.set(all.front());
  } else if (constant &&
             llvm::all_of(all, [&](Value one) { return getConstantIntValue(one) == constant; })) {
    OpBuilder builder(descriptor);
    part.set(arith::ConstantIntOp::create(builder, descriptor->getLoc(), *constant, 64));
  }
}

struct CarryDescriptorsPass : NamedPass<CarryDescriptorsPass> {
  static constexpr StringLiteral kName = "tile-carry-descriptors";
  static constexpr StringLiteral kSummary = "Has control flow pass descriptors on in parts";

  CarryDescriptorsPass() {}  // NOLINT(modernize-use-equals-default): not an aggregate

  void runOnOperation() override {
    // tile-check refuses any other source of a descriptor.
    const WalkResult foreign = getOperation().walk([](Operation* op) {
      auto kernel = dyn_cast<func::FuncOp>(op);
      const bool isForeign =
          !isa<DescriptorOp, arith::SelectOp, scf::ForOp, scf::IfOp, scf::WhileOp>(op) &&
          llvm::any_of(
              kernel ? TypeRange(kernel.getArgumentTypes()) : TypeRange(op->getResultTypes()),
              kIsDescriptor);
      return isForeign ? WalkResult::interrupt() : WalkResult::advance();
    });
    if (foreign.wasInterrupted() || !getOperation().getBody().hasOneBlock()) return;
    split(getOperation().front());
    getOperation().walk([](DescriptorOp descriptor) {
      llvm::for_each(descriptor->getOpOperands(), keepCommonPart);
    });
  }
};

}  // namespace

std::unique_ptr<Pass> createCarryDescriptorsPass() {
  return std::make_unique<CarryDescriptorsPass>();
}

}  // namespace heddle::gpu
