#include "compiler/gpu/specialize/slice.h"

#include "compiler/gpu/specialize/partition.h"
#include "mlir/Transforms/RegionUtils.h"

namespace heddle::gpu {

using namespace mlir;

Operation* ownerOf(Value value) {
  Operation* op = value.getDefiningOp();
  return op != nullptr ? op : value.getParentBlock()->getParentOp();
}

OperandRange controlOperandsOf(Operation* op) {
  return op->getOperands().take_front(isa<scf::ForOp>(op) ? 3 : 1);
}

SmallVector<OpOperand*, 2> incomingOf(Value value) {
  const auto result = dyn_cast<OpResult>(value);
  if (auto loop = dyn_cast<scf::ForOp>(ownerOf(value))) {
    if (value == loop.getInductionVar()) return {};
    const BlockArgument carried =
        result ? loop.getRegionIterArg(result.getResultNumber()) : cast<BlockArgument>(value);
    return {loop.getTiedLoopInit(carried), loop.getTiedLoopYieldedValue(carried)};
  }
  if (auto branch = dyn_cast<scf::IfOp>(ownerOf(value))) {
    return {&branch.thenYield()->getOpOperand(result.getResultNumber()),
            &branch.elseYield()->getOpOperand(result.getResultNumber())};
  }
  return {};
}

void Slice::add(Operation* op) {
  visit(op);
  drain();
}

void Slice::add(Value value) {
  pending_.push_back(value);
  drain();
}

void Slice::addEffects(function_ref<bool(Operation*)> isWanted) {
  forEachOp(scope_, [&](Operation* op) {
    if (!isa<scf::ForOp, scf::IfOp>(op) && !wouldOpBeTriviallyDead(op) && isWanted(op)) add(op);
  });
}

void Slice::drain() {
  while (!pending_.empty()) visit(pending_.pop_back_val());
}

void Slice::visit(Value value) {
  Operation* owner = ownerOf(value);
  if (scope_.findAncestorOpInBlock(*owner) == nullptr || !values_.insert(value).second) return;
  visit(owner);
  for (OpOperand* incoming : incomingOf(value)) {
    pending_.push_back(incoming->get());
    // A loop's argument and result are kept together.
    if (auto loop = dyn_cast<scf::ForOp>(incoming->getOwner()))
      values_.insert(loop.getTiedLoopResult(incoming));
  }
}

void Slice::visit(Operation* op) {
  if (!ops_.insert(op).second) return;
  if (isa<scf::ForOp, scf::IfOp>(op)) {
    llvm::append_range(pending_, controlOperandsOf(op));
  } else {
    llvm::append_range(pending_, op->getOperands());
    visitUsedValuesDefinedAbove(op->getRegions(),
                                [&](OpOperand* use) { pending_.push_back(use->get()); });
  }
  if (op->getBlock() != &scope_) visit(op->getParentOp());
}

void Slice::clone(OpBuilder& builder, IRMapping& mapping) const { clone(scope_, builder, mapping); }

void Slice::clone(Block& block, OpBuilder& builder, IRMapping& mapping) const {
  for (Operation& op : block) {
    if (!contains(&op)) continue;
    if (isa<scf::ForOp, scf::IfOp>(op)) {
      cloneControl(&op, builder, mapping);
    } else {
      builder.clone(op, mapping);
    }
  }
}

void Slice::cloneControl(Operation* op, OpBuilder& builder, IRMapping& mapping) const {
  SmallVector<unsigned> kept;
  for (const OpResult result : op->getResults()) {
    if (values_.contains(result)) kept.push_back(result.getResultNumber());
  }
  auto loop = dyn_cast<scf::ForOp>(op);
  OperationState state(op->getLoc(), op->getName(), {}, {}, op->getAttrs());
  for (const Value control : controlOperandsOf(op))
    state.addOperands(mapping.lookupOrDefault(control));
  for (const unsigned i : kept) {
    if (loop) state.addOperands(mapping.lookupOrDefault(loop.getInitArgs()[i]));
    state.addTypes(op->getResult(i).getType());
  }
  for (Region& region : op->getRegions()) {
    Region* copy = state.addRegion();
    if (region.empty()) continue;
    Block& block = copy->emplaceBlock();
    const auto pass = [&](Value argument) {
      mapping.map(argument, block.addArgument(argument.getType(), argument.getLoc()));
    };
    if (loop) {
      pass(loop.getInductionVar());
      for (const unsigned i : kept) pass(loop.getRegionIterArg(i));
    }
    OpBuilder inside(op->getContext());
    inside.setInsertionPointToEnd(&block);
    clone(region.front(), inside, mapping);
    SmallVector<Value> yielded;
    for (const unsigned i : kept)
      yielded.push_back(mapping.lookupOrDefault(region.front().back().getOperand(i)));
    scf::YieldOp::create(inside, op->getLoc(), yielded);
  }
  Operation* copy = builder.create(state);
  for (auto [i, result] : llvm::zip_equal(kept, copy->getResults()))
    mapping.map(op->getResult(i), result);
}

}  // namespace heddle::gpu
