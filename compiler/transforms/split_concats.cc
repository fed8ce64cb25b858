// Joins many tensors in groups. Each input of a kernel is one of its parameters, of which a GPU
// allows few, and LLVM takes more than linear time over one long function.

#include "compiler/dialects/graph/builder.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/passes.h"

namespace heddle::graph {

using namespace mlir;

namespace {

// Portable PTX has room for 512 parameters, and a piece may be computed from several tensors.
constexpr size_t kMaxConcatPieces = 64;

void joinInGroups(ConcatOp op) {
  graph::Builder builder(op.getLoc(), op);
  while (op->getNumOperands() > kMaxConcatPieces) {
    SmallVector<Value> groups;
    for (ValueRange rest = op.getInputs(); !rest.empty();) {
      const size_t count = std::min(rest.size(), kMaxConcatPieces);
      groups.push_back(builder.concat(rest.take_front(count), op.getAxisAttr().getInt()));
      rest = rest.drop_front(count);
    }
    op->setOperands(groups);
  }
}

struct SplitConcatsPass : NamedPass<SplitConcatsPass> {
  static constexpr StringRef kName = "graph-split-concats";
  static constexpr StringRef kSummary = "Join many tensors in groups";

  void runOnOperation() override { getOperation().walk(joinInGroups); }
};

}  // namespace

std::unique_ptr<Pass> createSplitConcatsPass() { return std::make_unique<SplitConcatsPass>(); }

}  // namespace heddle::graph
