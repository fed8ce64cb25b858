#include "compiler/operators/elementwise/log_domain.h"

#include "compiler/constants/constants.h"

namespace heddle::ops {

using namespace mlir;

namespace {

// Enough for a few terms, each under a sum in stages and its conversions.
constexpr int kMaxDepth = 8;

/// Looks through conversions to and from narrow floats.
Value beforeRounding(Value scalar) {
  while (isa_and_nonnull<arith::ExtFOp, arith::TruncFOp>(scalar.getDefiningOp()))
    scalar = scalar.getDefiningOp()->getOperand(0);
  return scalar;
}

/// The tensor whose element `scalar` is in the body of `map`, or null.
Value sourceOf(graph::MapOp map, Value scalar) {
  auto argument = dyn_cast<BlockArgument>(beforeRounding(scalar));
  return argument ? map.getOperand(argument.getArgNumber()) : Value();
}

Scalar logAddExp(Scalar x, Scalar y) {
  const Scalar gap = select(x == y, x.like(0), (x - y).apply<math::AbsFOp>());
  const Scalar small = (-gap).apply<math::ExpOp>();
  const Scalar sum = 1 + small;
  // The last term is what the sum lost.
  return maximum(x, y) + (sum.apply<math::LogOp>() + (small - (sum - 1)) / sum);
}

Value logSumExp(Builder& b, Value x, ArrayRef<int64_t> axes) {
  const Value peak = b.map(b.reduce(x, Combiner::Max, axes), [](Scalar most) {
    return select(most.apply<math::AbsFOp>() < INFINITY, most, most.like(0));
  });
  const Value terms =
      b.map(x, peak, [](Scalar y, Scalar most) { return (y - most).apply<math::ExpOp>(); });
  return b.map(b.reduce(terms, Combiner::Add, axes), peak,
               [](Scalar sum, Scalar most) { return sum.apply<math::LogOp>() + most; });
}

Value logOf(Builder& b, Value tensor, int depth);

Value logOfMap(Builder& b, graph::MapOp map, int depth) {
  const Value result = beforeRounding(map.getBody().front().getTerminator()->getOperand(0));
  if (const Value converted = sourceOf(map, result)) return logOf(b, converted, depth);
  if (auto power = result.getDefiningOp<math::ExpOp>()) return sourceOf(map, power.getOperand());
  auto sum = result.getDefiningOp<arith::AddFOp>();
  const Value x = sum ? logOf(b, sourceOf(map, sum.getLhs()), depth) : Value();
  const Value y = x ? logOf(b, sourceOf(map, sum.getRhs()), depth) : Value();
  return y ? b.map(x, y, logAddExp) : Value();
}

Value logOfConstant(Builder& b, Value tensor) {
  if (!graph::isShallow(tensor) || !graph::ConstantAnalysis().isKnown(tensor) ||
      !llvm::all_of(graph::evaluate(tensor).reals(), [](double x) { return x > 0; })) {
    return {};
  }
  return b.map(tensor, [](Scalar x) { return widenFloat(x).apply<math::LogOp>(); });
}

Value logOf(Builder& b, Value tensor, int depth) {
  if (!tensor || depth++ == kMaxDepth) return {};
  Operation* op = tensor.getDefiningOp();
  auto sum = dyn_cast_or_null<graph::ReduceOp>(op);
  Value log;
  if (auto map = dyn_cast_or_null<graph::MapOp>(op)) {
    log = logOfMap(b, map, depth);
  } else if (isa_and_nonnull<graph::BroadcastOp, graph::ReshapeOp>(op) ||
             (sum && sum.getCombiner() == Combiner::Add)) {
    log = logOf(b, op->getOperand(0), depth);
    if (!log) return {};
    if (sum) return logSumExp(b, log, sum.getAxes());
    return isa<graph::ReshapeOp>(op) ? b.reshape(log, shapeOf(tensor))
                                     : b.broadcast(log, shapeOf(tensor));
  }
  if (!log) log = logOfConstant(b, tensor);
  return log ? b.convert(log, elementOf(tensor).isF64() ? b.getF64Type() : b.getF32Type()) : log;
}

}  // namespace

Value logOfExponentials(Builder& b, Value tensor) { return logOf(b, tensor, 0); }

}  // namespace heddle::ops
