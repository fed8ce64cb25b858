// Each function still describes its own packing. Where the descriptions agree, the module stores
// the bytes once, so a wrong guess here costs only space.

#include "compiler/cpu/pack/shared_weights.h"

#include "compiler/constants/constants.h"
#include "compiler/nests/products.h"
#include "compiler/nests/value_range.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

// Smaller weights are better packed to suit each product.
constexpr int64_t kElementsWorthSharing = 1 << 14;

/// The bytes in the model's file that `weights` are decoded from; null if there are none.
const void* sourceOf(Value weights) {
  if (sizeOf(weights).range().low < kElementsWorthSharing) return nullptr;
  auto constant = beneathDecoding(weights).getDefiningOp<ConstantOp>();
  return constant ? identityOf(constant) : nullptr;
}

Interval rangeIfIntegers(Value tensor) {
  return elementOf(tensor).isInteger() ? rangeOf(tensor) : Interval();
}

}  // namespace

SharedWeights::SharedWeights(Operation* module) {
  module->walk([&](ContractOp op) {
    const void* source = sourceOf(op.getRhs());
    if (source == nullptr) return;
    const int64_t rows = likelySize(product(
        ArrayRef<Expr>(shapeOf(op.getType())).drop_front(rankOf(op.getRhs()) - 2).drop_back()));
    rows_[source] = rowsOf(op.getRhs(), rows);
  });
}

Interval SharedWeights::rowsOf(Value weights, int64_t own) const {
  const Interval others = rows_.lookup_or(sourceOf(weights), Interval{own, own});
  return {std::min(others.low, own), std::max(others.high, own)};
}

void SharedWeights::notePacked(Value weights, const PanelFormat& format) {
  if (const void* source = sourceOf(weights); source != nullptr && rankOf(weights) == 2)
    packed_.try_emplace(source, Packed{weights.getType(), rangeIfIntegers(weights), format});
}

void SharedWeights::redirectLookups(Operation* module) const {
  module->walk([&](GatherOp op) {
    const auto found = packed_.find(sourceOf(op.getSource()));
    if (found == packed_.end() || ConstantAnalysis().isKnown(op)) return;
    const auto& [matrix, range, format] = found->second;
    const Extents shape = shapeOf(matrix);
    // The table is the matrix's transpose, under whatever decodes it.
    OpOperand* use = &op.getSourceMutable();
    SmallVector<OpOperand*> path = {use};
    const auto isTable = [&](Value tensor) {
      const Interval own = rangeIfIntegers(tensor);
      // A slice is a device's share of it.
      return (!tensor.getDefiningOp<View>() || tensor.getDefiningOp<SliceOp>()) &&
             elementOf(tensor) == cast<ShapedType>(matrix).getElementType() &&
             sizeOf(tensor) == product(shape) && own.low >= range.low && own.high <= range.high;
    };
    for (; !isTable(use->get()); path.push_back(use)) {
      Operation* producer = use->get().getDefiningOp();
      if (isa<ConstantOp>(producer)) return;
      use = &producer->getOpOperand(0);
    }
    graph::Builder b(op.getLoc(), op.getOperation());
    const Value table = use->get();
    if (!ConstantAnalysis().isFolded(table)) return;
    const Value panels =
        format.pack(b, b.transpose(b.reshape(table, {shape[1], shape[0]}), {1, 0}), 0);
    Value read = format.unpack(b, PinOp::create(b, panels.getType(), panels), matrix);
    read = b.reshape(b.transpose(read, {1, 0}), shapeOf(table));
    for (OpOperand* step : llvm::reverse(llvm::drop_begin(path))) {
      Operation* copy = b.clone(*step->getOwner());
      copy->setOperand(0, read);
      read = copy->getResult(0);
    }
    op.getSourceMutable().set(read);
  });
}

}  // namespace heddle::cpu
