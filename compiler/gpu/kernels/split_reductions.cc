// Cuts long reductions with few results in two.

#include "compiler/constants/constants.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/gpu/kernels/passes.h"
#include "compiler/nests/index_builder.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr int64_t kWantedResults = 512;
// Shorter pieces do not repay the second kernel.
constexpr int64_t kMinPieceLength = 2048;
constexpr int64_t kMinPieces = 4;

void split(ReduceOp op) {
  const ArrayRef<int64_t> axes = op.getAxes();
  const Type element = elementOf(op);
  // Partial results would round to 16 bits.
  if (axes.empty() || axes.back() - axes.front() >= std::ssize(axes) || element.isF16() ||
      element.isBF16())
    return;
  const Extents extents = shapeOf(op.getInput());
  const ArrayRef<Expr> shape = extents;
  const Expr length = product(shape.slice(axes.front(), axes.size()));
  if (!length.isConstant()) return;
  int64_t pieces =
      std::min(kWantedResults / likelySize(sizeOf(op)), length.constant() / kMinPieceLength);
  while (pieces >= kMinPieces && length.constant() % pieces != 0) --pieces;
  if (pieces < kMinPieces || ConstantAnalysis().isKnown(op)) return;

  graph::Builder builder(op.getLoc(), op);
  Value partial = builder.reshape(
      op.getInput(), {product(shape.take_front(axes.front())), pieces, length.constant() / pieces,
                      product(shape.drop_front(axes.back() + 1))});
  for (const int64_t axis : {2, 1}) partial = builder.reduce(partial, op.getCombiner(), {axis});
  op.replaceAllUsesWith(builder.reshape(partial, shapeOf(op.getType())));
  op.erase();
}

struct SplitReductionsPass : NamedPass<SplitReductionsPass> {
  static constexpr StringRef kName = "gpu-split-reductions";
  static constexpr StringRef kSummary = "Give long reductions with few results two steps";

  void runOnOperation() override { getOperation().walk(split); }
};

}  // namespace

std::unique_ptr<Pass> createSplitReductionsPass() {
  return std::make_unique<SplitReductionsPass>();
}

}  // namespace heddle::gpu
