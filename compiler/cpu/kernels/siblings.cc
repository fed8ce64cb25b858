// Attention for one token has a unit of work for each key head, which is too few to keep the
// threads busy. The sequences of a batch each have one, and these share a dispatch.

#include "compiler/transforms/siblings.h"

#include "compiler/cpu/kernels/passes.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

/// Null unless the fusion is one, for few queries, and with no borders to fill.
Operation* smallAttentionIn(FusionOp fusion) {
  constexpr int64_t kMostQueries = 16;
  const auto all = fusion.getOps<AttentionOp>();
  if (all.empty() || !fusion.getOps<PadOp>().empty()) return nullptr;
  AttentionOp op = *all.begin();
  const bool isSmall = op.getType().hasStaticShape() && op.getType().getNumElements() != 0 &&
                       op.getType().getShape().end()[-2] <= kMostQueries;
  return isSmall ? op : nullptr;
}

struct JoinSiblingsPass : NamedPass<JoinSiblingsPass> {
  static constexpr StringRef kName = "cpu-join-siblings";
  static constexpr StringRef kSummary = "Give one dispatch to independent attentions";

  void runOnOperation() override {
    constexpr size_t kMostSiblings = 8;
    joinSiblings(getOperation(), kMostSiblings, [](FusionOp first, FusionOp second) {
      Operation* a = smallAttentionIn(first);
      Operation* b = a != nullptr ? smallAttentionIn(second) : nullptr;
      return b != nullptr && a->getResult(0).getType() == b->getResult(0).getType();
    });
  }
};

}  // namespace

std::unique_ptr<Pass> createJoinSiblingsPass() { return std::make_unique<JoinSiblingsPass>(); }

}  // namespace heddle::cpu
