// Operators that cut tensors apart, join them, and reorder their elements.

#include "compiler/tflite/movement.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/quantization.h"

namespace heddle::import {

using llvm::ArrayRef;

namespace {

Status requireInside(Node& node, const Expr& start, const Expr& count, const Expr& extent) {
  return node.require(min(min(start, count), extent - start - count),
                      "the slice does not lie inside the input");
}

Status importSlice(Node& node) {
  const Tensor& input = node.input(0);
  HEDDLE_ASSIGN(Extents starts, sizesOf(node, 1, input.rank()));
  HEDDLE_ASSIGN(Extents shape, sizesOf(node, 2, input.rank(), -1));
  const bool isData = !node.contents(2);
  for (auto [start, count, extent] : llvm::zip_equal(starts, shape, input.shape())) {
    if (isData || count == -1) count = choose(isLess(count, 0), extent - start, max(count, 0));
    HEDDLE_TRY(requireInside(node, start, count, extent));
    if (isData || !node.contents(1)) count = asSymbol(node, count);
  }
  shape = storedShape(shape, input);
  starts.resize(shape.size());
  return node.setOutput(node.b.slice(input, starts, shape));
}

/// One entry of a STRIDED_SLICE, as in Python: an absent bound reaches as far as it can.
struct Stride {
  std::optional<Expr> begin;
  std::optional<Expr> end;
  Expr step;
  bool endIsLength = false;
};

/// The length of a forward slice with constant bounds, such as [1:-1], or at most 0 if it is empty.
/// This form names the extent once, so that it stays short along a chain of such slices.
std::optional<Expr> croppedSpan(const Stride& stride, const Expr& extent) {
  const Expr begin = stride.begin.value_or(0);
  if (!provablyAtMost(1, stride.step) || !begin.isConstant() || begin.constant() < 0)
    return std::nullopt;
  if (!stride.end) return extent - begin;
  if (!stride.end->isConstant()) return std::nullopt;
  return (stride.end->constant() < 0 ? extent + *stride.end : min(*stride.end, extent)) - begin;
}

Result<Value> strideAxis(Node& node, Value value, int64_t axis, const Stride& stride) {
  const Expr extent = shapeOf(value)[axis];
  const Expr backward = isLess(stride.step, 0);
  const Expr magnitude = max(stride.step, -stride.step);
  HEDDLE_TRY(node.require(magnitude - 1, "a stride is 0"));
  const auto place = [&](const Expr& index) {
    return min(max(index + extent * isLess(index, 0), -backward), extent - backward);
  };
  const Expr start = stride.begin ? place(*stride.begin) : backward * (extent - 1);
  Expr span = (stride.end ? place(*stride.end) : extent - backward * (extent + 1)) - start;
  if (const auto cropped = croppedSpan(stride, extent)) span = *cropped;
  if (stride.endIsLength && stride.end) span = *stride.end;
  Expr count = ceilDiv(max(span * (1 - 2 * backward), 0), magnitude);
  if (stride.endIsLength) {
    const Expr last = start + (count - 1) * stride.step;
    HEDDLE_TRY(node.require(min(count, 1) * min(min(start, last), extent - 1 - max(start, last)),
                            "the slice does not lie inside the input"));
  }
  if (!node.contents(1) || !node.contents(2) || !node.contents(3)) count = asSymbol(node, count);
  Builder& b = node.b;
  if (stride.step.isConstant()) {
    return b.sliceAxis(value, axis, count == 0 ? 0 : start, count, stride.step.constant());
  }
  const Value indices = b.map(
      {sizeValue(b, start), counting(b, count, axis, rankOf(value)), sizeValue(b, stride.step)},
      [](ArrayRef<Scalar> x) { return x[0] + x[1] * x[2]; });
  return b.gather(value, indices, {axis});
}

Status importStridedSlice(Node& node) {
  const auto& options = node.options<schema::StridedSliceOptions>();
  const int64_t count = sizeOf(node.input(1)).constant();
  if (count > 31) return invalidArgument("there are more than 31 indices");
  HEDDLE_ASSIGN(const Extents begins, integersOf(node, 1, count));
  HEDDLE_ASSIGN(const Extents ends, integersOf(node, 2, count));
  HEDDLE_ASSIGN(const Extents steps, integersOf(node, 3, count));
  const uint32_t used = llvm::maskTrailingOnes<uint32_t>(count);
  const uint32_t ellipsis = options.ellipsis_mask() & used;
  const uint32_t newAxes = options.new_axis_mask() & used & ~ellipsis;
  const int64_t unnamed = node.input(0).rank() - std::popcount(used & ~ellipsis & ~newAxes);
  if (std::popcount(ellipsis) > 1) return invalidArgument("there is more than one ellipsis");

  Builder& b = node.b;
  Value value = node.input(0);
  const int64_t parts = rankOf(value) - node.input(0).rank();
  int64_t axis = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto in = [&](uint32_t mask) { return (mask >> i & 1) != 0; };
    if (in(ellipsis)) {
      axis += std::max<int64_t>(unnamed, 0);
    } else if (in(newAxes)) {
      value = withUnitAxis(b, value, axis++);
    } else if (axis + parts == rankOf(value)) {
      break;  // LiteRT ignores surplus entries.
    } else if (in(options.shrink_axis_mask())) {
      const Expr extent = shapeOf(value)[axis];
      const Expr index = in(options.begin_mask()) ? 0 : begins[i];
      const Expr start = max(index + extent * isLess(index, 0), 0);
      HEDDLE_TRY(requireInside(node, start, 1, extent));
      value = withoutAxis(b, b.sliceAxis(value, axis, start, 1), axis);
    } else {
      Stride stride{.step = steps[i], .endIsLength = options.offset()};
      if (!in(options.begin_mask())) stride.begin = begins[i];
      if (!in(options.end_mask())) stride.end = ends[i];
      HEDDLE_ASSIGN(value, strideAxis(node, value, axis++, stride));
    }
  }
  return node.setOutput(value);
}

Status splitInto(Node& node, const AlongAxis& along, ArrayRef<Expr> sizes) {
  Expr total;
  for (const Expr& size : sizes) total += size;
  HEDDLE_TRY(node.requireEqual(total, along.extent(), "the sum of the parts and the input's size"));
  Values parts;
  Expr start;
  for (const Expr& size : sizes) {
    HEDDLE_TRY(requireInside(node, start, size, along.extent()));
    parts.push_back(along.restore(node.b, node.b.sliceAxis(along.value, along.axis, start, size)));
    start += size;
  }
  return node.setOutputs(parts);
}

Status importSplit(Node& node) {
  HEDDLE_ASSIGN(const AlongAxis along, AlongAxis::of(node, 1, 0));
  const int64_t parts = std::ssize(node.op().outputs);
  return splitInto(node, along, Extents(parts, floorDiv(along.extent(), parts)));
}

Status importSplitV(Node& node) {
  HEDDLE_ASSIGN(const AlongAxis along, AlongAxis::of(node, 0, 2));
  HEDDLE_ASSIGN(Extents sizes, sizesOf(node, 1, std::ssize(node.op().outputs), -1));
  Expr rest = along.extent();
  for (const Expr& size : sizes) rest -= max(size, 0);
  HEDDLE_TRY(node.require(rest, "the parts are larger than the input"));
  for (Expr& size : sizes) size = choose(isLess(size, 0), rest, max(size, 0));
  return splitInto(node, along, sizes);
}

Status importUnpack(Node& node) {
  const Tensor& input = node.input(0);
  HEDDLE_ASSIGN(const int64_t axis,
                Node::axis(node.options<schema::UnpackOptions>().axis(), input.rank()));
  const int64_t count = std::ssize(node.op().outputs);
  HEDDLE_TRY(node.requireEqual(input.dim(axis), count, "the axis and the number of outputs"));
  Values parts;
  for (int64_t i = 0; i < count; ++i) {
    parts.push_back(withoutAxis(node.b, node.b.sliceAxis(input, axis, i, 1), axis));
  }
  return node.setOutputs(parts);
}

Result<Values> inputsOfOneType(const Node& node) {
  Values inputs;
  for (size_t i = 0; i < node.inputCount(); ++i) {
    if (!node.hasInput(i)) return invalidArgument("input {} is missing", i);
    HEDDLE_TRY(node.expectType(i, node.input(0).type()));
    inputs.push_back(node.input(i));
  }
  return inputs;
}

Status concatenate(Node& node, Values parts, int64_t axis) {
  // Of sizes that are only equal at run time, the static one is kept.
  Extents shape = shapeOf(parts[0]);
  for (const Value part : parts) {
    if (rankOf(part) != std::ssize(shape)) return invalidArgument("the inputs differ in rank");
    for (auto [extent, other] : llvm::zip_equal(shape, shapeOf(part))) {
      if (!extent.isConstant() && other.isConstant()) extent = other;
    }
  }
  for (Value& part : parts) {
    shape[axis] = shapeOf(part)[axis];
    HEDDLE_ASSIGN(part, node.withShape(part, shape, "an input"));
  }
  return node.setOutput(node.b.concat(parts, axis));
}

Status importPack(Node& node) {
  HEDDLE_ASSIGN(const int64_t axis,
                Node::axis(node.options<schema::PackOptions>().axis(), node.input(0).rank() + 1));
  HEDDLE_ASSIGN(Values parts, inputsOfOneType(node));
  for (auto [i, part] : llvm::enumerate(parts)) {
    HEDDLE_TRY(node.expectRank(i, node.input(0).rank()));
    part = withUnitAxis(node.b, part, axis);
  }
  return concatenate(node, parts, axis);
}

/// Brings a uint8 input to the output's quantization, which LiteRT does for no other type.
Result<Value> rescaledForConcatenation(Node& node, const Tensor& input) {
  if (!isQuantized(*input.info) || !isQuantized(node.output())) return input.value;
  HEDDLE_ASSIGN(const Affine from, Affine::of(input));
  HEDDLE_ASSIGN(const Affine to, Affine::of(node.output()));
  if (from == to) return input.value;
  const float scale = from.scale * (1 / to.scale);
  const float bias = static_cast<float>(-from.zeroPoint) * scale;
  return node.b.map(input, [&](Scalar x) {
    const Scalar steps = x.toUnsigned(node.b.getF32Type()) * scale + bias;
    return to.quantizeSteps(node.exact() ? roundAway(steps) : steps);
  });
}

Status importConcatenation(Node& node) {
  const auto& options = node.options<schema::ConcatenationOptions>();
  if (options.fused_activation_function() != schema::ActivationFunctionType::NONE) {
    return invalidArgument("it cannot have a fused activation");
  }
  HEDDLE_TRY(node.expectOutputType(node.input(0).type()));
  HEDDLE_ASSIGN(Values parts, inputsOfOneType(node));
  for (auto [i, part] : llvm::enumerate(parts)) {
    if (node.output().type == kUInt8) {
      HEDDLE_ASSIGN(part, rescaledForConcatenation(node, node.input(i)));
    }
    if (rankOf(part) == 0) part = withUnitAxis(node.b, part, 0);
  }
  HEDDLE_ASSIGN(const int64_t axis, Node::axis(options.axis(), rankOf(parts[0])));
  return concatenate(node, parts, axis);
}

/// Reverses the first `lengths` elements along `axis`. `lengths` broadcasts against the others.
Value reversePrefixes(Builder& b, Value value, int64_t axis, Value lengths) {
  const Value indices =
      b.map(counting(b, shapeOf(value)[axis], axis, rankOf(value)), lengths,
            [](Scalar i, Scalar length) { return select(i < length, length - 1 - i, i); });
  return b.gather(value, indices, {axis});
}

Status importReverse(Node& node) {
  const Tensor& input = node.input(0);
  const int64_t count = std::min(sizeOf(node.input(1)).constant(), input.rank());
  HEDDLE_ASSIGN(const Extents axes, axesOf(node, 1, count, input.rank()));
  Builder& b = node.b;
  Value value = input;
  for (int64_t axis = 0; axis < input.rank(); ++axis) {
    Expr isNamed;
    for (const Expr& named : axes) isNamed = max(isNamed, isEqual(named, axis));
    if (isNamed == 0) continue;
    value = isNamed == 1 ? b.reverse(value, axis)
                         : reversePrefixes(b, value, axis, sizeValue(b, isNamed * input.dim(axis)));
  }
  return node.setOutput(value);
}

Status importReverseSequence(Node& node) {
  const auto& options = node.options<schema::ReverseSequenceOptions>();
  const Tensor& input = node.input(0);
  HEDDLE_ASSIGN(const int64_t axis, Node::axis(options.seq_dim(), input.rank()));
  HEDDLE_ASSIGN(const int64_t batch, Node::axis(options.batch_dim(), input.rank()));
  if (axis == batch) return invalidArgument("the sequence axis is also the batch axis");
  HEDDLE_TRY(node.expectType(1, kIndices));
  HEDDLE_ASSIGN(Value lengths, node.withShape(node.input(1), {input.dim(batch)}, "the lengths"));
  Builder& b = node.b;
  lengths = b.map(lengths, [](Scalar length) { return maximum(length, 0); });
  HEDDLE_ASSIGN(lengths, checkedIndices(node, lengths, input.dim(axis) + 1));
  return node.setOutput(
      reversePrefixes(b, input, axis, laidAlong(b, lengths, batch, input.rank())));
}

constexpr OperatorRow kSlicingRows[] = {
    {"CONCATENATION", importConcatenation, {1, Arity::kAny}, kPlain},
    {"PACK", importPack, {1, Arity::kAny}, kPlain},
    {"REVERSE_SEQUENCE", importReverseSequence, 2, kPlain},
    {"REVERSE_V2", importReverse, 2, kPlain},
    {"SLICE", importSlice, 3, kMovable},
    {"SPLIT", importSplit, 2, kPlain, {1, Arity::kAny}, 1},
    {"SPLIT_V", importSplitV, 3, kPlain, {1, Arity::kAny}},
    {"STRIDED_SLICE", importStridedSlice, 4, kMovable},
    {"UNPACK", importUnpack, 1, kPlain, {1, Arity::kAny}},
};

}  // namespace

OperatorRows slicingOperators() { return kSlicingRows; }

}  // namespace heddle::import
