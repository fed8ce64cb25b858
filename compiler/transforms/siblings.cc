#include "compiler/transforms/siblings.h"

#include "compiler/transforms/outline.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// Moves the constants and reshapes that `op` reads above `place`. Fails if it reads a kernel's
/// result that comes later.
bool hoistOperands(Operation* op, Operation* place) {
  return llvm::all_of(op->getOperands(), [&](Value operand) {
    Operation* producer = operand.getDefiningOp();
    if (producer == nullptr || producer->getBlock() != place->getBlock() ||
        producer->isBeforeInBlock(place))
      return true;
    // A branch or a loop may read more than its operands.
    const bool captures = producer->getNumRegions() != 0 && !isa<MapOp>(producer);
    if (captures || !hoistOperands(producer, place)) return false;
    producer->moveBefore(place);
    return true;
  });
}

void joinInBlock(Block& block, size_t most, function_ref<bool(FusionOp, FusionOp)> areSiblings) {
  SmallVector<FusionOp> fusions(block.getOps<FusionOp>());
  for (size_t first = 0; first < fusions.size(); ++first) {
    if (!fusions[first] || !areSiblings(fusions[first], fusions[first])) continue;
    SmallVector<Operation*> members = {fusions[first]};
    Operation* reached = fusions[first];
    for (FusionOp& next : MutableArrayRef(fusions).drop_front(first + 1).take_front(2 * most)) {
      if (!next) continue;
      // Effects bind and constrain symbols, so nothing moves above them.
      while (reached != next && isPure(reached)) reached = reached->getNextNode();
      if (reached != next || members.size() == most) break;
      if (areSiblings(fusions[first], next) && hoistOperands(next, members.front()))
        members.push_back(std::exchange(next, {}));
    }
    if (members.size() < 2) continue;
    SmallVector<Value> results;
    for (Operation* member : members) llvm::append_range(results, member->getResults());
    FusionOp joined = outline(members, results, members.front());
    for (auto [before, after] : llvm::zip_equal(results, joined.getResults()))
      before.replaceAllUsesWith(after);
    for (Operation* member : members) member->erase();
  }
}

}  // namespace

void joinSiblings(Operation* root, size_t most,
                  function_ref<bool(FusionOp, FusionOp)> areSiblings) {
  for (Block* block : programBlocks(root)) joinInBlock(*block, most, areSiblings);
}

}  // namespace heddle::graph
