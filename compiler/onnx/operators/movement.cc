// Operators that make tensors from shapes, change shapes, and cut, join or pad.
#include "compiler/operators/movement/movement.h"

#include "compiler/onnx/operator_table.h"

namespace heddle::onnx {

namespace {

Status setKnown(Node& node, Value value, ElementType type) {
  return node.set(Item{.tensor = tensorOf(value, type), .isKnown = true});
}

Status importConstant(Node& node) {
  Builder& b = node.b;
  for (const std::string_view name : {"value", "sparse_value"}) {
    if (!node.hasAttribute(name)) continue;
    HEDDLE_ASSIGN(const Tensor tensor, node.tensor(name));
    return node.set(Item{tensor});
  }
  if (node.hasAttribute("value_int"))
    return node.set(b.splat({}, b.getI64IntegerAttr(node.integer("value_int"))), kInt64);
  if (node.hasAttribute("value_float"))
    return node.set(b.splat({}, b.getF32FloatAttr(node.real("value_float", 0))), kFloat32);
  if (node.hasAttribute("value_ints")) {
    const Integers numbers = node.integers("value_ints");
    return node.set(b.constantOf<int64_t>({std::ssize(numbers)}, b.getI64Type(), numbers), kInt64);
  }
  if (!node.hasAttribute("value_floats")) return unsupported("it holds no numbers");
  const std::vector<float> numbers = node.reals("value_floats");
  return node.set(b.constantOf<float>({std::ssize(numbers)}, b.getF32Type(), numbers), kFloat32);
}

Status importConstantOfShape(Node& node) {
  HEDDLE_ASSIGN(const Extents shape, node.shape(0));
  Tensor fill = tensorOf(zeros(node.b, {}, node.b.getF32Type()), kFloat32);
  if (node.hasAttribute("value")) {
    HEDDLE_ASSIGN(fill, node.tensor("value"));
  }
  HEDDLE_ASSIGN(const Value element, node.reshape(fill, {}));
  return node.set(node.b.broadcast(element, shape), fill.type());
}

Status importShape(Node& node) {
  const Extents shape = node.input(0).shape();
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t axis) {
    return std::clamp(axis < 0 ? axis + rank : axis, {}, rank);
  };
  const int64_t start = bound(node.integer("start"));
  const int64_t end = std::max(bound(node.integer("end", rank)), start);
  return setKnown(
      node, node.b.sizes(ArrayRef(shape).slice(start, end - start), node.b.getI64Type()), kInt64);
}

Status importSize(Node& node) {
  Builder& b = node.b;
  return setKnown(node, b.reshape(b.sizes(sizeOf(node.input(0)), b.getI64Type()), {}), kInt64);
}

/// A bound of a range, if it follows from shapes. PyTorch counts in floats, from cast sizes.
std::optional<Expr> wholeNumber(const Tensor& tensor) {
  constexpr double kExactInFloat = 1 << 24;
  if (const auto known = constantNumbers(tensor)) {
    const double number = known->front();
    if (number != std::trunc(number) || std::abs(number) > kExactInFloat) return std::nullopt;
    return static_cast<int64_t>(number);
  }
  Tensor source = tensor;
  if (auto map = tensor.value.getDefiningOp<graph::MapOp>();
      map && map->getNumOperands() == 1 && llvm::hasNItems(map.getBody().front(), 2) &&
      isa<mlir::arith::SIToFPOp>(map.getBody().front().front())) {
    source = tensorOf(map->getOperand(0), kInt64);
  }
  const std::optional<Extents> contents = source.contents();
  return contents ? std::optional(contents->front()) : std::nullopt;
}

Status importRange(Node& node) {
  Builder& b = node.b;
  node.ignore({"stash_type"});
  HEDDLE_TRY(node.expectSameType({1, 2}));
  Values bounds;
  llvm::SmallVector<std::optional<Expr>, 3> known;
  for (const size_t i : {0, 1, 2}) {
    HEDDLE_ASSIGN(const Value scalar, node.reshape(node.input(i), {}));
    bounds.push_back(widened(b, scalar));
    known.push_back(wholeNumber(node.input(i)));
  }
  HEDDLE_TRY(node.check(b.map(bounds[2], [](Scalar x) { return x != 0; }), "its step is 0"));
  Expr count;
  if (!llvm::is_contained(known, std::nullopt) && known[2]->isConstant()) {
    const int64_t step = known[2]->constant();
    const Expr span = (*known[1] - *known[0]) * (step < 0 ? -1 : 1);
    count = ceilDiv(node.holds(0, span) ? span : max(span, 0), std::abs(step));
  } else {
    const Value steps = b.map(bounds, [&](ArrayRef<Scalar> x) {
      const auto wide = [&](Scalar y) { return y.to(y.isFloat() ? y.element() : b.getI64Type()); };
      const Scalar span = (wide(x[1]) - wide(x[0])).to(b.getF64Type());
      const Scalar whole = (span / x[2].to(b.getF64Type())).apply<mlir::math::CeilOp>();
      return maximum(whole, 0).to(b.getI64Type());
    });
    HEDDLE_ASSIGN(const Extents counts, node.entriesOf(steps, 0));
    count = counts.front();
  }
  HEDDLE_TRY(node.require(kMaxDimension - 1 - count, "it is too long"));
  return node.set(b.map({bounds[0], b.iota({count}, 0), bounds[2]},
                        [](ArrayRef<Scalar> x) { return x[0] + x[1].to(x[0].element()) * x[2]; }));
}

Status importReshape(Node& node) {
  const Tensor input = node.input(0);
  HEDDLE_ASSIGN(Extents shape, node.shape(1, -1));
  const bool copiesZeros = !node.flag("allowzero");
  bool mayStretch = false;
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    const bool isSigned = !extent.isConstant() && !node.holds(0, extent);
    mayStretch |= isSigned;
    if (!copiesZeros || std::cmp_greater_equal(axis, input.rank())) continue;
    const Expr from = input.dim(axis);
    if (extent == from) continue;
    if (extent == 0) {
      extent = from;
    } else if (isSigned) {
      extent = choose(isEqual(extent, 0), from + 1, extent + 1) - 1;
    } else if (!node.holds(1, extent) && extent != -1) {
      HEDDLE_TRY(node.require(max(extent - 1, -from), "a size of 0 stands for the input's"));
    }
  }
  return node.set(reshapeTo(node, input, shape, mayStretch));
}

