// Operators that change a shape, or make a tensor from one.
#include "compiler/operators/movement/movement.h"

namespace heddle::ops {

namespace {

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

Result<Expr> rangeLength(Context& c, const Tensor& from, const Tensor& to, const Tensor& by) {
  constexpr std::string_view kWrongStep = "the step is 0, or leads away from the limit";
  const auto start = from.contents(), limit = to.contents(), step = by.contents();
  const auto isSmall = [](const std::optional<Extents>& x) {
    return x && llvm::isInt<48>(x->front().constant());
  };
  if (isSmall(start) && isSmall(limit) && isSmall(step) && step->front().isConstant()) {
    const int64_t stride = step->front().constant();
    const Expr span = (limit->front() - start->front()) * (stride < 0 ? -1 : 1);
    HEDDLE_TRY(c.require(stride == 0 ? -1 : span, kWrongStep));
    return ceilDiv(span, std::abs(stride));
  }
  Builder& b = c.b;
  const Values operands = {from, to, by};
  const Value isValid = b.map(operands, [](ArrayRef<Scalar> x) {
    return ((x[2] > 0) & (x[0] <= x[1])) | ((x[2] < 0) & (x[0] >= x[1]));
  });
  HEDDLE_TRY(c.check(isValid, kWrongStep));
  return c.defineDim(b.map(operands, [&](ArrayRef<Scalar> x) {
    const Scalar span = maximum(x[1] - x[0], x[0] - x[1]);
    const Scalar stride = maximum(x[2], -x[2]);
    if (!span.isFloat()) return (span + stride - 1) / stride;
    return (span / stride).apply<mlir::math::CeilOp>().to(b.getI64Type());
  }));
}

}  // namespace

Result<Value> reshapeTo(Context& c, const Tensor& input, Extents shape, bool isData) {
  Extents stretches;
  Expr stretchCount;
  for (Expr& extent : shape) {
    const Expr stretch = isData ? isLess(extent, 0) : Expr(extent == -1);
    HEDDLE_TRY(c.require(extent + stretch, "the new shape has a negative size"));
    if (stretch != 0) extent = max(extent, stretch);
    stretches.push_back(stretch);
    stretchCount += stretch;
  }
  HEDDLE_TRY(c.require(1 - stretchCount, "the new shape has more than one -1"));
  if (const auto sizes = toSizes(shape)) HEDDLE_TRY(checkShape(*sizes));

  // Between two empty shapes, the -1 makes the nonzero sizes multiply to the same.
  const auto nonzero = [](const Extents& extents) {
    return product(llvm::map_to_vector(extents, [](const Expr& extent) { return max(extent, 1); }));
  };
  // Sizes on both sides cancel first, since a quotient of polynomials does not simplify.
  Extents from = input.shape(), others;
  for (const Expr& extent : shape) {
    if (auto* same = llvm::find(from, extent); same != from.end() && !isData) {
      from.erase(same);
    } else {
      others.push_back(extent);
    }
  }
  const Expr known = product(others);
  const Expr isEmpty = isData ? isLess(known, 1) : Expr(known == 0);
  const Expr rest =
      choose(isEmpty, floorDiv(nonzero(from), nonzero(others)), floorDiv(product(from), known));
  for (auto [extent, stretch] : llvm::zip_equal(shape, stretches)) {
    if (stretch != 0) extent = choose(stretch, rest, extent);
    if (isData) extent = asSymbol(c, extent);
  }
  return c.reshape(input, storedShape(shape, input));
}

Result<Value> squeeze(Context& c, const Tensor& input, Integers axes) {
  for (int64_t& axis : axes) {
    HEDDLE_ASSIGN(axis, checkedAxis(axis, input.rank()));
    HEDDLE_TRY(c.requireEqual(input.dim(axis), 1, "a squeezed size and 1"));
  }
  Extents shape;
  for (auto [axis, extent] : llvm::enumerate(input.shape())) {
    if (axes.empty() ? extent == 1 : llvm::is_contained(axes, axis)) continue;
    if (axes.empty()) {
      HEDDLE_TRY(c.require(-isEqual(extent, 1), "a size of 1 would change the result's rank"));
    }
    shape.push_back(extent);
  }
  return c.b.reshape(input, storedShape(shape, input));
}

Result<Value> expandDims(Context& c, const Tensor& input, const Tensor& axis) {
  HEDDLE_ASSIGN(const Extents axes, axesOf(c, axis, 1, input.rank() + 1));
  const Extents from = joined({{1}, input.shape(), {1}});
  Extents shape;
  for (int64_t i = 0; i <= input.rank(); ++i) {
    shape.push_back(
        choose(isLess(i, axes[0]), from[i + 1], choose(isLess(axes[0], i), from[i], 1)));
  }
  return c.b.reshape(input, storedShape(shape, input));
}

Result<Value> transpose(Context& c, const Tensor& input, const Tensor& order) {
  HEDDLE_ASSIGN(Extents permutation, axesOf(c, order, input.rank(), input.rank()));
  for (int64_t i = 0; i < input.rank(); ++i) {
    Expr uses;
    for (const Expr& axis : permutation) uses += isEqual(axis, i);
    HEDDLE_TRY(c.require(uses - 1, "the permutation repeats an axis"));
  }
  if (kComplex.contains(input.type())) permutation.push_back(input.rank());
  const auto fixed = toSizes(permutation);
  return fixed ? c.b.transpose(input, *fixed) : transposeByGather(c.b, input, permutation);
}

Result<Value> broadcastTo(Context& c, const Tensor& input, const Tensor& sizes) {
  HEDDLE_ASSIGN(const Extents shape, shapeFrom(c, sizes));
  const int64_t added = std::ssize(shape) - input.rank();
  if (added < 0) return invalidArgument("the new shape has a lower rank than the input");
  Builder& b = c.b;
  Value value = input;
  for (auto [axis, from] : llvm::enumerate(input.shape())) {
    const Expr& to = shape[added + axis];
    HEDDLE_TRY(c.require(max(isEqual(from, 1), isEqual(from, to)) - 1,
                         "the input does not broadcast to the new shape"));
    // A gather clamps its indices, which repeats a size that turns out to be 1.
    if (!from.isConstant() && from != to) {
      value = b.gather(value, counting(b, to, axis, rankOf(value)), {static_cast<int64_t>(axis)});
    }
  }
  return b.broadcast(value, storedShape(shape, input));
}

Result<Value> broadcastSizes(Context& c, const Tensor& first, const Tensor& second) {
  HEDDLE_TRY(second.expectType(first.type()));
  HEDDLE_ASSIGN(Extents shape, shapeFrom(c, first));
  HEDDLE_ASSIGN(Extents other, shapeFrom(c, second));
  if (shape.size() < other.size()) std::swap(shape, other);
  for (auto [a, b] : llvm::zip(llvm::reverse(shape), llvm::reverse(other))) {
    HEDDLE_TRY(c.require(max(isEqual(a, b), max(isEqual(a, 1), isEqual(b, 1))) - 1,
                         "the shapes do not broadcast"));
    if (b != 1) a = choose(isEqual(a, 1), b, a);
  }
  return c.b.sizes(shape, elementOf(first));
}

Result<Value> tile(Context& c, const Tensor& input, const Tensor& repeats) {
  HEDDLE_ASSIGN(const Extents multiples, sizesOf(c, repeats, input.rank()));
  Extents once, repeated, shape;
  for (auto [multiple, extent] : llvm::zip_equal(multiples, input.shape())) {
    once.append({1, extent});
    repeated.append({multiple, extent});
    shape.push_back(multiple * extent);
  }
  Builder& b = c.b;
  return b.reshape(b.broadcast(b.reshape(input, once), repeated), shape);
}

Result<Value> range(Context& c, const Tensor& start, const Tensor& limit, const Tensor& step) {
  for (const Tensor* operand : {&start, &limit, &step}) {
    HEDDLE_TRY(operand->expectType(start.type()));
    HEDDLE_TRY(operand->expectRank(0));
  }
  HEDDLE_ASSIGN(const Expr length, rangeLength(c, start, limit, step));
  Builder& b = c.b;
  if (start.type() != kFloat32) {
    return b.map({start, b.iota({length}, 0), step},
                 [](ArrayRef<Scalar> x) { return x[0] + x[1].to(x[0].element()) * x[2]; });
  }
  // A short scan rounds as adding the step again and again does, and a long one less.
  const Value terms = b.map({b.iota({length}, 0), start, step},
                            [](ArrayRef<Scalar> x) { return select(x[0] == 0, x[1], x[2]); });
  return b.scan(terms, Combiner::Add, 0);
}

Result<Value> bitcast(Context& c, const Tensor& input, const TensorInfo& output) {
  HEDDLE_TRY(expectOutput(output, {kNumbers, kComplex}));
  const ElementType to = output.type;
  const int fromBits = bitsOf(input.type());
  Extents shape = input.shape();
  if (fromBits > bitsOf(to)) shape.push_back(fromBits / bitsOf(to));
  if (fromBits < bitsOf(to)) {
    HEDDLE_TRY(input.expectRank(1, kMaxRank));
    HEDDLE_TRY(c.requireEqual(shape.pop_back_val(), bitsOf(to) / fromBits,
                              "the last size and the ratio of the element sizes"));
  }
  if (kComplex.contains(to)) shape.push_back(2);

  Builder& b = c.b;
  const int64_t source = 8 * graph::bytesOf(elementOf(input));
  const int64_t target = c.storage(to).getIntOrFloatBitWidth();
  const mlir::Type sourceBits = b.getIntegerType(source), targetBits = b.getIntegerType(target);
  Value bits = b.map(input, [&](Scalar x) {
    return x.isFloat() ? x.bitcast(sourceBits) : x.toUnsigned(sourceBits);
  });
  if (source > target) {
    bits = b.map(laidAlong(b, bits, 0, 2), counting(b, source / target, 1, 2),
                 [&](Scalar x, Scalar part) {
                   return (x >> (part * target).to(sourceBits)).to(targetBits);
                 });
  } else if (source < target) {
    const Value parts = b.reshape(bits, {product(shape), target / source});
    Values columns;
    for (int64_t i = 0; i < target / source; ++i) columns.push_back(b.sliceAxis(parts, 1, i, 1));
    bits = b.map(columns, [&](ArrayRef<Scalar> x) {
      Scalar whole = x[0].toUnsigned(targetBits);
      for (int64_t i = 1; i < std::ssize(x); ++i)
        whole = whole | x[i].toUnsigned(targetBits) << i * source;
      return whole;
    });
  }
  return b.map(b.reshape(bits, shape), [&](Scalar x) { return x.bitcast(c.storage(to)); });
}

}  // namespace heddle::ops
