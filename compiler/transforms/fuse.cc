// Carries out a FusionPlan.

#include "compiler/transforms/fusion_plan.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/outline.h"
#include "compiler/transforms/passes.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// The members and what they inline, producers first.
SmallVector<Operation*> contentsOf(const FusionGroup& group, const FusionPlan& plan) {
  SetVector<Operation*> ops(group.members.begin(), group.members.end());
  for (size_t i = 0; i < ops.size(); ++i) {
    auto primitive = cast<Primitive>(ops[i]);
    for (OpOperand& operand : primitive->getOpOperands()) {
      if (plan.isInlined(operand.get()) && !primitive.needsStored(operand.getOperandNumber()))
        ops.insert(operand.get().getDefiningOp());
    }
  }
  SmallVector<Operation*> sorted = ops.takeVector();
  llvm::sort(sorted, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
  return sorted;
}

/// Moves up whatever pure operations `op` needs and that stand below it: an epilogue's other
/// operands are often computed after its root.
void hoistOperands(Operation* op) {
  SmallVector<std::pair<Operation*, unsigned>> pending = {{op, 0}};
  while (!pending.empty()) {
    auto& [user, next] = pending.back();
    if (next == user->getNumOperands()) {
      if (user != op) user->moveBefore(op);
      pending.pop_back();
      continue;
    }
    Operation* producer = user->getOperand(next++).getDefiningOp();
    if (producer != nullptr && producer->getBlock() == op->getBlock() &&
        op->isBeforeInBlock(producer))
      pending.emplace_back(producer, 0);
  }
}

void fuse(Block& block, const FusionPlan& plan, ConstantAnalysis& constants) {
  // Gathered first: outlining rewires the operands that this follows.
  const auto contents = llvm::map_to_vector(
      plan.groups(), [&](const FusionGroup& group) { return contentsOf(group, plan); });
  SmallVector<std::pair<Value, Value>> replacements;
  for (auto [group, ops] : llvm::zip_equal(plan.groups(), contents)) {
    SmallVector<Value> results;
    for (Operation* member : group.members) {
      if (llvm::any_of(member->getUsers(),
                       [&](Operation* user) { return !llvm::is_contained(group.members, user); })) {
        results.push_back(member->getResult(0));
      }
    }
    if (results.empty()) continue;
    FusionOp fusion = outline(ops, results, group.members.front());
    for (auto [original, fused] : llvm::zip_equal(results, fusion.getResults()))
      replacements.emplace_back(original, fused);
  }
  // A folded constant may share an operand, such as an iota, with a nest. It must stay evaluable.
  SmallVector<std::pair<OpOperand*, Value>> rewired;
  for (auto [original, fused] : replacements) {
    for (OpOperand& use : original.getUses()) {
      Operation* user = use.getOwner();
      if (!isa<Primitive>(user) || !constants.isKnown(user->getResult(0)))
        rewired.emplace_back(&use, fused);
    }
  }
  for (auto [use, fused] : rewired) use->set(fused);
  eraseDeadOps(block);
  for (FusionOp fusion : llvm::to_vector(block.getOps<FusionOp>())) hoistOperands(fusion);
}

struct FusePass : NamedPass<FusePass> {
  static constexpr StringRef kName = "graph-fuse";
  static constexpr StringRef kSummary = "Group primitives into loop nests";

  explicit FusePass(bool merge) : merge(merge) {}

  void runOnOperation() override {
    // Inner blocks come first, and leave the values of outer ones as they are.
    for (Block* block : programBlocks(getOperation())) {
      eraseDeadOps(*block);
      ConstantAnalysis constants;
      fuse(*block, FusionPlan(*block, constants, merge), constants);
    }
  }

  bool merge;
};

}  // namespace

std::unique_ptr<Pass> createFusePass(bool merge) { return std::make_unique<FusePass>(merge); }

}  // namespace heddle::graph