Status importFlatten(Node& node) {
  const Extents shape = node.input(0).shape();
  int64_t axis = node.integer("axis", 1);
  if (axis != std::ssize(shape)) {
    HEDDLE_ASSIGN(axis, checkedAxis(axis, std::ssize(shape)));
  }
  return node.set(node.b.reshape(node.input(0), {product(ArrayRef(shape).take_front(axis)),
                                                 product(ArrayRef(shape).drop_front(axis))}));
}

/// For each axis, 1 if it is among `axes` and else 0.
Result<Extents> flagsOf(Node& node, const Extents& axes, int64_t rank) {
  Extents flags(rank);
  Expr count;
  for (auto [axis, flag] : llvm::enumerate(flags)) {
    for (const Expr& listed : axes) flag = max(flag, isEqual(listed, axis));
    count += flag;
  }
  HEDDLE_TRY(node.require(count - std::ssize(axes), "its axes repeat"));
  return flags;
}

Status importSqueeze(Node& node) {
  const Tensor input = node.input(0);
  HEDDLE_ASSIGN(const Extents axes, node.axes("axes", 1, input.rank()));
  if (const auto known = toSizes(axes))
    return node.set(squeeze(node, input, {known->begin(), known->end()}));
  if (std::ssize(axes) > input.rank()) return invalidArgument("its axes repeat");
  HEDDLE_ASSIGN(const Extents dropped, flagsOf(node, axes, input.rank()));
  Extents shape(input.rank() - axes.size());
  Expr place;
  for (auto [extent, isDropped] : llvm::zip_equal(input.shape(), dropped)) {
    for (auto [i, size] : llvm::enumerate(shape))
      size = asSymbol(node, choose(isEqual(place, i), extent, size));
    place += 1 - isDropped;
  }
  return node.set(node.reshape(input, shape));
}

