#include "compiler/tflite/recurrence.h"

#include "compiler/tflite/linear.h"
#include "compiler/tflite/movement.h"
#include "compiler/tflite/scope.h"

namespace heddle::import {

using namespace mlir;

namespace {

constexpr TypeSet kWeightTypes = {kFloat32, kInt8, kUInt8};

Result<float> scaleOf(const Tensor& weights) {
  const std::vector<float>& scales = weights.quantization().scales;
  if (scales.size() == 1) return scales.front();
  return unsupported("'{}' must have one scale, not {}", weights.info->name, scales.size());
}

}  // namespace

Result<StackedWeights> StackedWeights::of(Node& node, ArrayRef<size_t> inputs, const Expr& units,
                                          const Expr& depth) {
  HEDDLE_TRY(node.expectType(inputs.front(), kWeightTypes));
  const ElementType type = node.input(inputs.front()).type();
  StackedWeights stacked;
  Values parts;
  for (const size_t input : inputs) {
    HEDDLE_ASSIGN(parts.emplace_back(), shapedInput(node, input, type, {units, depth}));
    if (type == kFloat32) continue;
    HEDDLE_ASSIGN(stacked.scales.emplace_back(), scaleOf(node.input(input)));
  }
  stacked.matrix = node.b.transpose(node.b.concat(parts, 0), {1, 0});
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

Result<Value> shapedInput(Node& node, size_t input, TypeSet types, ArrayRef<Expr> shape) {
  HEDDLE_TRY(node.expectType(input, types));
  return node.withShape(node.input(input), shape, fmt::format("input {}", input));
}

Result<Value> realVector(Node& node, size_t input, const Expr& size) {
  HEDDLE_ASSIGN(const Value stored, shapedInput(node, input, kWeightTypes, size));
  if (node.input(input).type() == kFloat32) return stored;
  HEDDLE_ASSIGN(const float scale, scaleOf(node.input(input)));
  return node.b.map(stored, [&](Scalar x) { return x.to(node.b.getF32Type()) * scale; });
}

Result<Value> readState(Node& node, size_t input, TypeSet types, const Expr& width) {
  HEDDLE_TRY(node.expectType(input, types));
  const Tensor& state = node.input(input);
  if (!state.info->isVariable) return invalidArgument("input {} must be a variable tensor", input);
  return node.reshape(state, {floorDiv(sizeOf(state), width), width});
}

Status writeState(Node& node, size_t input, Value state) {
  return node.scope().define(node.op().inputs[input],
                             node.b.reshape(state, node.input(input).shape()));
}

Result<Value> readSequence(Node& node, size_t input, StepOrder layout, const Expr& batch) {
  HEDDLE_TRY(node.expectRank(input, layout == StepOrder::kOneStep ? 2 : 3));
  Value sequence = node.input(input);
  if (layout == StepOrder::kOneStep) sequence = withUnitAxis(node.b, sequence, 0);
  if (layout == StepOrder::kBatchMajor) sequence = node.b.transpose(sequence, {1, 0, 2});
  Extents shape = shapeOf(sequence);
  HEDDLE_TRY(node.requireEqual(shape[1], batch, "the batch sizes of the input and the state"));
  shape[1] = batch;
  return node.b.reshape(sequence, shape);
}

Status writeSequences(Node& node, ValueRange sequences, StepOrder layout, bool merge) {
  Builder& b = node.b;
  Values outputs = sequences;
  if (merge) {
    Extents shape = shapeOf(outputs[0]);
    shape.back() = shapeOf(outputs[1]).back();
    HEDDLE_ASSIGN(outputs[1], node.withShape(outputs[1], shape, "the backward output"));
    outputs = {b.concat(outputs, 2)};
  }
  for (Value& output : outputs) {
    if (layout == StepOrder::kOneStep) output = withoutAxis(b, output, 0);
    if (layout == StepOrder::kBatchMajor) output = b.transpose(output, {1, 0, 2});
  }
  return node.setOutputs(outputs);
}

Value runOverTime(Builder& b, Value sequence, Values& state, bool backwards, Step step) {
  const Expr length = shapeOf(sequence).front();
  if (length == 1) {
    state = step(withoutAxis(b, sequence, 0), state);
    return withUnitAxis(b, state.front(), 0);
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
  scf::ConditionOp::create(b, graph::ConditionOp::create(b, b.getI1Type(), more), tested);

  const ValueRange current = b.createBlock(&loop.getAfter(), {}, types, locations)->getArguments();
  const Value time = current[0];
  const Values next = step(withoutAxis(b, b.gather(sequence, time, {0}), 0), current.drop_front(2));
  carried = {b.map(time, [&](Scalar t) { return t + (backwards ? -1 : 1); }),
             b.scatter(current[1], withUnitAxis(b, next.front(), 0), time, {0})};
  llvm::append_range(carried, next);
  scf::YieldOp::create(b, carried);

  state = Values(loop.getResults().drop_front(2));
  return loop.getResult(1);
}

}  // namespace heddle::import
