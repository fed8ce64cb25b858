#include "compiler/gpu/specialize/variables.h"

#include "llvm/ADT/SetVector.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle::gpu {

using namespace mlir;

Variables::Id Variables::declare(Value initial) {
  initial_.push_back(initial);
  return initial_.size() - 1;
}

Value Variables::get(ImplicitLocOpBuilder& builder, Id variable) {
  auto op = UnrealizedConversionCastOp::create(builder, initial_[variable].getType(), ValueRange());
  gets_[op] = variable;
  return op.getResult(0);
}

void Variables::set(ImplicitLocOpBuilder& builder, Id variable, Value value) {
  sets_[UnrealizedConversionCastOp::create(builder, TypeRange(), value)] = variable;
}

void Variables::promote(Block& body) {
  Values current = initial_;
  promote(body, current);
}

void Variables::promote(Block& block, Values& current) {
  for (Operation& op : llvm::make_early_inc_range(block)) {
    if (const auto get = gets_.find(&op); get != gets_.end()) {
      op.getResult(0).replaceAllUsesWith(current[get->second]);
      gets_.erase(get);
      op.erase();
    } else if (const auto set = sets_.find(&op); set != sets_.end()) {
      current[set->second] = op.getOperand(0);
      sets_.erase(set);
      op.erase();
    } else if (op.getNumRegions() != 0) {
      carryThrough(&op, current);
    }
  }
}

void Variables::carryThrough(Operation* op, Values& current) {
  llvm::SetVector<Id> assigned;
  if (isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op)) {
    op->walk([&](Operation* nested) {
      if (const auto set = sets_.find(nested); set != sets_.end()) assigned.insert(set->second);
    });
  }
  const bool isLoop = !isa<scf::IfOp>(op);
  OpBuilder builder(op);
  for (Region& region : op->getRegions()) {
    if (region.empty()) {
      if (assigned.empty()) continue;
      scf::IfOp::ensureTerminator(region, builder, op->getLoc());
    }
    Block& block = region.front();
    Values inside = current;
    if (isLoop) {
      for (const Id id : assigned)
        inside[id] = block.addArgument(current[id].getType(), op->getLoc());
    }
    promote(block, inside);
    for (const Id id : assigned)
      block.back().insertOperands(block.back().getNumOperands(), inside[id]);
  }
  if (assigned.empty()) return;

  OperationState state(op->getLoc(), op->getName(), op->getOperands(), op->getResultTypes(),
                       op->getAttrs());
  for (const Id id : assigned) {
    if (isLoop) state.addOperands(current[id]);
    state.addTypes(current[id].getType());
  }
  for (Region& region : op->getRegions()) state.addRegion()->takeBody(region);
  Operation* wider = builder.create(state);
  op->replaceAllUsesWith(wider->getResults().drop_back(assigned.size()));
  op->erase();
  for (auto [id, result] :
       llvm::zip_equal(assigned, wider->getResults().take_back(assigned.size())))
    current[id] = result;
}

}  // namespace heddle::gpu