Status importUnsqueeze(Node& node) {
  const Tensor input = node.input(0);
  const Expr added = node.has(1) ? sizeOf(node.input(1)) : std::ssize(node.integers("axes"));
  const int64_t rank = input.rank() + added.asConstant().value_or(0);
  if (rank > kMaxRank) return unsupported("the rank would be over {}", kMaxRank);
  HEDDLE_ASSIGN(const Extents axes, node.axes("axes", 1, rank));
  HEDDLE_ASSIGN(const Extents flags, flagsOf(node, axes, rank));
  const Extents from = joined({input.shape(), {1}});
  Extents shape;
  Expr place;
  for (const Expr& isNew : flags) {
    const Expr extent = choose(isNew, 1, entryAt(from, place));
    shape.push_back(isNew.isConstant() ? extent : asSymbol(node, extent));
    place += 1 - isNew;
  }
  return node.set(node.b.reshape(input, shape));
}

Tensor listOf(Builder& b, ArrayRef<Expr> entries) {
  return tensorOf(b.sizes(entries, b.getI64Type()), kInt64);
}

Status importTranspose(Node& node) {
  Integers order;
  for (int64_t axis = node.input(0).rank() - 1; axis >= 0; --axis) order.push_back(axis);
  order = node.integers("perm", order);
  if (order.empty() && node.input(0).rank() == 0) return node.set(node.item(0));
  return node.set(transpose(node, node.input(0), listOf(node.b, toExtents(order))));
}

Status importExpand(Node& node) {
  HEDDLE_ASSIGN(const Extents sizes, node.shape(1));
  HEDDLE_ASSIGN(const Extents shape, node.broadcastShapes({node.input(0).shape(), sizes}));
  return node.set(node.broadcastTo(node.input(0), shape));
}

Status importTile(Node& node) {
  HEDDLE_ASSIGN(const Extents repeats, node.shape(1));
  if (repeats.empty() && node.input(0).rank() == 0) return node.set(node.item(0));
  return node.set(tile(node, node.input(0), listOf(node.b, repeats)));
}

Status importConcat(Node& node) {
  if (!node.hasAttribute("axis")) return invalidArgument("it has no axis");
  HEDDLE_ASSIGN(const int64_t axis, node.axis(0, node.input(0).rank()));
  Values parts;
  for (size_t i = 0; i < node.inputCount(); ++i) {
    HEDDLE_TRY(node.expectSameType({i}));
    parts.push_back(node.input(i));
  }
  // As in ONNX Runtime, an input with no elements need not match the others.
  const auto isEmpty = [](Value part) { return sizeOf(part) == 0; };
  if (!llvm::all_of(parts, isEmpty)) llvm::erase_if(parts, isEmpty);
  HEDDLE_TRY(checkedAxis(axis, rankOf(parts.front())).status());
  return node.set(concatenate(node, parts, axis));
}

Status importSplit(Node& node) {
  const Tensor input = node.input(0);
  HEDDLE_ASSIGN(const int64_t axis, node.axis(0, input.rank()));
  HEDDLE_ASSIGN(Extents sizes, node.list("split", 1, 0));
  const auto count = static_cast<int64_t>(node.outputCount());
  if (node.integer("num_outputs", count) != count || (!sizes.empty() && std::ssize(sizes) != count))
    return invalidArgument("it has {} outputs, which is not the number of its parts", count);
  if (sizes.empty()) {
    const Expr extent = input.dim(axis);
    sizes.assign(count, node.opset() < 18 ? floorDiv(extent, count) : ceilDiv(extent, count));
    if (node.opset() >= 18) sizes.back() = extent - (count - 1) * sizes.front();
  }
  HEDDLE_ASSIGN(const Values parts, splitInto(node, {input, axis, input.shape(), axis}, sizes));
  for (auto [i, part] : llvm::enumerate(parts)) HEDDLE_TRY(node.set(part, i));
  return {};
}

