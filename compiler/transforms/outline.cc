#include "compiler/transforms/outline.h"

#include "llvm/ADT/SetVector.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

namespace heddle::graph {

using namespace mlir;

FusionOp outline(ArrayRef<Operation*> ops, ValueRange results, Operation* place) {
  const DenseSet<Operation*> inside(ops.begin(), ops.end());
  SetVector<Value> inputs;
  SmallVector<Location> locations;
  for (Operation* op : ops) {
    locations.push_back(op->getLoc());
    for (const Value operand : op->getOperands().drop_front(isa<ScatterOp>(op) ? 1 : 0)) {
      if (!inside.contains(operand.getDefiningOp())) inputs.insert(operand);
    }
  }

  OpBuilder builder(place);
  const Location location = builder.getFusedLoc(locations);
  auto fusion = FusionOp::create(builder, location, results.getTypes(), inputs.getArrayRef());
  Block* body = builder.createBlock(&fusion.getBody());
  IRMapping mapping;
  for (const Value input : inputs)
    mapping.map(input, body->addArgument(input.getType(), input.getLoc()));
  for (Operation* op : ops) {
    Operation* copy = builder.clone(*op, mapping);
    if (!isa<ScatterOp>(op)) continue;
    // The base may be updated in place, so nothing else reads it through the same argument.
    const Value base = op->getOperand(0);
    fusion.getInputsMutable().append(base);
    copy->setOperand(0, body->addArgument(base.getType(), base.getLoc()));
  }
  YieldOp::create(builder, location, llvm::map_to_vector(results, [&](Value result) {
                    return mapping.lookup(result);
                  }));
  return fusion;
}

SmallVector<Block*> programBlocks(Operation* root) {
  SmallVector<Block*> blocks;
  root->walk([&](Block* block) {
    if (!isa<Primitive, FusionOp>(block->getParentOp())) blocks.push_back(block);
  });
  return blocks;
}

llvm::hash_code structureHash(Operation* root) {
  llvm::hash_code hash = 0;
  root->walk([&](Operation* op) {
    hash = llvm::hash_combine(
        hash, OperationEquivalence::computeHash(op, OperationEquivalence::ignoreHashValue,
                                                OperationEquivalence::ignoreHashValue,
                                                OperationEquivalence::IgnoreLocations));
  });
  return hash;
}

void eraseDeadOps(Block& block) {
  // An epilogue's fusion stands above operands of its own, so one sweep may not reach them all.
  for (bool erased = true; erased;) {
    erased = false;
    for (Operation& op : llvm::make_early_inc_range(llvm::reverse(block))) {
      if (!isOpTriviallyDead(&op)) continue;
      op.erase();
      erased = true;
    }
  }
}

}  // namespace heddle::graph
