// A tensor that one reader wants padded is stored once, padded, and the others slice it.

#include "compiler/constants/constants.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/passes.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// Whether `outer`'s result holds all of `inner`'s. Both pad the same tensor.
bool contains(PadOp outer, PadOp inner) {
  if (outer.getFill() != inner.getFill()) return false;
  for (auto [outerLow, innerLow, outerSize, innerSize] :
       llvm::zip_equal(outer.getLow().getValues(), inner.getLow().getValues(),
                       shapeOf(outer.getType()), shapeOf(inner.getType()))) {
    if (!provablyAtMost(innerLow, outerLow) ||
        !provablyAtMost(innerSize - innerLow, outerSize - outerLow))
      return false;
  }
  return true;
}

/// Whether the amounts are static, so that the pad can move up to its operand.
bool hasStaticBorder(PadOp pad) {
  return toSizes(pad.getLow().getValues()) &&
         llvm::all_of_zip(
             shapeOf(pad.getType()), shapeOf(pad.getInput()),
             [](const Expr& outer, const Expr& inner) { return (outer - inner).isConstant(); });
}

void share(Value tensor) {
  PadOp widest;
  for (Operation* user : tensor.getUsers()) {
    // Anything else wants the tensor as it is, so it would be stored twice all the same.
    if (!isa<Primitive>(user) || isa<ReshapeOp>(user) ||
        user->getBlock() != tensor.getParentBlock())
      return;
    auto pad = dyn_cast<PadOp>(user);
    // A wider last axis would make the other readers' rows gappy.
    if (!pad || !hasStaticBorder(pad) || shapeOf(pad.getType()).back() != shapeOf(tensor).back())
      continue;
    if (!widest || contains(pad, widest)) widest = pad;
  }
  if (!widest) return;

  widest->moveAfter(tensor.getDefiningOp());
  Builder builder(widest.getLoc(), widest.getContext());
  builder.setInsertionPointAfter(widest);
  const ArrayRef<Expr> low = widest.getLow().getValues();
  const SmallVector<Operation*> users(tensor.getUsers());
  tensor.replaceAllUsesExcept(builder.slice(widest, low, shapeOf(tensor)), widest);
  for (Operation* user : users) {
    auto pad = dyn_cast<PadOp>(user);
    if (!pad || pad == widest || !hasStaticBorder(pad) || !contains(widest, pad)) continue;
    Extents starts(low);
    for (auto [start, own] : llvm::zip_equal(starts, pad.getLow().getValues())) start -= own;
    pad.replaceAllUsesWith(builder.slice(widest, starts, shapeOf(pad.getType())));
  }
}

struct SharePaddingPass : NamedPass<SharePaddingPass> {
  static constexpr StringRef kName = "graph-share-padding";
  static constexpr StringRef kSummary = "Let all readers of a padded tensor use the padded copy";

  void runOnOperation() override {
    ConstantAnalysis constants;
    SmallVector<Value> shared;
    getOperation().walk([&](MapOp map) {
      if (!constants.isKnown(map) && !map->hasOneUse() && rankOf(map) > 0) shared.push_back(map);
    });
    llvm::for_each(shared, share);
  }
};

}  // namespace

std::unique_ptr<Pass> createSharePaddingPass() { return std::make_unique<SharePaddingPass>(); }

}  // namespace heddle::graph
