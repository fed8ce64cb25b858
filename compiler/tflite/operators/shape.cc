// Operators that report a shape, change it, or make a tensor from one.

#include "compiler/tflite/movement.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

using llvm::ArrayRef;

namespace {

Status importShape(Node& node) {
  HEDDLE_TRY(node.expectOutputType(kIndices));
  return node.setOutput(node.b.sizes(node.input(0).shape(), node.storage(node.output().type)));
}

Status importRank(Node& node) { return node.setOutput(sizeValue(node.b, node.input(0).rank())); }

/// The new shape as it is written, with its -1.
Result<Extents> requestedShape(Node& node) {
  if (node.hasInput(1) && node.input(1).rank() == 1 && node.input(1).type() == kInt32) {
    const Expr rank = node.input(1).dim(0);
    if (!rank.isConstant()) return unsupported("the rank of the result must be fixed");
    if (rank.constant() > tflite::kMaxRank) return unsupported("the rank {} is too high", rank);
    return node.sizes(1, -1);
  }
  const auto sizes = tflite::toVector<int64_t>(node.options<schema::ReshapeOptions>().new_shape());
  // Old converters wrote a scalar's shape as [0].
  return sizes == Integers{0} ? Extents() : toExtents(sizes);
}

Status importReshape(Node& node) {
  HEDDLE_ASSIGN(Extents shape, requestedShape(node));
  // Sizes that were computed from other sizes never stand for -1.
  const bool isData = node.hasInput(1) && !node.contents(1);
  Extents stretches;
  Expr stretchCount;
  for (Expr& extent : shape) {
    const Expr stretch = isData ? isLess(extent, 0) : Expr(extent == -1);
    HEDDLE_TRY(node.require(extent + stretch, "the new shape has a negative size"));
    if (stretch != 0) extent = max(extent, stretch);
    stretches.push_back(stretch);
    stretchCount += stretch;
  }
  HEDDLE_TRY(node.require(1 - stretchCount, "the new shape has more than one -1"));
  if (const auto sizes = toSizes(shape)) HEDDLE_TRY(tflite::checkShape(*sizes));

  // Between two empty shapes, the -1 makes the nonzero sizes multiply to the same.
  const auto nonzero = [](const Extents& extents) {
    return product(llvm::map_to_vector(extents, [](const Expr& extent) { return max(extent, 1); }));
  };
  const Extents from = node.input(0).shape();
  const Expr known = product(shape);
  const Expr isEmpty = isData ? isLess(known, 1) : Expr(known == 0);
  const Expr rest =
      choose(isEmpty, floorDiv(nonzero(from), nonzero(shape)), floorDiv(product(from), known));
  for (auto [extent, stretch] : llvm::zip_equal(shape, stretches)) {
    if (stretch != 0) extent = choose(stretch, rest, extent);
    if (isData) extent = asSymbol(node, extent);
  }
  HEDDLE_ASSIGN(const Value result, node.reshape(node.input(0), storedShape(shape, node.input(0))));
  return node.setOutput(result);
}

Status importSqueeze(Node& node) {
  const Tensor& input = node.input(0);
  auto axes = tflite::toVector<int64_t>(node.options<schema::SqueezeOptions>().squeeze_dims());
  for (int64_t& axis : axes) {
    HEDDLE_ASSIGN(axis, Node::axis(axis, input.rank()));
    HEDDLE_TRY(node.requireEqual(input.dim(axis), 1, "a squeezed size and 1"));
  }
  Extents shape;
  for (auto [axis, extent] : llvm::enumerate(input.shape())) {
    if (axes.empty() ? extent == 1 : llvm::is_contained(axes, axis)) continue;
    if (axes.empty()) {
      HEDDLE_TRY(node.require(-isEqual(extent, 1), "a size of 1 would change the result's rank"));
    }
    shape.push_back(extent);
  }
  return node.setOutput(node.b.reshape(input, storedShape(shape, input)));
}

Status importExpandDims(Node& node) {
  const Tensor& input = node.input(0);
  HEDDLE_ASSIGN(const Extents axes, axesOf(node, 1, 1, input.rank() + 1));
  const Extents from = joined({{1}, input.shape(), {1}});
  Extents shape;
  for (int64_t i = 0; i <= input.rank(); ++i) {
    shape.push_back(
        choose(isLess(i, axes[0]), from[i + 1], choose(isLess(axes[0], i), from[i], 1)));
  }
  return node.setOutput(node.b.reshape(input, storedShape(shape, input)));
}

/// Reads the flattened input at offsets that follow from the symbolic `permutation`.
Value transposeByGather(Builder& b, Value input, ArrayRef<Expr> permutation) {
  const Extents from = shapeOf(input);
  const int64_t rank = std::ssize(from);
  Extents strides;
  for (int64_t i = 0; i < rank; ++i) strides.push_back(product(ArrayRef(from).drop_front(i + 1)));
  Extents shape;
  Value offsets = sizeValue(b, 0);
  for (auto [axis, source] : llvm::enumerate(permutation)) {
    shape.push_back(entryAt(from, source));
    offsets = b.map(
        {offsets, counting(b, shape.back(), axis, rank), sizeValue(b, entryAt(strides, source))},
        [](ArrayRef<Scalar> x) { return x[0] + x[1] * x[2]; });
  }
  return b.reshape(b.gather(laidAlong(b, input, 0, 1), laidAlong(b, offsets, 0, 1), {0}), shape);
}

Status importTranspose(Node& node) {
  const Tensor& input = node.input(0);
  HEDDLE_ASSIGN(Extents permutation, axesOf(node, 1, input.rank(), input.rank()));
  for (int64_t i = 0; i < input.rank(); ++i) {
    Expr uses;
    for (const Expr& axis : permutation) uses += isEqual(axis, i);
    HEDDLE_TRY(node.require(uses - 1, "the permutation repeats an axis"));
  }
  if (kComplex.contains(input.type())) permutation.push_back(input.rank());
  const auto fixed = toSizes(permutation);
  return node.setOutput(fixed ? node.b.transpose(input, *fixed)
                              : transposeByGather(node.b, input, permutation));
}

Status importFill(Node& node) {
  HEDDLE_TRY(node.expectRank(1, 0));
  HEDDLE_ASSIGN(const Extents shape, shapeFrom(node, 0));
  return node.setOutput(node.b.broadcast(node.input(1), storedShape(shape, node.input(1))));
}

Status importZerosLike(Node& node) {
  return node.setOutput(zeros(node.b, shapeOf(node.input(0)), elementOf(node.input(0))));
}

Status importBroadcastTo(Node& node) {
  const Tensor& input = node.input(0);
  HEDDLE_ASSIGN(const Extents shape, shapeFrom(node, 1));
  const int64_t added = std::ssize(shape) - input.rank();
  if (added < 0) return invalidArgument("the new shape has a lower rank than the input");
  Builder& b = node.b;
  Value value = input;
  for (auto [axis, from] : llvm::enumerate(input.shape())) {
    const Expr& to = shape[added + axis];
    HEDDLE_TRY(node.require(max(isEqual(from, 1), isEqual(from, to)) - 1,
                            "the input does not broadcast to the new shape"));
    // A gather clamps its indices, which repeats a size that turns out to be 1.
    if (!from.isConstant() && from != to) {
      value = b.gather(value, counting(b, to, axis, rankOf(value)), {static_cast<int64_t>(axis)});
    }
  }
  return node.setOutput(b.broadcast(value, storedShape(shape, input)));
}

Status importBroadcastArgs(Node& node) {
  HEDDLE_TRY(node.expectType(1, node.input(0).type()));
  HEDDLE_ASSIGN(Extents shape, shapeFrom(node, 0));
  HEDDLE_ASSIGN(Extents other, shapeFrom(node, 1));
  if (shape.size() < other.size()) std::swap(shape, other);
  for (auto [a, b] : llvm::zip(llvm::reverse(shape), llvm::reverse(other))) {
    HEDDLE_TRY(node.require(max(isEqual(a, b), max(isEqual(a, 1), isEqual(b, 1))) - 1,
                            "the shapes do not broadcast"));
    if (b != 1) a = choose(isEqual(a, 1), b, a);
  }
  return node.setOutput(node.b.sizes(shape, elementOf(node.input(0))));
}

Status importTile(Node& node) {
  const Tensor& input = node.input(0);
  HEDDLE_ASSIGN(const Extents multiples, sizesOf(node, 1, input.rank()));
  Extents once, repeated, shape;
  for (auto [multiple, extent] : llvm::zip_equal(multiples, input.shape())) {
    once.append({1, extent});
    repeated.append({multiple, extent});
    shape.push_back(multiple * extent);
  }
  Builder& b = node.b;
  return node.setOutput(b.reshape(b.broadcast(b.reshape(input, once), repeated), shape));
}

Result<Expr> rangeLength(Node& node) {
  constexpr std::string_view kWrongStep = "the step is 0, or leads away from the limit";
  const auto start = node.contents(0), limit = node.contents(1), step = node.contents(2);
  const auto isSmall = [](const std::optional<Extents>& x) {
    return x && llvm::isInt<48>(x->front().constant());
  };
  if (isSmall(start) && isSmall(limit) && isSmall(step) && step->front().isConstant()) {
    const int64_t stride = step->front().constant();
    const Expr span = (limit->front() - start->front()) * (stride < 0 ? -1 : 1);
    HEDDLE_TRY(node.require(stride == 0 ? -1 : span, kWrongStep));
    return ceilDiv(span, std::abs(stride));
  }
  Builder& b = node.b;
  const Values operands = {node.input(0), node.input(1), node.input(2)};
  const Value isValid = b.map(operands, [](ArrayRef<Scalar> x) {
    return ((x[2] > 0) & (x[0] <= x[1])) | ((x[2] < 0) & (x[0] >= x[1]));
  });
  HEDDLE_TRY(node.check(isValid, kWrongStep));
  return node.defineDim(b.map(operands, [&](ArrayRef<Scalar> x) {
    const Scalar span = maximum(x[1] - x[0], x[0] - x[1]);
    const Scalar stride = maximum(x[2], -x[2]);
    if (!span.isFloat()) return (span + stride - 1) / stride;
    return (span / stride).apply<mlir::math::CeilOp>().to(b.getI64Type());
  }));
}

Status importRange(Node& node) {
  for (size_t i = 0; i < 3; ++i) {
    HEDDLE_TRY(node.expectType(i, node.input(0).type()));
    HEDDLE_TRY(node.expectRank(i, 0));
  }
  HEDDLE_ASSIGN(const Expr length, rangeLength(node));
  Builder& b = node.b;
  const Value start = node.input(0), step = node.input(2);
  if (node.input(0).type() != kFloat32) {
    return node.setOutput(b.map({start, b.iota({length}, 0), step}, [](ArrayRef<Scalar> x) {
      return x[0] + x[1].to(x[0].element()) * x[2];
    }));
  }
  // LiteRT adds the step again and again. A short scan rounds as that does, and a long one less.
  const Value terms = b.map({b.iota({length}, 0), start, step},
                            [](ArrayRef<Scalar> x) { return select(x[0] == 0, x[1], x[2]); });
  return node.setOutput(b.scan(terms, Combiner::Add, 0));
}

Status importBitcast(Node& node) {
  HEDDLE_TRY(node.expectOutputType({kNumbers, kComplex}));
  const ElementType to = node.output().type;
  const int fromBits = bitsOf(node.input(0).type());
  Extents shape = node.input(0).shape();
  if (fromBits > bitsOf(to)) shape.push_back(fromBits / bitsOf(to));
  if (fromBits < bitsOf(to)) {
    HEDDLE_TRY(node.expectRank(0, 1, tflite::kMaxRank));
    HEDDLE_TRY(node.requireEqual(shape.pop_back_val(), bitsOf(to) / fromBits,
                                 "the last size and the ratio of the element sizes"));
  }
  if (kComplex.contains(to)) shape.push_back(2);

  Builder& b = node.b;
  const int64_t source = 8 * graph::bytesOf(elementOf(node.input(0)));
  const int64_t target = node.storage(to).getIntOrFloatBitWidth();
  const mlir::Type sourceBits = b.getIntegerType(source), targetBits = b.getIntegerType(target);
  Value bits = b.map(node.input(0), [&](Scalar x) {
    return x.isFloat() ? x.bitcast(sourceBits) : x.toUnsigned(sourceBits);
  });
  if (source > target) {
    bits = b.map(laidAlong(b, bits, 0, 2), counting(b, source / target, 1, 2),
                 [&](Scalar x, Scalar part) {
                   return (x >> (part * target).to(sourceBits)).to(targetBits);
                 });
  } else if (source < target) {
    bits = b.map(b.reshape(bits, {product(shape), target / source}),
                 counting(b, target / source, 1, 2), [&](Scalar x, Scalar part) {
                   return x.toUnsigned(targetBits) << (part * source).to(targetBits);
                 });
    bits = b.reduce(bits, Combiner::Add, {1});
  }
  return node.setOutput(
      b.map(b.reshape(bits, shape), [&](Scalar x) { return x.bitcast(node.storage(to)); }));
}

constexpr OperatorRow kShapeRows[] = {
    {"BITCAST", importBitcast, 1, {kBool, kNumbers, kComplex}},
    {"BROADCAST_ARGS", importBroadcastArgs, 2, kIndices},
    {"BROADCAST_TO", importBroadcastTo, 2, kMovable},
    {"EXPAND_DIMS", importExpandDims, 2, kMovable},
    {"FILL", importFill, 2, kMovable, 1, 1},
    {"RANGE", importRange, 3, {kIndices, kFloat32}},
    {"RANK", importRank, 1, kAnyType},
    {"RESHAPE", importReshape, {1, 2}, kMovable},
    {"SHAPE", importShape, 1, kAnyType},
    {"SQUEEZE", importSqueeze, 1, kMovable},
    {"TILE", importTile, 2, {kPlain, kString}},
    {"TRANSPOSE", importTranspose, 2, kMovable},
    {"ZEROS_LIKE", importZerosLike, 1, kPlain},
};

}  // namespace

OperatorRows shapeOperators() { return kShapeRows; }

}  // namespace heddle::import
