#include "compiler/cpu/vector/stage_emitter.h"

#include "compiler/nests/row_invariance.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

Coordinates atLane(ArrayRef<Expr> position, int64_t lane) {
  return llvm::map_to_vector<4>(position, [&](const Expr& at) { return at.with(kLane, lane); });
}

Value eachLane(CodeBuilder& code, int64_t lanes, function_ref<Value(int64_t)> element) {
  const CodeBuilder::Values elements = llvm::map_to_vector(llvm::seq(lanes), element);
  return vector::FromElementsOp::create(code, VectorType::get({lanes}, elements.front().getType()),
                                        elements);
}

}  // namespace

StageEmitter::StageEmitter(CodeBuilder& code, FusionOp fusion,
                           const DenseMap<Value, Buffer>& buffers)
    : code_(code), stage_(fusion), maps_(code) {
  for (auto [inner, outer] : llvm::zip_equal(fusion.getBody().getArguments(), fusion.getInputs()))
    buffers_[inner] = buffers.at(outer);
  for (auto [inner, outer] : llvm::zip_equal(stage_.outputs(), fusion.getResults()))
    buffers_[inner] = buffers.at(outer);
  findBias();
}

void StageEmitter::findBias() {
  auto reduction = dyn_cast_or_null<Reduction>(stage_.anchor());
  if (!reduction || reduction.getCombiner() != Combiner::Add || !stage_.source().hasOneUse())
    return;
  // A single row's bias is no broadcast, and would come last.
  if (elementOf(stage_.source()).isFloat() && isRowInvariant(reduction)) return;
  OpOperand& use = *stage_.source().use_begin();
  auto map = dyn_cast<MapOp>(use.getOwner());
  if (!map) return;
  const BlockArgument sum = map.getBody().getArgument(use.getOperandNumber());
  if (!sum.hasOneUse() || !isa<arith::AddFOp, arith::AddIOp>(*sum.user_begin()) ||
      sum.getType().isInteger(1))
    return;
  Operation* addition = *sum.user_begin();
  auto other =
      dyn_cast<BlockArgument>(addition->getOperand(addition->getOperand(0) == sum ? 1 : 0));
  if (!other || !map.getOperand(other.getArgNumber()).getDefiningOp<BroadcastOp>()) return;
  bias_ = map.getOperand(other.getArgNumber());
  biasAddition_ = addition;
}

double StageEmitter::costOf(ArrayRef<Access> accesses, int64_t lanes) const {
  double cost = 0;
  for (const Access& access : accesses)
    cost += accessCost(code_.target(), offsetOf(access), lanes, access.isStore);
  return cost;
}

Scalar StageEmitter::read(Value tensor, ArrayRef<Expr> position, int64_t lanes) {
  return code_.wrap(code_.cached(tensor.getAsOpaquePointer(), linearize(position, shapeOf(tensor)),
                                 [&] { return compute(tensor, position, lanes); }));
}

Value StageEmitter::compute(Value tensor, ArrayRef<Expr> position, int64_t lanes) {
  auto op = tensor.getDefiningOp<Primitive>();
  if (!op) return load(code_, buffer(tensor), buffer(tensor).offsetOf(position), lanes);
  if (auto lookup = dyn_cast<GatherOp>(*op)) return gather(lookup, position, lanes);
  if (auto counter = dyn_cast<IotaOp>(*op)) return iota(counter, position, lanes);
  auto map = dyn_cast<MapOp>(*op);
  if (!map) return read(op->getOperand(0), op.getIndexing().positionIn(0, position), lanes);
  return apply(map.getBody(), llvm::map_to_vector(map.getInputs(), [&](Value operand) {
                 return read(operand, position, lanes).value();
               }));
}

Scalar StageEmitter::apply(Region& function, ArrayRef<Value> arguments) {
  DenseMap<Value, Value> values;
  for (auto [argument, value] : llvm::zip_equal(function.getArguments(), arguments))
    values[argument] = value;
  return code_.wrap(maps_.emit(function.front(), std::move(values)));
}

Value StageEmitter::iota(IotaOp op, ArrayRef<Expr> position, int64_t lanes) {
  const Expr& coordinate = position[op.getAxis()];
  const auto at = [&](int64_t lane) {
    return code_.index(coordinate.with(kLane, lane)).to(code_.getI32Type()).value();
  };
  if (!coordinate.usesVariable(kLane)) return at(0);
  if (coordinate.slope(kLane) != Expr(1)) return eachLane(code_, lanes, at);
  return code_.spread(at(0), lanes) +
         code_.wrap(arith::ConstantOp::create(
             code_, code_.getI32VectorAttr(llvm::to_vector(llvm::seq<int32_t>(lanes)))));
}

Value StageEmitter::gather(GatherOp op, ArrayRef<Expr> position, int64_t lanes) {
  const Extents shape = shapeOf(op.getSource());
  CodeBuilder::Values indices;
  bool varies = false;
  Expr isFilled = 1;
  for (auto [axis, tensor] : llvm::zip_equal(op.getAxes(), op.getIndices())) {
    const Scalar index = read(tensor, position, lanes);
    const Scalar last =
        code_.spread(code_.index(shape[axis] - 1).to(index.element()), laneCount(index));
    indices.push_back(maximum(minimum(index, last), 0));
    varies |= laneCount(index) > 1;
    isFilled = min(isFilled, shape[axis]);
  }
  const auto readAt = [&](Coordinates source, int64_t lane, int64_t count) -> Value {
    for (auto [axis, index] : llvm::zip_equal(op.getAxes(), indices)) {
      source[axis] = code_.bind(code_.extract(index, lane), {0, shape[axis].range().high - 1});
    }
    return code_.spread(read(op.getSource(), source, count), count);
  };
  // An empty source has no element to clamp to.
  CodeBuilder::Values result = {code_.constant(code_.getZeroAttr(elementOf(op)), lanes)};
  code_.loop(0, isFilled, result, [&](const Expr&) {
    result[0] =
        varies ? eachLane(code_, lanes,
                          [&](int64_t lane) { return readAt(atLane(position, lane), lane, 1); })
               : readAt(Coordinates(position), 0, lanes);
  });
  return result[0];
}

Scalar StageEmitter::start(ArrayRef<Expr> position, int64_t lanes) {
  if (bias_) return code_.spread(read(bias_, position, lanes), lanes);
  return code_.constant(
      identityOf(cast<Reduction>(stage_.anchor()).getCombiner(), elementOf(stage_.source())),
      lanes);
}

void StageEmitter::finish(ArrayRef<Expr> position, int64_t lanes, Value elements) {
  const DenseMap<Value, Coordinates> placed = stage_.placements(position);
  DenseMap<Value, Value> values = {{stage_.source(), elements}};
  for (Operation* op : stage_.epilogue()) {
    Value result = values.lookup(op->getOperand(0));
    if (auto map = dyn_cast<MapOp>(op)) {
      DenseMap<Value, Value> known;
      for (auto [argument, operand] :
           llvm::zip_equal(map.getBody().getArguments(), map.getInputs())) {
        known[argument] = placed.contains(operand) ? values[operand]
                                                   : read(operand, placed.at(map), lanes).value();
      }
      if (biasAddition_ != nullptr) known[biasAddition_->getResult(0)] = elements;
      result = maps_.emit(map.getBody().front(), std::move(known));
    }
    values[op->getResult(0)] = result;
  }
  for (const Value output : stage_.outputs())
    store(code_, buffer(output), buffer(output).offsetOf(placed.at(output)), lanes, values[output]);
}

}  // namespace heddle::cpu
