#include "compiler/operators/recurrent/recurrence.h"

#include "compiler/operators/base/shapes.h"
#include "compiler/operators/nn/linear.h"

namespace heddle::ops {

using namespace mlir;

namespace {

constexpr TypeSet kWeightTypes = {kFloat32, kInt8, kUInt8};

Result<float> scaleOf(const Tensor& weights) {
  const std::vector<float>& scales = weights.quantization().scales;
  if (scales.size() == 1) return scales.front();
  return unsupported("'{}' must have one scale, not {}", weights.info->name, scales.size());
}

}  // namespace

Result<StackedWeights> StackedWeights::of(Context& c, ArrayRef<Tensor> inputs, const Expr& units,
                                          const Expr& depth) {
  HEDDLE_TRY(inputs.front().expectType(kWeightTypes));
  const ElementType type = inputs.front().type();
  StackedWeights stacked;
  Values parts;
  for (const Tensor& input : inputs) {
    HEDDLE_ASSIGN(parts.emplace_back(), shapedInput(c, input, type, {units, depth}));
    if (type == kFloat32) continue;
    HEDDLE_ASSIGN(stacked.scales.emplace_back(), scaleOf(input));
  }
  stacked.matrix = c.b.transpose(c.b.concat(parts, 0), {1, 0});
  return stacked;
}

Value StackedWeights::times(Builder& b, Value x, bool symmetric) const {
  if (scales.empty()) return b.contract(x, matrix, b.getF32Type());
  const Expr width = shapeOf(matrix).back();
  const int64_t count = std::ssize(scales);
  const Value columns =
      b.reshape(b.broadcast(b.constantOf<float>({count, 1}, b.getF32Type(), scales),
                            {count, floorDiv(width, count)}),
                width);
  const DynamicallyQuantized input = quantizeDynamically(b, x, rankOf(x) - 1, symmetric);
  const Value sums = input.times(
      b, matrix, {0}, [&](Value steps) { return b.contract(steps, matrix, b.getI32Type()); });
  return b.map({sums, input.scale, columns},
               [&](ArrayRef<Scalar> y) { return y[0].to(b.getF32Type()) * (y[1] * y[2]); });
}

Result<Value> realVector(Context& c, const Tensor& input, const Expr& size) {
  HEDDLE_ASSIGN(const Value stored, shapedInput(c, input, kWeightTypes, size));
  if (input.type() == kFloat32) return stored;
  HEDDLE_ASSIGN(const float scale, scaleOf(input));
  return c.b.map(stored, [&](Scalar x) { return x.to(c.b.getF32Type()) * scale; });
}

Result<Value> readState(Context& c, const Tensor& state, TypeSet types, const Expr& width) {
  HEDDLE_TRY(state.expectType(types));
  return c.reshape(state, {floorDiv(sizeOf(state), width), width});
}

Result<Value> readSequence(Context& c, const Tensor& input, StepOrder layout, const Expr& batch) {
  HEDDLE_TRY(input.expectRank(layout == StepOrder::kOneStep ? 2 : 3));
  Value sequence = input;
  if (layout == StepOrder::kOneStep) sequence = withUnitAxis(c.b, sequence, 0);
  if (layout == StepOrder::kBatchMajor) sequence = c.b.transpose(sequence, {1, 0, 2});
  Extents shape = shapeOf(sequence);
  HEDDLE_TRY(c.requireEqual(shape[1], batch, "the batch sizes of the input and the state"));
  shape[1] = batch;
  return c.b.reshape(sequence, shape);
}

Unrolled runOverTime(Builder& b, Value sequence, Values state, bool backwards, Step step) {
  const Expr length = shapeOf(sequence).front();
  if (length == 1) {
    state = step(withoutAxis(b, sequence, 0), state);
    return {withUnitAxis(b, state.front(), 0), state};
  }

  // The loop carries the position in time, the outputs so far, and the state.
  const Value end = b.reshape(sizeValue(b, backwards ? -1 : length), {1, 1, 1});
  Values carried = {b.reshape(sizeValue(b, backwards ? length - 1 : 0), {1, 1, 1}),
                    zeros(b, joined({length, shapeOf(state.front())}), elementOf(state.front()))};
  llvm::append_range(carried, state);
  const auto types = llvm::to_vector(ValueRange(carried).getTypes());
  const SmallVector<Location> locations(types.size(), b.getLoc());
  auto loop = scf::WhileOp::create(b, types, carried);
  const OpBuilder::InsertionGuard guard(b);

  const ValueRange tested = b.createBlock(&loop.getBefore(), {}, types, locations)->getArguments();
  const Value more = b.map(tested.front(), end, std::not_equal_to<>());
  scf::ConditionOp::create(b, b.condition(more), tested);

  const ValueRange current = b.createBlock(&loop.getAfter(), {}, types, locations)->getArguments();
  const Value time = current[0];
  const Values next = step(withoutAxis(b, b.gather(sequence, time, {0}), 0), current.drop_front(2));
  carried = {b.map(time, [&](Scalar t) { return t + (backwards ? -1 : 1); }),
             b.scatter(current[1], withUnitAxis(b, next.front(), 0), time, {0})};
  llvm::append_range(carried, next);
  scf::YieldOp::create(b, carried);

  return {loop.getResult(1), loop.getResults().drop_front(2)};
}

}  // namespace heddle::ops
