// CPUs store 16-bit floats, but combine them in f32.

#include "compiler/cpu/passes.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

void widen(Operation* op) {
  auto scatter = dyn_cast<ScatterOp>(op);
  if (!isa<Reduction, ScanOp>(op) && !(scatter && scatter.getCombiner())) return;
  Value result = op->getResult(0);
  const Type narrow = elementOf(result);
  if (!narrow.isF16() && !narrow.isBF16()) return;

  graph::Builder b(op->getLoc(), op);
  for (OpOperand& operand : op->getOpOperands()) {
    if (elementOf(operand.get()) == narrow) operand.set(b.convert(operand.get(), b.getF32Type()));
  }
  result.setType(tensorType(shapeOf(result), b.getF32Type()));
  const SmallVector<OpOperand*> uses(llvm::make_pointer_range(result.getUses()));
  b.setInsertionPointAfter(op);
  const Value rounded = b.convert(result, narrow);
  for (OpOperand* use : uses) use->set(rounded);
}

struct WidenPass : NamedPass<WidenPass> {
  static constexpr StringRef kName = "cpu-widen";
  static constexpr StringRef kSummary = "Combine 16-bit floats in f32";

  void runOnOperation() override { getOperation().walk(widen); }
};

}  // namespace

std::unique_ptr<Pass> createWidenPass() { return std::make_unique<WidenPass>(); }

}  // namespace heddle::cpu
