#include "compiler/cpu/magnitude.h"

#include "compiler/dialects/graph/dialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

int64_t magnitudeOf(Value tensor) {
  const auto ofType = [](Type type) {
    return int64_t{1} << std::min<unsigned>(type.getIntOrFloatBitWidth() - 1, 32);
  };
  if (auto view = tensor.getDefiningOp<View>()) return magnitudeOf(view->getOperand(0));
  if (auto pad = tensor.getDefiningOp<PadOp>(); pad && matchPattern(pad.getFill(), m_Zero()))
    return magnitudeOf(pad.getInput());
  auto map = tensor.getDefiningOp<MapOp>();
  if (!map) return ofType(elementOf(tensor));
  DenseMap<Value, int64_t> bounds;
  const auto boundOf = [&](Value value) {
    return bounds.lookup_or(value, ofType(value.getType()));
  };
  for (Operation& op : map.getBody().front().without_terminator()) {
    const Value result = op.getResult(0);
    int64_t bound = ofType(result.getType());
    if (APInt value; matchPattern(result, m_ConstantInt(&value)))
      bound = value.abs().getLimitedValue(bound);
    if (isa<arith::ExtSIOp>(op)) bound = boundOf(op.getOperand(0));
    if (isa<arith::ExtUIOp>(op)) bound = 2 * ofType(op.getOperand(0).getType());
    if (isa<arith::AddIOp, arith::SubIOp>(op))
      bound = std::min(bound, boundOf(op.getOperand(0)) + boundOf(op.getOperand(1)));
    if (auto quantize = dyn_cast<QuantizeOp>(op))
      bound = std::min<int64_t>(bound, std::max(-quantize.getLow(), quantize.getHigh()));
    bounds[result] = bound;
  }
  return boundOf(map.getBody().front().getTerminator()->getOperand(0));
}

}  // namespace heddle::cpu
