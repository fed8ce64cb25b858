#include "compiler/dialects/graph/builder.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/DialectResourceBlobManager.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// The shape that all of `tensors` broadcast to. Where sizes differ, a static one wins.
Extents commonShape(ValueRange tensors) {
  Extents common;
  for (const Value tensor : tensors) {
    const Extents shape = shapeOf(tensor);
    if (shape.size() > common.size())
      common.insert(common.begin(), shape.size() - common.size(), 1);
    for (auto [extent, other] : llvm::zip(llvm::reverse(common), llvm::reverse(shape))) {
      if (extent == 1 || (other != 1 && other.isConstant())) extent = other;
    }
  }
  return common;
}

}  // namespace

Builder::Builder(OpBuilder& rewriter, Operation* op)
    : ImplicitLocOpBuilder(op->getLoc(), op, rewriter.getListener()) {}

Value Builder::constant(Axes shape, Type element, ArrayRef<char> bytes) {
  auto type = RankedTensorType::get(shape, element);
  if (!element.isInteger(1))
    return ConstantOp::create(*this, DenseElementsAttr::getFromRawBuffer(type, bytes));
  const SmallVector<bool> flags(bytes.begin(), bytes.end());
  return ConstantOp::create(*this, DenseElementsAttr::get(type, ArrayRef(flags)));
}

Value Builder::weights(Axes shape, Type element, ArrayRef<char> bytes, StringRef name) {
  return ConstantOp::create(
      *this, DenseResourceElementsAttr::get(RankedTensorType::get(shape, element), name,
                                            UnmanagedAsmResourceBlob::allocateWithAlign(bytes, 1)));
}

Value Builder::splat(Dims shape, TypedAttr element) {
  auto type = RankedTensorType::get(SmallVector<int64_t>(shape.size(), 1), element.getType());
  return broadcast(ConstantOp::create(*this, DenseElementsAttr::get(type, Attribute(element))),
                   shape);
}

Value Builder::sizes(Dims values, Type element) {
  auto type = RankedTensorType::get({std::ssize(values)}, element);
  const auto numbers = toSizes(values);
  if (!numbers) return SizesOp::create(*this, type, dims(values));
  SmallVector<APInt> elements;
  for (const int64_t number : *numbers) {
    elements.push_back(APInt(64, number, true).trunc(element.getIntOrFloatBitWidth()));
  }
  return ConstantOp::create(*this, DenseElementsAttr::get(type, elements));
}

Value Builder::iota(Dims shape, int64_t axis) {
  return IotaOp::create(*this, tensorType(shape, getI32Type()), axis);
}

Value Builder::map(ValueRange inputs, function_ref<Scalar(ArrayRef<Scalar>)> body) {
  const Extents shape = commonShape(inputs);
  SmallVector<Value> operands;
  for (const Value input : inputs) operands.push_back(broadcast(input, shape));

  auto block = std::make_unique<Block>();
  ImplicitLocOpBuilder inner(getLoc(), getContext());
  inner.setInsertionPointToEnd(block.get());
  SmallVector<Scalar> elements;
  for (const Value input : inputs)
    elements.emplace_back(inner, block->addArgument(elementOf(input), getLoc()));
  const Value result = body(elements);
  if (auto argument = dyn_cast<BlockArgument>(result)) return operands[argument.getArgNumber()];
  YieldOp::create(inner, result);

  OperationState state(getLoc(), MapOp::getOperationName(), operands,
                       tensorType(shape, result.getType()));
  state.addRegion()->push_back(block.release());
  return OpBuilder::create(state)->getResult(0);
}

Value Builder::map(Value input, function_ref<Scalar(Scalar)> body) {
  return map(ValueRange(input), [&](ArrayRef<Scalar> x) { return body(x[0]); });
}

Value Builder::map(Value a, Value b, function_ref<Scalar(Scalar, Scalar)> body) {
  return map(ValueRange{a, b}, [&](ArrayRef<Scalar> x) { return body(x[0], x[1]); });
}

Value Builder::convert(Value input, Type element) {
  return map(input, [&](Scalar x) { return x.to(element); });
}

Value Builder::reshape(Value input, Dims shape) {
  if (auto inner = input.getDefiningOp<ReshapeOp>()) input = inner.getInput();
  if (Dims(shapeOf(input)) == shape) return input;
  return ReshapeOp::create(*this, tensorType(shape, elementOf(input)), input);
}

Value Builder::transpose(Value input, Axes permutation) {
  if (isIdentityPermutation(permutation)) return input;
  const Extents from = shapeOf(input);
  Extents shape;
  for (const int64_t axis : permutation) shape.push_back(from[axis]);
  return TransposeOp::create(*this, tensorType(shape, elementOf(input)), input, permutation);
}

Value Builder::broadcast(Value input, Dims shape) {
  Extents from = shapeOf(input);
  from.insert(from.begin(), shape.size() - from.size(), 1);
  // Sizes that are equal only at run time take the target's spelling.
  for (auto [extent, target] : llvm::zip_equal(from, shape)) {
    if (extent != 1) extent = target;
  }
  input = reshape(input, from);
  if (Dims(from) == shape) return input;
  return BroadcastOp::create(*this, tensorType(shape, elementOf(input)), input);
}

Value Builder::slice(Value input, Dims starts, Dims shape, Axes strides) {
  SmallVector<int64_t> steps(strides);
  steps.resize(shape.size(), 1);
  for (auto [step, extent] : llvm::zip_equal(steps, shape)) {
    if (extent == 1) step = 1;
  }
  if (Dims(shapeOf(input)) == shape && llvm::all_of(steps, [](int64_t step) { return step == 1; }))
    return input;
  return SliceOp::create(*this, tensorType(shape, elementOf(input)), input, dims(starts), steps);
}

