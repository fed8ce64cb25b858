#include "compiler/nests/widen.h"

#include "compiler/dialects/graph/builder.h"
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

  // Through f32, which is the only type that every back end converts 16-bit floats to.
  const auto convert = [&](Value tensor, Type element) {
    return b.convert(b.convert(tensor, b.getF32Type()), element);
  };
  for (OpOperand& operand : op->getOpOperands()) {
    if (elementOf(operand.get()) == narrow) operand.set(convert(operand.get(), wide));
  }
  result.setType(tensorType(shapeOf(result), wide));
  const SmallVector<OpOperand*> uses(llvm::make_pointer_range(result.getUses()));
  b.setInsertionPointAfter(op);
  const Value rounded = convert(result, narrow);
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
