// Neighbouring products that do not depend on each other share a launch. Each keeps its own
// epilogue, which one product of their joined weights could not.

#include "compiler/dialects/cuda/dialect.h"
#include "compiler/gpu/kernels/passes.h"
#include "compiler/nests/stage.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/outline.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr size_t kMaxSiblings = 4;
constexpr size_t kMaxLookAhead = 8;

/// Null unless the fusion is one product, with no borders to fill.
Operation* productIn(FusionOp fusion) {
  if (!fusion.getOps<FusionOp>().empty() || !fusion.getOps<PadOp>().empty()) return nullptr;
  Operation* anchor = Stage(fusion).anchor();
  return isa_and_nonnull<GemmOp, GemvOp>(anchor) && sizeOf(anchor->getResult(0)) != 0 ? anchor
                                                                                      : nullptr;
}

/// On tensor cores they must take the same tiles, to share their buffers. Those of a window depend
/// on how its input is stored.
bool areSiblings(Operation* a, Operation* b) {
  if (a->getName() != b->getName()) return false;
  auto gemm = dyn_cast<GemmOp>(a);
  return !gemm || (product(toExtents(gemm.getWindow())) == 1 &&
                   a->getAttrDictionary() == b->getAttrDictionary() &&
                   llvm::equal(a->getOperandTypes(), b->getOperandTypes()) &&
                   a->getResult(0).getType() == b->getResult(0).getType());
}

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

void joinSiblings(Block& block) {
  SmallVector<FusionOp> fusions(block.getOps<FusionOp>());
  for (size_t first = 0; first < fusions.size(); ++first) {
    Operation* product = fusions[first] ? productIn(fusions[first]) : nullptr;
    if (product == nullptr) continue;
    SmallVector<Operation*> members = {fusions[first]};
    Operation* reached = fusions[first];
    for (FusionOp& next :
         MutableArrayRef(fusions).drop_front(first + 1).take_front(kMaxLookAhead)) {
      if (!next) continue;
      // Effects bind and constrain symbols, so nothing moves above them.
      while (reached != next && isPure(reached)) reached = reached->getNextNode();
      if (reached != next || members.size() == kMaxSiblings) break;
      Operation* other = productIn(next);
      if (other != nullptr && areSiblings(product, other) && hoistOperands(next, members.front()))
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

struct JoinSiblingsPass : NamedPass<JoinSiblingsPass> {
  static constexpr StringRef kName = "gpu-join-siblings";
  static constexpr StringRef kSummary = "Give one launch to independent products";

  void runOnOperation() override {
    for (Block* block : programBlocks(getOperation())) joinSiblings(*block);
  }
};

}  // namespace

std::unique_ptr<Pass> createJoinSiblingsPass() { return std::make_unique<JoinSiblingsPass>(); }

}  // namespace heddle::gpu