/// `entries` belong to `axes`. Gives one for every axis: the others get `absent`.
Result<Extents> forAllAxes(Node& node, ArrayRef<Expr> entries, const Extents& axes,
                           int64_t absent) {
  if (entries.size() != axes.size()) return invalidArgument("its lists differ in length");
  Builder& b = node.b;
  Extents all(node.input(0).rank(), absent);
  HEDDLE_TRY(flagsOf(node, axes, std::ssize(all)).status());
  if (const auto known = toSizes(axes)) {
    for (auto [axis, entry] : llvm::zip_equal(*known, entries)) all[axis] = entry;
    return all;
  }
  const Value placed =
      b.scatter(listOf(b, all), listOf(b, entries), b.sizes(axes, b.getI32Type()), {0});
  return node.entriesOf(placed, std::nullopt);
}

/// The node's axes, or else the first `count`.
Result<Extents> axesOrFirst(Node& node, size_t i, int64_t count) {
  const int64_t rank = node.input(0).rank();
  if (node.has(i) || node.hasAttribute("axes")) return node.axes("axes", i, rank);
  if (count > rank) return invalidArgument("it has more bounds than the input has axes");
  return toExtents(llvm::to_vector(llvm::seq(count)));
}

/// A forward slice, with none of the clamps that the sizes show to be needless. Each would make
/// every later size a longer formula.
Value sliceForward(Node& node, Value x, int64_t axis, const Expr& begin, const Expr& end,
                   int64_t step) {
  const Expr extent = shapeOf(x)[axis];
  const auto place = [&](Expr index) {
    if (index == kMaxDimension) return extent;
    if (node.holds(0, index)) return node.holds(index, extent) ? index : min(index, extent);
    const bool isFromEnd = node.holds(index, -1);
    index += isFromEnd ? extent : extent * isLess(index, 0);
    if (!node.holds(0, index)) index = max(index, 0);
    return isFromEnd ? index : min(index, extent);
  };
  const Expr start = place(begin), stop = place(end);
  const Expr count = ceilDiv(node.holds(start, stop) ? stop - start : max(stop - start, 0), step);
  return node.b.sliceAxis(x, axis, count == 0 ? 0 : start, count, step);
}

Status importSlice(Node& node) {
  HEDDLE_ASSIGN(Extents begins, node.list("starts", 1));
  HEDDLE_ASSIGN(Extents ends, node.list("ends", 2));
  HEDDLE_ASSIGN(const Extents axes, axesOrFirst(node, 3, std::ssize(begins)));
  HEDDLE_ASSIGN(Extents steps, node.has(4) ? node.list(4) : Extents(axes.size(), 1));
  HEDDLE_ASSIGN(begins, forAllAxes(node, begins, axes, 0));
  HEDDLE_ASSIGN(ends, forAllAxes(node, ends, axes, kMaxDimension));
  HEDDLE_ASSIGN(steps, forAllAxes(node, steps, axes, 1));
  Value x = node.input(0);
  for (auto [axis, begin, end, step] : llvm::enumerate(begins, ends, steps)) {
    if (step.isConstant() && step.constant() > 0) {
      x = sliceForward(node, x, axis, begin, end, step.constant());
      continue;
    }
    // Unlike in Python, a start before the first element takes that element.
    const Expr first = begin == -1 ? begin : max(begin, -shapeOf(x)[axis]);
    Stride stride = {first, end, step, false, !step.isConstant()};
    if (step.isConstant() && begin == -1) stride.begin.reset();
    if (step.isConstant() && provablyAtMost(end, -kMaxDimension)) stride.end.reset();
    HEDDLE_ASSIGN(x, strideAxis(node, x, axis, stride));
  }
  return node.set(x);
}