Value Builder::sliceAxis(Value input, int64_t axis, const Expr& start, const Expr& count,
                         int64_t stride) {
  Extents shape = shapeOf(input);
  Extents starts(shape.size());
  SmallVector<int64_t> strides(shape.size(), 1);
  starts[axis] = start;
  shape[axis] = count;
  strides[axis] = stride;
  return slice(input, starts, shape, strides);
}

Value Builder::reverse(Value input, int64_t axis) {
  const Expr extent = shapeOf(input)[axis];
  return extent == 0 ? input : sliceAxis(input, axis, extent - 1, extent, -1);
}

Value Builder::pad(Value input, Dims low, Dims high, TypedAttr fill) {
  Extents shape = shapeOf(input);
  for (auto [extent, before, after] : llvm::zip_equal(shape, low, high)) extent += before + after;
  if (shape == shapeOf(input)) return input;
  const Type element = elementOf(input);
  return PadOp::create(*this, tensorType(shape, element), input, dims(low),
                       fill ? fill : getZeroAttr(element));
}

Value Builder::padAxis(Value input, int64_t axis, const Expr& low, const Expr& high,
                       TypedAttr fill) {
  Extents before(rankOf(input));
  Extents after(rankOf(input));
  before[axis] = low;
  after[axis] = high;
  return pad(input, before, after, fill);
}

Value Builder::concat(ValueRange inputs, int64_t axis) {
  Extents shape = shapeOf(inputs.front());
  shape[axis] = 0;
  SmallVector<Value> parts;
  for (const Value input : inputs) {
    const Expr extent = shapeOf(input)[axis];
    shape[axis] += extent;
    if (extent != 0) parts.push_back(input);
  }
  if (parts.size() <= 1) return reshape(parts.empty() ? inputs.front() : parts.front(), shape);
  return ConcatOp::create(*this, tensorType(shape, elementOf(parts.front())), parts, axis);
}

Value Builder::gather(Value source, ValueRange indices, Axes axes) {
  Extents shape = commonShape(indices);
  Extents sourceShape = shapeOf(source);
  for (auto [axis, extent] : llvm::enumerate(sourceShape)) {
    if (llvm::is_contained(axes, axis)) continue;
    if (shape[axis] == 1) shape[axis] = extent;
    extent = shape[axis];
  }
  source = broadcast(source, sourceShape);
  SmallVector<Value> spread;
  for (const Value index : indices) spread.push_back(broadcast(index, shape));
  return GatherOp::create(*this, tensorType(shape, elementOf(source)), source, spread, axes);
}

Value Builder::scatter(Value base, Value updates, ValueRange indices, Axes axes,
                       std::optional<Combiner> combiner) {
  SmallVector<Value> spread;
  for (const Value index : indices) spread.push_back(broadcast(index, shapeOf(updates)));
  return ScatterOp::create(*this, base.getType(), base, updates, spread, axes,
                           combiner ? CombinerAttr::get(getContext(), *combiner) : CombinerAttr());
}

Value Builder::reduce(Value input, Combiner combiner, Axes axes) {
  Extents shape = shapeOf(input);
  SmallVector<int64_t> reduced;
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    if (extent == 1 || !llvm::is_contained(axes, axis)) continue;
    reduced.push_back(axis);
    extent = 1;
  }
  if (reduced.empty()) return input;
  return ReduceOp::create(*this, tensorType(shape, elementOf(input)), input, combiner, reduced);
}

Value Builder::pool(Value input, Combiner combiner, Axes window, Axes strides, Axes dilations) {
  Extents shape = shapeOf(input);
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    extent = windowCount(extent, window[axis], strides[axis], dilations[axis]);
  }
  return PoolOp::create(*this, tensorType(shape, elementOf(input)), input, combiner, window,
                        strides, dilations);
}

Value Builder::contract(Value lhs, Value rhs, Type accumulator) {
  Extents shape = shapeOf(lhs);
  shape.back() = shapeOf(rhs).back();
  return ContractOp::create(*this, tensorType(shape, accumulator), lhs, rhs);
}

Value Builder::conv(Value input, Value filter, Axes strides, Axes dilations, int64_t groups,
                    Type accumulator) {
  Extents shape = shapeOf(input);
  const Extents taps = shapeOf(filter);
  for (auto [axis, stride] : llvm::enumerate(strides)) {
    shape[axis + 1] = windowCount(shape[axis + 1], taps[axis], stride, dilations[axis]);
  }
  shape.back() = taps.back();
  return ConvOp::create(*this, tensorType(shape, accumulator), input, filter, strides, dilations,
                        groups);
}

Value Builder::scan(Value input, Combiner combiner, int64_t axis) {
  return ScanOp::create(*this, input.getType(), input, combiner, axis);
}

Value Builder::sort(Value input, bool descending, const Expr& count) {
  Extents shape = shapeOf(input);
  shape.back() = count;
  return SortOp::create(*this, tensorType(shape, getI32Type()), input, descending);
}

Value Builder::fft(Value input, int64_t bins) {
  Extents shape = shapeOf(input);
  shape.pop_back_n(2);
  shape.append({bins, 2});
  return FftOp::create(*this, tensorType(shape, elementOf(input)), input);
}

Value Builder::composite(StringRef name, ValueRange inputs, function_ref<Value(ValueRange)> body) {
  auto op = CompositeOp::create(*this, inputs.front().getType(), inputs, name);
  const InsertionGuard guard(*this);
  Block* block = createBlock(&op.getBody(), {}, inputs.getTypes(),
                             SmallVector<Location>(inputs.size(), getLoc()));
  const Value result = body(block->getArguments());
  YieldOp::create(*this, result);
  op.getResult(0).setType(result.getType());
  return op.getResult(0);
}

}  // namespace heddle::graph
