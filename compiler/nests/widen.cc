#include "compiler/nests/widen.h"

#include "compiler/dialects/graph/builder.h"
#include "compiler/nests/products.h"
#include "compiler/nests/summation.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// Whether the operation adds many terms to a total in an order that no blocks could keep.
bool isLongRunningSum(Operation* op) {
  const auto isLong = [](const Expr& terms) {
    return !provablyAtMost(terms, kReductionBlocks.longest);
  };
  if (auto scan = dyn_cast<ScanOp>(op))
    return scan.getCombiner() == Combiner::Add && isLong(shapeOf(scan.getType())[scan.getAxis()]);
  auto scatter = dyn_cast<ScatterOp>(op);
  if (!scatter || scatter.getCombiner() != Combiner::Add) return false;
  Expr updates = 1;
  Expr places = 1;
  for (const int64_t axis : scatter.getAxes()) {
    updates *= shapeOf(scatter.getUpdates())[axis];
    places *= shapeOf(scatter.getBase())[axis];
  }
  // A few updates of a large table do not repay widening it: no more than a product sums in f32.
  return isLong(updates) && !provablyAtMost(updates, min(places, kGemmBlocks.longest));
}

/// Through f32, which is the only type that every back end converts 16-bit floats to.
Value converted(graph::Builder& b, Value tensor, Type element) {
  return b.convert(b.convert(tensor, b.getF32Type()), element);
}

/// Whether the updates are whole slices of the base, and far fewer than it has.
bool reachesLittle(ScatterOp op) {
  for (auto [axis, own, whole] : llvm::enumerate(shapeOf(op.getUpdates()), shapeOf(op.getType()))) {
    if (own != whole && !llvm::is_contained(op.getAxes(), axis)) return false;
  }
  return provablyAtMost(1, sizeOf(op)) &&
         2 * likelySize(sizeOf(op.getUpdates())) <= likelySize(sizeOf(op));
}

/// Leaves the base narrow. The last update of each place collects all that go there, in f64.
void sumAmongUpdates(ScatterOp op) {
  graph::Builder b(op.getLoc(), op);
  const ArrayRef<int64_t> axes = op.getAxes();
  Extents few = shapeOf(op.getUpdates());
  Extents table = shapeOf(op.getType());
  for (const int64_t axis : llvm::seq(rankOf(op))) {
    const auto varies = [&](Value indices) { return variesAlong(indices, axis); };
    if (!llvm::is_contained(axes, axis) && llvm::none_of(op.getIndices(), varies))
      few[axis] = table[axis] = 1;
  }
  const auto indices = llvm::map_to_vector(
      op.getIndices(), [&](Value all) { return b.slice(all, Extents(few.size()), few); });
  const Value nobody = b.splat(table, b.getI32IntegerAttr(0));
  auto lasts = llvm::map_to_vector(axes, [&](int64_t axis) {
    return b.gather(b.scatter(nobody, b.iota(few, axis), indices, axes), indices, axes);
  });
  // What falls outside the base must fall outside the sums too.
  for (auto [axis, index] : llvm::zip_equal(axes, indices)) {
    const Value size = b.sizes(table[axis], elementOf(index));
    lasts[0] = b.map({lasts[0], index, size}, [](ArrayRef<Scalar> x) {
      return select((x[1] >= 0) & (x[1] < x[2]), x[0], x[0].like(-1));
    });
  }
  const Type wide = b.getF64Type();
  const Value sums = b.scatter(b.splat(shapeOf(op.getUpdates()), b.getFloatAttr(wide, -0.0)),
                               converted(b, op.getUpdates(), wide), lasts, axes, Combiner::Add);
  const Value totals = b.map(converted(b, b.gather(op.getBase(), indices, axes), wide),
                             b.gather(sums, lasts, axes), std::plus<Scalar>());
  op.replaceAllUsesWith(
      b.scatter(op.getBase(), converted(b, totals, elementOf(op)), indices, axes));
  op.erase();
}

void widen(Operation* op, bool reductions) {
  auto scatter = dyn_cast<ScatterOp>(op);
  if (!isa<ScanOp>(op) &&
      !(reductions && (isa<Reduction>(op) || (scatter && scatter.getCombiner()))))
    return;
  Value result = op->getResult(0);
  const Type narrow = elementOf(result);
  graph::Builder b(op->getLoc(), op);
  const Type wide = isLongRunningSum(op) ? b.getF64Type() : b.getF32Type();
  if (!narrow.isFloat() || bytesOf(narrow) >= bytesOf(wide)) return;
  if (scatter && wide.isF64() && reachesLittle(scatter)) return sumAmongUpdates(scatter);

  for (OpOperand& operand : op->getOpOperands()) {
    if (elementOf(operand.get()) == narrow) operand.set(converted(b, operand.get(), wide));
  }
  result.setType(tensorType(shapeOf(result), wide));
  const SmallVector<OpOperand*> uses(llvm::make_pointer_range(result.getUses()));
  b.setInsertionPointAfter(op);
  const Value rounded = converted(b, result, narrow);
  for (OpOperand* use : uses) use->set(rounded);
}

struct WidenPass : NamedPass<WidenPass> {
  static constexpr StringRef kName = "graph-widen";
  static constexpr StringRef kSummary = "Keep running totals in a wider type";

  explicit WidenPass(bool reductions) : reductions(reductions) {}

  void runOnOperation() override {
    getOperation().walk([&](Operation* op) { widen(op, reductions); });
  }

  bool reductions;
};

}  // namespace

std::unique_ptr<Pass> createWidenPass(bool reductions) {
  return std::make_unique<WidenPass>(reductions);
}

}  // namespace heddle::graph