/// Makes the amounts that are below 0 into 0, and gives how much they would cut off.
Extents takeCuts(Node& node, Extents& amounts) {
  Extents cuts;
  for (Expr& amount : amounts) {
    const bool adds = node.holds(0, amount);
    cuts.push_back(adds ? 0 : max(-amount, 0));
    if (!adds) amount = max(amount, 0);
  }
  return cuts;
}

Result<Value> cropped(Node& node, Value x, const Extents& front, const Extents& back) {
  Extents shape = shapeOf(x);
  for (auto [extent, before, after] : llvm::zip_equal(shape, front, back)) {
    extent -= before + after;
    HEDDLE_TRY(node.require(extent, "it cuts off more than there is"));
  }
  return node.b.slice(x, front, shape);
}

Result<Value> padByIndex(Node& node, Value x, const Extents& low, const Extents& high, bool wraps) {
  Builder& b = node.b;
  for (int64_t axis = 0; axis < rankOf(x); ++axis) {
    const Expr extent = shapeOf(x)[axis], added = low[axis] + high[axis];
    if (added == 0) continue;
    HEDDLE_TRY(node.require(extent - min(added, 1), "there is no element to repeat"));
    const Values operands = {counting(b, extent + added, axis, rankOf(x)), sizeValue(b, low[axis]),
                             sizeValue(b, extent)};
    // A gather clamps its indices, which repeats the edge.
    const Value indices = b.map(operands, [&](ArrayRef<Scalar> y) {
      return wraps ? ((y[0] - y[1]) % y[2] + y[2]) % y[2] : y[0] - y[1];
    });
    x = b.gather(x, indices, {axis});
  }
  return x;
}

