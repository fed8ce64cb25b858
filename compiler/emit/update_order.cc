#include "compiler/emit/update_order.h"

#include "compiler/dialects/graph/dialect.h"
#include "compiler/dialects/graph/hints.h"
#include "llvm/ADT/SetVector.h"

namespace heddle::emit {

using namespace mlir;
using namespace graph;

namespace {

bool isUpdate(Operation* op) {
  auto dispatch = dyn_cast<DispatchOp>(op);
  return dispatch && (dispatch.getTied() || op->hasAttr(kOverwrites));
}

/// The operations of `block` that read the memory of `value`, or that hold one that does.
void findReaders(Value value, Block& block, SmallVectorImpl<Operation*>& readers) {
  for (Operation* user : value.getUsers()) {
    if (isa<ReshapeOp, RebindOp>(user)) {
      findReaders(user->getResult(0), block, readers);
    } else if (Operation* reader = block.findAncestorOpInBlock(*user)) {
      readers.push_back(reader);
    }
  }
}

void sinkBelowReaders(DispatchOp update, Value base) {
  Block& block = *update->getBlock();
  while (isa_and_nonnull<ReshapeOp, RebindOp>(base.getDefiningOp()))
    base = base.getDefiningOp()->getOperand(0);
  SmallVector<Operation*> readers;
  findReaders(base, block, readers);
  Operation* last =
      *llvm::max_element(readers, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
  if (last == update || last->hasTrait<OpTrait::IsTerminator>()) return;

  // What uses the result in between goes along, if nothing but its operands holds it in place.
  SetVector<Operation*> moved;
  moved.insert(update);
  for (size_t i = 0; i < moved.size(); ++i) {
    for (Operation* user : moved[i]->getUsers()) {
      user = block.findAncestorOpInBlock(*user);
      if (last->isBeforeInBlock(user)) continue;
      if (llvm::is_contained(readers, user) || !isa<DispatchOp, ReshapeOp>(user)) return;
      moved.insert(user);
    }
  }
  SmallVector<Operation*> sorted = moved.takeVector();
  llvm::sort(sorted, [](Operation* a, Operation* b) { return b->isBeforeInBlock(a); });
  for (Operation* op : sorted) op->moveAfter(last);
}

/// Moves `check`, and what it needs, above `first`. Gives false if it needs an update's result.
bool hoist(Operation* check, Operation* first) {
  SetVector<Operation*> needed;
  needed.insert(check);
  for (size_t i = 0; i < needed.size(); ++i) {
    if (isUpdate(needed[i])) return false;
    for (const Value operand : needed[i]->getOperands()) {
      Operation* producer = operand.getDefiningOp();
      if (producer != nullptr && producer->getBlock() == first->getBlock() &&
          !producer->isBeforeInBlock(first))
        needed.insert(producer);
    }
  }
  SmallVector<Operation*> sorted = needed.takeVector();
  llvm::sort(sorted, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
  for (Operation* op : sorted) op->moveBefore(first);
  return true;
}

}  // namespace

ArrayRef<int64_t> overwrittenInputs(Operation* op) {
  const auto inputs = op->getAttrOfType<DenseI64ArrayAttr>(kOverwrites);
  return inputs ? inputs.asArrayRef() : ArrayRef<int64_t>();
}

void orderUpdates(Block& block) {
  for (DispatchOp op : llvm::to_vector(block.getOps<DispatchOp>())) {
    if (const auto tied = op.getTied()) sinkBelowReaders(op, op.getOperand(*tied));
    for (const int64_t input : overwrittenInputs(op)) {
      if (input >= 0) sinkBelowReaders(op, op.getOperand(input));
    }
  }
  // Checks keep their order, and pass nothing that has an effect.
  Operation* first = nullptr;
  for (Operation& op : llvm::make_early_inc_range(block)) {
    if (first == nullptr) {
      if (isUpdate(&op)) first = &op;
    } else if (isa<CheckOp>(op) ? !hoist(&op, first) : !isPure(&op) && !isa<ReadOp>(op)) {
      first = nullptr;
    }
  }
}

}  // namespace heddle::emit
