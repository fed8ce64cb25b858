#include "compiler/batching/variance.h"

#include "compiler/dialects/graph/marks.h"
#include "core/module/linalg_calls.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace heddle::batching {

using namespace mlir;
using namespace graph;

bool isFactorization(Operation* op) {
  auto call = dyn_cast<CallOp>(op);
  return call && llvm::is_contained({calls::kLinalgUnary, calls::kLinalgBinary},
                                    std::string_view(call.getCallee()));
}

Variance::Variance(Block& block, const Batch& batch) : block_(block), axis_(batch.axis) {
  for (auto [argument, isBatched] : llvm::zip_equal(block.getArguments(), batch.arguments)) {
    if (isBatched) mark(argument);
  }
  block.walk([&](Operation* op) {
    if (isCollective(op, kSpread)) mark(op->getResults());
    if (isCollective(op, kSpread) || isCollective(op, kCollect) ||
        (isa<CallOp, WriteOp>(op) && !isFactorization(op)))
      affect(op);
  });
  while (!unfollowed_.empty()) {
    for (OpOperand& use : unfollowed_.pop_back_val().getUses()) follow(use);
  }
}

bool Variance::isCollective(Operation* op, StringRef name) const {
  auto composite = dyn_cast<CompositeOp>(op);
  return composite && composite.getName() == name &&
         op->getAttrOfType<IntegerAttr>(kBatchAxis).getInt() == axis_;
}

void Variance::mark(ValueRange values) {
  for (const Value value : values) {
    if (batched_.insert(value).second) unfollowed_.push_back(value);
  }
}

void Variance::affect(Operation* op) {
  if (!affected_.insert(op).second) return;
  if (op->getBlock() != &block_) affect(op->getParentOp());
  const auto alike = op->getAttrOfType<IntegerAttr>(kBatchedAlike);
  if (!alike) return;
  mark(op->getRegion(0).getArguments().take_front(alike.getInt()));
  mark(op->getResults());
  for (Operation& inner : op->getRegion(0).front()) {
    if (inner.hasAttr(kBatchedAlike)) affect(&inner);
  }
}

void Variance::follow(OpOperand& use) {
  Operation* op = use.getOwner();
  const unsigned position = use.getOperandNumber();
  affect(op);
  if (isCollective(op, kCollect) || isCollective(op, kSpread)) return;
  if (isa<CompositeOp>(op)) return mark(op->getRegion(0).getArgument(position));
  if (auto loop = dyn_cast<scf::WhileOp>(op)) return mark(loop.getBeforeArguments()[position]);
  if (!op->hasTrait<OpTrait::IsTerminator>()) return mark(op->getResults());
  if (op->getBlock() == &block_) return;

  auto loop = dyn_cast<scf::WhileOp>(op->getParentOp());
  if (!loop) return mark(op->getParentOp()->getResult(position));
  if (isa<scf::YieldOp>(op)) return mark(loop.getBeforeArguments()[position]);
  if (position > 0)
    return mark({loop.getAfterArguments()[position - 1], loop.getResult(position - 1)});
  // The examples stop at different times, and so differ in all that the loop changes.
  for (auto [carried, next] : llvm::zip_equal(loop.getBeforeArguments(), loop.getYieldedValues())) {
    const auto same = dyn_cast<BlockArgument>(next);
    if (!same || same.getOwner() != loop.getAfterBody() ||
        same.getArgNumber() != carried.getArgNumber())
      mark(carried);
  }
}

}  // namespace heddle::batching