Status importPad(Node& node) {
  enum Mode : uint8_t { kConstant, kReflect, kEdge, kWrap };
  Builder& b = node.b;
  const int64_t rank = node.input(0).rank();
  HEDDLE_ASSIGN(const int mode, node.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  HEDDLE_ASSIGN(const Extents pads, node.list("pads", 1));
  HEDDLE_ASSIGN(const Extents axes, axesOrFirst(node, 3, rank));
  if (pads.size() != 2 * axes.size()) return invalidArgument("it needs two pads for each axis");
  HEDDLE_ASSIGN(Extents low, forAllAxes(node, ArrayRef(pads).take_front(axes.size()), axes, 0));
  HEDDLE_ASSIGN(Extents high, forAllAxes(node, ArrayRef(pads).take_back(axes.size()), axes, 0));
  Extents shape = node.input(0).shape();
  for (auto [extent, before, after] : llvm::zip_equal(shape, low, high)) extent += before + after;
  const Extents front = takeCuts(node, low), back = takeCuts(node, high);
  // A cut may reach into constant padding. The other modes repeat what the cuts leave.
  HEDDLE_ASSIGN(
      Value x, mode == kConstant ? node.input(0).value : cropped(node, node.input(0), front, back));
  const float given = node.real("value", 0);
  if (mode == kConstant) {
    Value fill = b.convert(b.splat({}, b.getF32FloatAttr(given)), elementOf(x));
    if (node.has(2) && sizeOf(node.input(2)) != 0) {
      HEDDLE_ASSIGN(fill, scalarOf(node, node.input(2), node.input(0)));
    }
    HEDDLE_ASSIGN(x, cropped(node, padWith(b, x, fill, low, high), front, back));
  } else if (mode == kReflect && rank > 0) {
    Extents pairs;
    for (auto [before, after] : llvm::zip_equal(low, high)) pairs.append({before, after});
    const Tensor paddings = tensorOf(b.reshape(listOf(b, pairs), {rank, 2}), kInt64);
    HEDDLE_ASSIGN(x, padMirrored(node, tensorOf(x, node.type()), paddings, /*repeatsEdge=*/false));
  } else {
    HEDDLE_ASSIGN(x, padByIndex(node, x, low, high, mode == kWrap));
  }
  // The plain sum is the shorter formula, where it cannot be negative.
  for (auto [extent, padded] : llvm::zip_equal(shape, shapeOf(x))) {
    if (!provablyAtMost(0, extent)) extent = padded;
  }
  return node.set(b.reshape(x, shape));
}

Status importCenterCropPad(Node& node) {
  Value x = node.input(0);
  HEDDLE_ASSIGN(const Extents sizes, node.shape(1));
  HEDDLE_ASSIGN(const Extents axes, axesOrFirst(node, 2, rankOf(x)));
  if (sizes.size() != axes.size()) return invalidArgument("it needs a size for each axis");
  for (auto [listed, size] : llvm::zip_equal(axes, sizes)) {
    const int64_t axis = listed.constant();
    const Expr extent = shapeOf(x)[axis], kept = min(extent, size);
    const Expr low = floorDiv(size - kept, 2);
    x = node.b.padAxis(node.b.sliceAxis(x, axis, floorDiv(extent - kept, 2), kept), axis, low,
                       size - kept - low);
  }
  return node.set(x);
}

/// Moves squares of pixels into the channels, or back.
template <bool kToSpace>
Status importBlocks(Node& node) {
  HEDDLE_TRY(node.input(0).expectRank(4));
  HEDDLE_ASSIGN(const int channelsLead, node.choice("mode", {"DCR", "CRD"}));
  const int64_t block = node.integer("blocksize");
  if (block < 1 || block > 1 << 15) return invalidArgument("its blocksize is {}", block);
  const Extents from = node.input(0).shape();
  const Expr channels = kToSpace ? floorDiv(from[1], block * block) : from[1];
  const Expr rows = kToSpace ? from[2] : floorDiv(from[2], block);
  const Expr columns = kToSpace ? from[3] : floorDiv(from[3], block);
  const Extents spread = {from[0], channels, rows, block, columns, block};
  const Integers order = channelsLead ? Integers{0, 1, 3, 5, 2, 4} : Integers{0, 3, 5, 1, 2, 4};
  Extents stacked;
  Integers inverse(order.size());
  for (auto [place, axis] : llvm::enumerate(order)) {
    stacked.push_back(spread[axis]);
    inverse[axis] = place;
  }
  HEDDLE_ASSIGN(const Value split, node.reshape(node.input(0), kToSpace ? stacked : spread));
  const Extents shape = kToSpace ? Extents{from[0], channels, rows * block, columns * block}
                                 : Extents{from[0], channels * block * block, rows, columns};
  return node.set(node.b.reshape(node.b.transpose(split, kToSpace ? inverse : order), shape));
}

constexpr Arity kSome = {1, Arity::kAny};

// clang-format off
constexpr OperatorRow kRows[] = {
    {"CenterCropPad", importCenterCropPad, 2, kPlain},
    {"Concat", importConcat, kSome, kPlain},
    {"Constant", importConstant, 0, kPlain},
    {"ConstantOfShape", importConstantOfShape, 1, kIndices},
    {"DepthToSpace", importBlocks<true>, 1, kPlain},
    {"Expand", importExpand, 2, kPlain},
    {"Flatten", importFlatten, 1, kPlain},
    {"Identity", [](Node& n) { return n.set(n.item(0)); }, 1, std::nullopt},
    {"Pad", importPad, {1, 4}, kSimple},
    {"Range", importRange, 3, TypeSet{kFloats, kSigned}},
    {"Reshape", importReshape, 2, kPlain},
    {"Shape", importShape, 1, kPlain},
    {"Size", importSize, 1, kPlain},
    {"Slice", importSlice, {1, 5}, kPlain},
    {"SpaceToDepth", importBlocks<false>, 1, kPlain},
    {"Split", importSplit, {1, 2}, kPlain},
    {"Squeeze", importSqueeze, {1, 2}, kPlain},
    {"Tile", importTile, 2, kPlain},
    {"Transpose", importTranspose, 1, kPlain},
    {"Unsqueeze", importUnsqueeze, {1, 2}, kPlain},
};
// clang-format on

}  // namespace

OperatorRows movementOperators() { return kRows; }

}  // namespace heddle::onnx
