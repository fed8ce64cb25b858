#include "compiler/nests/value_range.h"

#include "compiler/constants/per_device.h"
#include "compiler/dialects/spmd/dialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

namespace heddle::graph {

using namespace mlir;

namespace {

// Wider types get a range that no sum below can overflow, and that no proof accepts.
constexpr unsigned kMaxBits = 40;
constexpr int kMaxMaps = 5;

Interval rangeOfType(Type type) {
  const unsigned bits = std::min(type.getIntOrFloatBitWidth(), kMaxBits);
  return {llvm::minIntN(bits), llvm::maxIntN(bits)};
}

std::optional<Interval> rangeOfResult(Operation* op, function_ref<Interval(Value)> known) {
  if (APInt value; matchPattern(op, m_ConstantInt(&value)))
    return Interval{value.getSExtValue(), value.getSExtValue()};
  if (auto quantize = dyn_cast<QuantizeOp>(op))
    return Interval{quantize.getLow(), quantize.getHigh()};
  if (isa<arith::ExtSIOp>(op) ||
      (isa<arith::TruncIOp>(op) && bytesOf(op->getOperand(0).getType()) <= 4))
    return known(op->getOperand(0));
  if (isa<arith::ExtUIOp>(op)) {
    const Interval narrow = known(op->getOperand(0));
    return narrow.low >= 0 ? narrow
                           : Interval{0, 2 * rangeOfType(op->getOperand(0).getType()).high + 1};
  }
  if (APInt bits; isa<arith::AndIOp, arith::ShRSIOp>(op) &&
                  matchPattern(op->getOperand(1), m_ConstantInt(&bits)) && bits.isNonNegative()) {
    if (isa<arith::AndIOp>(op)) return Interval{0, bits.getSExtValue()};
    if (bits.getBitWidth() > 32 || bits.uge(bits.getBitWidth())) return std::nullopt;
    const Interval shifted = known(op->getOperand(0));
    return Interval{shifted.low >> bits.getZExtValue(), shifted.high >> bits.getZExtValue()};
  }
  if (!isa<arith::AddIOp, arith::SubIOp>(op)) return std::nullopt;
  const Interval a = known(op->getOperand(0));
  const Interval b = known(op->getOperand(1));
  return isa<arith::AddIOp>(op) ? Interval{a.low + b.low, a.high + b.high}
                                : Interval{a.low - b.high, a.high - b.low};
}

Interval rangeWithFill(Value tensor, TypedAttr element) {
  const int64_t fill = cast<IntegerAttr>(element).getInt();
  const Interval inner = rangeOf(tensor);
  return {std::min(inner.low, fill), std::max(inner.high, fill)};
}

/// Looks through at most `maps` maps.
Interval rangeThrough(Value tensor, int maps) {
  if (auto view = tensor.getDefiningOp<View>()) return rangeThrough(view->getOperand(0), maps);
  if (auto pad = tensor.getDefiningOp<PadOp>()) return rangeWithFill(pad.getInput(), pad.getFill());
  if (auto moved = tensor.getDefiningOp<spmd::CollectiveOp>();
      moved && moved.getInput() && moved.getReducedAxes().empty()) {
    return rangeWithFill(moved.getInput(), moved.getFill());
  }
  auto map = tensor.getDefiningOp<MapOp>();
  if (!map || maps == 0) return rangeOfType(elementOf(tensor));
  const Value yielded = map.getBody().front().getTerminator()->getOperand(0);
  if (auto mask = yielded.getDefiningOp<arith::SelectOp>()) {
    auto kept = dyn_cast<BlockArgument>(mask.getTrueValue());
    if (TypedAttr fill; kept && matchPattern(mask.getFalseValue(), m_Constant(&fill)))
      return rangeWithFill(map.getOperand(kept.getArgNumber()), fill);
  }
  DenseMap<Value, Interval> ranges;
  // The range of a wider type is not a true bound, so nothing may be derived from it.
  if (map.getNumOperands() == 1 && elementOf(map.getOperand(0)).isInteger() &&
      bytesOf(elementOf(map.getOperand(0))) <= 4)
    ranges[map.getBody().getArgument(0)] = rangeThrough(map.getOperand(0), maps - 1);
  const auto known = [&](Value value) {
    return ranges.lookup_or(value, rangeOfType(value.getType()));
  };
  for (Operation& op : map.getBody().front().without_terminator()) {
    if (!op.getResult(0).getType().isInteger()) continue;
    const Interval whole = rangeOfType(op.getResult(0).getType());
    const std::optional<Interval> range = rangeOfResult(&op, known);
    // Anything that may have wrapped keeps its type's range.
    if (range && range->low >= whole.low && range->high <= whole.high)
      ranges[op.getResult(0)] = *range;
  }
  return known(yielded);
}

}  // namespace

Interval rangeOf(Value tensor) { return rangeThrough(tensor, kMaxMaps); }

int64_t magnitudeOf(Value tensor) {
  const Interval range = rangeOf(tensor);
  return std::max(-range.low, range.high);
}

bool staysWithin(Value tensor, int64_t limit) {
  if (magnitudeOf(tensor) <= limit) return true;
  while (auto view = tensor.getDefiningOp<View>()) tensor = view->getOperand(0);
  if (!tensor.getDefiningOp<ConstantOp>() || !elementOf(tensor).isInteger(8)) return false;
  return llvm::all_of(evaluate(tensor).bytes,
                      [&](char byte) { return std::abs(static_cast<int8_t>(byte)) <= limit; });
}

int64_t magnitudeOfSums(Interval input, Value filter) {
  int64_t largest = 0;
  evaluatePerDevice(filter, [&](const HostTensor& weights, ArrayRef<size_t>) {
    std::vector<Interval> sums(shapeOf(filter).back().constant());
    for (auto [index, weight] : llvm::enumerate(weights.integers())) {
      Interval& sum = sums[index % sums.size()];
      sum.low += std::min(weight * input.low, weight * input.high);
      sum.high += std::max(weight * input.low, weight * input.high);
    }
    for (const Interval sum : sums) largest = std::max({largest, -sum.low, sum.high});
  });
  return largest;
}

}  // namespace heddle::graph
