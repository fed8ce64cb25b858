#include "compiler/constants/batch.h"
#include "compiler/constants/constants.h"
#include "compiler/constants/post_order.h"
#include "core/symbolic/device.h"
#include "llvm/ADT/SetVector.h"

namespace heddle::graph {

using namespace mlir;

namespace {

// Folding may grow a constant this much: enough to pad one feature out to a vector of them, and
// to build index tables from nothing.
constexpr int64_t kMaxGrowth = 64;
constexpr int64_t kFreeElements = 1 << 16;
// Past this, a tensor that is no stored weight is left to run time.
constexpr int64_t kMaxComputedElements = 1 << 26;

bool isEvaluable(Value value) {
  Operation* op = value.getDefiningOp();
  if (!isa_and_nonnull<ConstantOp, IotaOp, MapOp, View, PadOp, ConcatOp, GatherOp, ReduceOp,
                       ContractOp>(op) ||
      !cast<ShapedType>(value.getType()).hasStaticShape()) {
    return false;
  }
  if (auto slice = dyn_cast<SliceOp>(op)) {
    return llvm::all_of(slice.getStarts().getValues(), [](const Expr& start) {
      bool isStatic = true;
      start.forEachLeaf([&](const Atom& leaf) { isStatic &= leaf.id == kDeviceSymbol; });
      return isStatic;
    });
  }
  if (auto pad = dyn_cast<PadOp>(op)) return toSizes(pad.getLow().getValues()).has_value();
  return true;
}

}  // namespace

bool isShallow(Value value) {
  constexpr size_t kMostAncestors = 128;
  llvm::SetVector<Value> ancestors;
  ancestors.insert(value);
  for (size_t next = 0; next < ancestors.size() && next <= kMostAncestors; ++next) {
    if (Operation* op = ancestors[next].getDefiningOp()) ancestors.insert_range(op->getOperands());
  }
  return ancestors.size() <= kMostAncestors;
}

ConstantAnalysis::Facts ConstantAnalysis::facts(Value value) {
  return computeBottomUp(value, facts_, isEvaluable, derive);
}

ConstantAnalysis::Facts ConstantAnalysis::derive(Value value, ArrayRef<Facts> operands) {
  if (!isEvaluable(value) || !llvm::all_of(operands, [](const Facts& f) { return f.known; }))
    return {};
  Operation* op = value.getDefiningOp();
  const int64_t size = sizeOf(value).constant();
  if (isa<ConstantOp>(op)) return {true, true, size};
  if (auto map = dyn_cast<MapOp>(op); map && !canApply(map)) return {};

  int64_t sources = 0;
  for (const Facts& operand : operands) sources = std::max(sources, operand.sourceElements);
  if (isa<ConcatOp>(op) && llvm::all_of(operands, [](const Facts& f) { return f.folded; }))
    sources = size;
  if (size > std::max(kMaxComputedElements, kMaxGrowth * sources)) return {};
  const bool folded = isa<View>(op)
                          ? operands[0].folded && !isa<BroadcastOp>(op)
                          : !isa<IotaOp>(op) && size <= kMaxGrowth * sources + kFreeElements;
  return {true, folded, folded ? std::max(sources, std::min(size, kFreeElements)) : sources};
}

}  // namespace heddle::graph
