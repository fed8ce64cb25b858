#include "compiler/nests/value_range.h"

#include "compiler/constants/constants.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

namespace heddle::graph {

using namespace mlir;

namespace {

// Wider types get a range that no sum below can overflow, and that no proof accepts.
constexpr unsigned kMaxBits = 40;

Interval rangeOfType(Type type) {
  const unsigned bits = std::min(type.getIntOrFloatBitWidth(), kMaxBits);
  return {llvm::minIntN(bits), llvm::maxIntN(bits)};
}

std::optional<Interval> rangeOfResult(Operation* op, function_ref<Interval(Value)> known) {
  if (APInt value; matchPattern(op, m_ConstantInt(&value)))
    return Interval{value.getSExtValue(), value.getSExtValue()};
  if (auto quantize = dyn_cast<QuantizeOp>(op))
    return Interval{quantize.getLow(), quantize.getHigh()};
  if (isa<arith::ExtSIOp>(op)) return known(op->getOperand(0));
  if (isa<arith::ExtUIOp>(op))
    return Interval{0, 2 * rangeOfType(op->getOperand(0).getType()).high + 1};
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

}  // namespace

Interval rangeOf(Value tensor) {
  if (auto view = tensor.getDefiningOp<View>()) return rangeOf(view->getOperand(0));
  if (auto pad = tensor.getDefiningOp<PadOp>()) {
    const int64_t fill = cast<IntegerAttr>(pad.getFill()).getInt();
    const Interval inner = rangeOf(pad.getInput());
    return {std::min(inner.low, fill), std::max(inner.high, fill)};
  }
  auto map = tensor.getDefiningOp<MapOp>();
  if (!map) return rangeOfType(elementOf(tensor));
  DenseMap<Value, Interval> ranges;
  const auto known = [&](Value value) {
    return ranges.lookup_or(value, rangeOfType(value.getType()));
  };
  for (Operation& op : map.getBody().front().without_terminator()) {
    const Interval whole = rangeOfType(op.getResult(0).getType());
    const std::optional<Interval> range = rangeOfResult(&op, known);
    // Anything that may have wrapped keeps its type's range.
    if (range && range->low >= whole.low && range->high <= whole.high)
      ranges[op.getResult(0)] = *range;
  }
  return known(map.getBody().front().getTerminator()->getOperand(0));
}

int64_t magnitudeOf(Value tensor) {
  const Interval range = rangeOf(tensor);
  return std::max(-range.low, range.high);
}

int64_t magnitudeOfSums(Interval input, Value filter) {
  std::vector<Interval> sums(shapeOf(filter).back().constant());
  for (auto [index, weight] : llvm::enumerate(evaluate(filter).integers())) {
    Interval& sum = sums[index % sums.size()];
    sum.low += std::min(weight * input.low, weight * input.high);
    sum.high += std::max(weight * input.low, weight * input.high);
  }
  int64_t largest = 0;
  for (const Interval sum : sums) largest = std::max({largest, -sum.low, sum.high});
  return largest;
}

}  // namespace heddle::graph
