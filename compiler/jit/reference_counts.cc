// Every SSA value of an async type owns one reference, from its definition to its last use. Calls,
// returns and branches hand on a reference of their own. That is upstream's convention too, but its
// pass refuses values that pass through branches, as those that a loop carries do.
#include "compiler/jit/lowering.h"
#include "mlir/Analysis/Liveness.h"
#include "mlir/Dialect/Async/IR/Async.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"

namespace heddle::jit {
namespace {

using namespace mlir;

template <typename Op>
void changeCount(OpBuilder builder, Value value) {
  Op::create(builder, value.getLoc(), value, builder.getI64IntegerAttr(1));
}

OpBuilder builderAfter(Value value) {
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  return builder;
}

/// Gives each edge out of a choice its own block, so that what is done there is done on no other.
void splitEdges(Region& body) {
  for (Block* block : llvm::to_vector(llvm::make_pointer_range(body))) {
    Operation* choice = block->getTerminator();
    if (choice->getNumSuccessors() < 2) continue;
    auto branch = dyn_cast<BranchOpInterface>(choice);
    auto suspend = dyn_cast<async::CoroSuspendOp>(choice);
    for (BlockOperand& edge : choice->getBlockOperands()) {
      if (suspend && edge.get() != suspend.getResumeDest()) continue;
      SmallVector<Value> passed;
      if (branch) {
        MutableOperandRange operands =
            branch.getSuccessorOperands(edge.getOperandNumber()).getMutableForwardedOperands();
        passed = llvm::to_vector(operands.getAsOperandRange());
        operands.clear();
      }
      OpBuilder builder(choice);
      Block* landing = builder.createBlock(edge.get());
      cf::BranchOp::create(builder, choice->getLoc(), edge.get(), passed);
      edge.set(landing);
    }
  }
}

/// Whether the user keeps the object beyond its own execution.
bool keeps(OpOperand& use) {
  Operation* user = use.getOwner();
  if (auto store = dyn_cast<async::RuntimeStoreOp>(user)) return &use == &store.getValueMutable();
  return !isAsync(user) && !isa<arith::SelectOp>(user);
}

/// Whether the value is an object that something else owns.
bool isBorrowed(Value value) {
  Operation* source = value.getDefiningOp();
  return source != nullptr &&
         !isa<CallOpInterface, async::RuntimeCreateOp, async::RuntimeCreateGroupOp>(source);
}

/// The operation in `block` before which the value's reference ends, or null if it does not.
Operation* endOfLife(Value value, Block& block, const Liveness& liveness) {
  const LivenessBlockInfo& info = *liveness.getLiveness(&block);
  if (info.isLiveOut(value)) return nullptr;
  if (info.isLiveIn(value) || value.getParentBlock() == &block) {
    Operation* last = value.getParentBlock() == &block ? value.getDefiningOp() : nullptr;
    for (Operation* user : value.getUsers()) {
      Operation* here = block.findAncestorOpInBlock(*user);
      if (here != nullptr && (last == nullptr || last->isBeforeInBlock(here))) last = here;
    }
    if (last == nullptr) return &block.front();
    return last == block.getTerminator() ? last : last->getNextNode();
  }
  // It lived on for another edge's sake. A coroutine that is suspending will take that one later.
  Block* from = block.getSinglePredecessor();
  if (from == nullptr || !liveness.getLiveness(from)->isLiveOut(value)) return nullptr;
  auto suspend = dyn_cast<async::CoroSuspendOp>(from->getTerminator());
  return suspend && suspend.getResumeDest() != &block ? nullptr : &block.front();
}

void countReferencesIn(FunctionOpInterface function) {
  SmallVector<Value> values;
  for (Block& block : function.getFunctionBody()) {
    const auto collect = [&](ValueRange candidates) {
      llvm::copy_if(candidates, std::back_inserter(values),
                    [](Value value) { return async::isRefCounted(value.getType()); });
    };
    collect(block.getArguments());
    for (Operation& op : block) collect(op.getResults());
  }
  if (values.empty()) return;
  splitEdges(function.getFunctionBody());

  // All is planned before anything changes, since the new operations are uses too.
  const Liveness liveness(function);
  SmallVector<std::pair<Operation*, Value>> adds, drops;
  for (Value value : values) {
    for (OpOperand& use : value.getUses()) {
      if (keeps(use)) adds.emplace_back(use.getOwner(), value);
    }
    for (Block& block : function.getFunctionBody()) {
      if (Operation* end = endOfLife(value, block, liveness)) drops.emplace_back(end, value);
    }
  }
  for (auto [before, value] : adds) changeCount<async::RuntimeAddRefOp>(OpBuilder(before), value);
  for (auto [before, value] : drops) changeCount<async::RuntimeDropRefOp>(OpBuilder(before), value);
  for (Value value : values) {
    if (isBorrowed(value)) changeCount<async::RuntimeAddRefOp>(builderAfter(value), value);
  }
}

}  // namespace

void countReferences(ModuleOp module) {
  for (auto function : module.getOps<FunctionOpInterface>()) countReferencesIn(function);
}

}  // namespace heddle::jit
