#include "compiler/gpu/kernels/stage_emitter.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

Scalar emitQuantize(QuantizeOp op, Scalar real) {
  const int64_t zero = op.getZeroPoint();
  const Scalar clamped = minimum(op.getHigh() - zero, maximum(op.getLow() - zero, real));
  const Scalar steps = clamped.apply<math::RoundEvenOp>().to(real.builder().getI32Type());
  return (steps + zero).to(op.getType());
}

/// The same operation on tiles.
Value repeat(TileBuilder& code, Operation& op, ArrayRef<Scalar> operands) {
  OperationState state(code.getLoc(), op.getName());
  for (const Scalar operand : operands) state.addOperands(operand.value());
  const Type element = op.getResult(0).getType();
  auto tile = operands.empty() ? ShapedType() : dyn_cast<ShapedType>(state.operands[0].getType());
  state.addTypes(tile ? tile.clone(element) : element);
  state.addAttributes(op.getAttrDictionary().getValue());
  return static_cast<OpBuilder&>(code).create(state)->getResult(0);
}

}  // namespace

Value StageEmitter::outside(Value tensor) const {
  if (auto argument = dyn_cast<BlockArgument>(tensor))
    return stage_.fusion().getOperand(argument.getArgNumber());
  const ValueRange outputs = stage_.outputs();
  return stage_.fusion().getResult(llvm::find(outputs, tensor) - outputs.begin());
}

Scalar StageEmitter::read(Value tensor, ArrayRef<Expr> position) {
  const Expr offset = linearize(position, shapeOf(tensor));
  auto op = tensor.getDefiningOp<Primitive>();
  const Value owner = op ? tensor : outside(tensor);
  return code_.wrap(code_.cached(owner.getAsOpaquePointer(), offset, [&]() -> Value {
    return op ? compute(op, position) : code_.load(pointerTo(tensor), offset);
  }));
}

Value StageEmitter::compute(Primitive op, ArrayRef<Expr> position) {
  if (auto lookup = dyn_cast<GatherOp>(*op)) return gather(lookup, position);
  if (auto iota = dyn_cast<IotaOp>(*op))
    return code_.index(position[iota.getAxis()]).to(code_.getI32Type());
  auto map = dyn_cast<MapOp>(*op);
  if (!map) return read(op->getOperand(0), op.getIndexing().positionIn(0, position));
  return apply(map.getBody(), llvm::map_to_vector(map.getInputs(), [&](Value operand) {
                 return read(operand, position).value();
               }));
}

Value StageEmitter::gather(GatherOp op, ArrayRef<Expr> position) {
  const Extents shape = shapeOf(op.getSource());
  Value result = code_.constant(code_.getZeroAttr(elementOf(op)));
  // An empty source has no element to clamp to.
  Expr shortest = 1;
  for (const int64_t axis : op.getAxes()) shortest = min(shortest, shape[axis]);
  if (shortest == 0) return result;

  Coordinates source(position);
  for (auto [axis, tensor] : llvm::zip_equal(op.getAxes(), op.getIndices())) {
    const Scalar wanted = read(tensor, position).to(code_.indexType());
    const auto [index, last] = code_.align(wanted, code_.index(shape[axis] - 1));
    source[axis] = code_.bind(maximum(minimum(index, last), 0), {0, shape[axis].range().high - 1});
  }
  code_.guarded(shortest == 1 ? Value() : code_.index(shortest) > 0,
                [&] { result = read(op.getSource(), source); });
  return result;
}

Scalar StageEmitter::apply(Region& function, ArrayRef<Value> arguments) {
  IRMapping values;
  values.map(function.getArguments(), arguments);
  for (Operation& op : function.front().without_terminator()) {
    const SmallVector<Scalar> operands = code_.alignAll(llvm::map_to_vector(
        op.getOperands(), [&](Value operand) { return values.lookup(operand); }));
    auto quantize = dyn_cast<QuantizeOp>(op);
    values.map(op.getResult(0), quantize ? emitQuantize(quantize, operands[0]).value()
                                         : repeat(code_, op, operands));
  }
  return code_.wrap(values.lookup(function.front().getTerminator()->getOperand(0)));
}

void StageEmitter::finish(ArrayRef<Expr> position, Value mask, Scalar elements, Storer storer) {
  const DenseMap<Value, Coordinates> placed = stage_.placements(position);
  DenseMap<Value, Value> values = {{stage_.source(), elements.to(elementOf(stage_.source()))}};
  for (Operation* op : stage_.epilogue()) {
    Value result = values.lookup(op->getOperand(0));
    if (auto map = dyn_cast<MapOp>(op)) {
      result = apply(map.getBody(), llvm::map_to_vector(map.getInputs(), [&](Value operand) {
                       return placed.contains(operand) ? values.lookup(operand)
                                                       : read(operand, placed.at(map)).value();
                     }));
    }
    values[op->getResult(0)] = result;
  }
  for (const Value output : stage_.outputs()) {
    const Expr offset = linearize(placed.at(output), shapeOf(output));
    const Scalar tile = code_.wrap(values.lookup(output));
    code_.cached(outside(output).getAsOpaquePointer(), offset, [&] { return tile.value(); });
    if (pointerTo(output) && !(storer && storer(output, tile)))
      code_.store(pointerTo(output), offset, tile, mask);
  }
}

Type accumulatorFor(Type element) {
  return element.isF16() || element.isBF16() ? Float32Type::get(element.getContext()) : element;
}

}  // namespace heddle::gpu
