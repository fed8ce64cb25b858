// Neighbouring products that do not depend on each other share a launch. Each keeps its own
// epilogue, which one product of their joined weights could not.

#include "compiler/transforms/siblings.h"
#include "compiler/dialects/cuda/dialect.h"
#include "compiler/gpu/kernels/passes.h"
#include "compiler/nests/stage.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr size_t kMaxSiblings = 4;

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

struct JoinSiblingsPass : NamedPass<JoinSiblingsPass> {
  static constexpr StringRef kName = "gpu-join-siblings";
  static constexpr StringRef kSummary = "Give one launch to independent products";

  void runOnOperation() override {
    joinSiblings(getOperation(), kMaxSiblings, [](FusionOp first, FusionOp second) {
      Operation* a = productIn(first);
      Operation* b = a != nullptr ? productIn(second) : nullptr;
      return b != nullptr && areSiblings(a, b);
    });
  }
};

}  // namespace

std::unique_ptr<Pass> createJoinSiblingsPass() { return std::make_unique<JoinSiblingsPass>(); }

}  // namespace heddle::gpu
