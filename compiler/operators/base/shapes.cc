#include "compiler/operators/base/shapes.h"

#include "compiler/constants/constants.h"

namespace heddle::ops {

namespace {

/// The longest list of sizes, such as a padding's two for each dimension.
constexpr int64_t kMaxSizes = 4096;
constexpr int64_t kSignedBias = int64_t{1} << 30;

Status expectCount(const Tensor& input, int64_t count) {
  HEDDLE_TRY(input.expectType({kSigned, kBool}));
  if (sizeOf(input) == count) return {};
  return invalidArgument("input {} must have {} elements", input.position, count);
}

mlir::TypedAttr onlyElement(Builder& b, Value constant) {
  const graph::HostTensor tensor = graph::evaluate(constant);
  const mlir::Type element = elementOf(constant);
  if (element.isInteger(1)) return b.getBoolAttr(tensor.integers()[0] != 0);
  if (element.isInteger()) return b.getIntegerAttr(element, tensor.integers()[0]);
  return b.getFloatAttr(element, tensor.reals()[0]);
}

}  // namespace

Expr isEqual(const Expr& a, const Expr& b) { return min(isLess(a, b + 1), isLess(b, a + 1)); }

Expr choose(const Expr& condition, const Expr& ifTrue, const Expr& ifFalse) {
  if (condition == 1 || ifTrue == ifFalse) return ifTrue;
  // A sum would do, but products of sums grow exponentially.
  return condition == 0 ? ifFalse : max(condition * ifTrue, (1 - condition) * ifFalse);
}

Expr entryAt(ArrayRef<Expr> entries, const Expr& position) {
  if (position.isConstant()) return entries[position.constant()];
  Expr entry = 0;
  for (int64_t i = 0; i < std::ssize(entries); ++i) {
    entry = max(entry, isEqual(position, i) * entries[i]);
  }
  return entry;
}

Expr asSymbol(Context& c, const Expr& size) {
  if (size.isConstant() || size.asSymbol()) return size;
  return c.defineDim(c.b.sizes({size}, c.b.getI64Type()));
}

Result<Extents> sizesIn(Context& c, const Tensor& input, int64_t least) {
  HEDDLE_TRY(input.expectType(kSigned));
  const std::optional<int64_t> count = sizeOf(input).asConstant();
  if (!count || *count > kMaxSizes) {
    return unsupported("input {} must have a fixed length, of at most {}", input.position,
                       kMaxSizes);
  }
  std::optional<Extents> values = input.contents();
  if (const Result<Integers> numbers = input.constant(); numbers.ok()) values = toExtents(*numbers);
  if (values) {
    for (const Expr& value : *values) {
      if (value.constant() < INT32_MIN || value.constant() > kMaxDimension) {
        return unsupported("input {} holds {}, which is too large for a size", input.position,
                           value);
      }
    }
    return *values;
  }
  Builder& b = c.b;
  const Value raised = b.map(b.reshape(input, Expr(*count)),
                             [&](Scalar size) { return size.to(b.getI64Type()) - least; });
  Extents symbols;
  for (int64_t i = 0; i < *count; ++i) {
    symbols.push_back(c.defineDim(b.sliceAxis(raised, 0, i, 1)) + least);
  }
  return symbols;
}

Result<Extents> integersOf(Context& c, const Tensor& input, int64_t count) {
  HEDDLE_TRY(expectCount(input, count));
  if (input.contents()) return sizesIn(c, input);
  Builder& b = c.b;
  const Value biased = b.map(b.reshape(input, {count}), [&](Scalar x) {
    return minimum(maximum(x.to(b.getI64Type()), -kSignedBias), kSignedBias - 1) + kSignedBias;
  });
  Extents entries;
  for (int64_t i = 0; i < count; ++i) {
    // The maximum makes this one atom. Multiplied out, powers of the bias would overflow.
    entries.push_back(
        max(c.defineDim(b.sliceAxis(biased, 0, i, 1)) - kSignedBias, 1 - kSignedBias));
  }
  return entries;
}

Result<Extents> sizesOf(Context& c, const Tensor& input, int64_t count, int64_t least) {
  HEDDLE_TRY(expectCount(input, count));
  const bool isFlag = input.type() == kBool;  // Some files give paddings so.
  HEDDLE_ASSIGN(const Extents sizes,
                isFlag ? integersOf(c, input, count) : sizesIn(c, input, least));
  for (const Expr& size : sizes) {
    HEDDLE_TRY(c.require(
        size - least, fmt::format("input {} must hold no number below {}", input.position, least)));
  }
  return sizes;
}

Result<Extents> shapeFrom(Context& c, const Tensor& input) {
  HEDDLE_TRY(input.expectRank(1));
  const Expr rank = input.dim(0);
  if (!rank.isConstant() || rank.constant() > kMaxRank) {
    return unsupported("the rank, {}, must be fixed and at most {}", rank, kMaxRank);
  }
  return sizesOf(c, input, rank.constant());
}

Result<Extents> axesOf(Context& c, const Tensor& input, int64_t count, int64_t rank) {
  if (count > 0 && rank == 0) return invalidArgument("a scalar has no axis");
  HEDDLE_ASSIGN(Extents axes, integersOf(c, input, count));
  for (Expr& axis : axes) {
    HEDDLE_TRY(c.require(min(axis + rank, rank - 1 - axis),
                         fmt::format("an axis is outside [-{0}, {0})", rank)));
    axis = mod(axis, rank);
  }
  return axes;
}

Result<Value> scalarOf(Context& c, const Tensor& input, const Tensor& like) {
  HEDDLE_TRY(input.expectType(like.type()));
  return c.reshape(input, {});
}

Result<Value> shapedInput(Context& c, const Tensor& input, TypeSet types, ArrayRef<Expr> shape) {
  HEDDLE_TRY(input.expectType(types));
  return c.withShape(input, shape, fmt::format("input {}", input.position));
}

Result<Value> checkedIndices(Context& c, Value indices, const Expr& extent) {
  Builder& b = c.b;
  const std::string message = extent.isConstant()
                                  ? fmt::format("an index is outside [0, {})", extent)
                                  : "an index is out of range";
  HEDDLE_TRY(c.require(extent - min(sizeOf(indices), 1), message));
  HEDDLE_TRY(c.require(kMaxDimension - extent, "the indexed part has over 2^31 elements"));
  const Value inside = b.map(indices, sizeValue(b, extent), [&](Scalar index, Scalar limit) {
    const mlir::Type wide = index.element().isInteger(64) ? index.element() : limit.element();
    return (index >= 0) & (index.to(wide) < limit.to(wide));
  });
  HEDDLE_TRY(c.check(inside, message));
  return b.convert(indices, b.getI32Type());
}

Result<Rows> Rows::of(Context& c, Value indices, ArrayRef<Expr> target) {
  Extents outer = shapeOf(indices);
  if (outer.empty() || !outer.back().isConstant() || outer.back().constant() > std::ssize(target)) {
    return invalidArgument("the indices must end in a fixed dimension of at most {}",
                           target.size());
  }
  const int64_t depth = outer.pop_back_val().constant();
  Builder& b = c.b;
  const mlir::Type i64 = b.getI64Type();
  const Value coordinates = b.reshape(b.convert(indices, i64), {product(outer), depth});
  Value offsets = zeros(b, {product(outer), 1}, i64);
  for (int64_t axis = 0; axis < depth; ++axis) {
    // A coordinate may run over into the next row, as long as the offset is inside the tensor.
    offsets =
        b.map({offsets, sizeValue(b, target[axis]), b.sliceAxis(coordinates, 1, axis, 1)},
              [&](ArrayRef<Scalar> x) {
                const Scalar offset = x[0] * x[1].to(i64) + minimum(x[2], kMaxDimension);
                return select((x[0] | x[2]) < 0, offset.like(-1), minimum(offset, kMaxDimension));
              });
  }
  const Expr targetRows = product(target.take_front(depth));
  HEDDLE_ASSIGN(offsets, checkedIndices(c, offsets, targetRows));
  const ArrayRef<Expr> row = target.drop_front(depth);
  return Rows{offsets, targetRows, Extents(row), joined({outer, row})};
}

Result<AlongAxis> AlongAxis::of(Context& c, const Tensor& input, const Tensor& axisInput) {
  const Value value = input;
  const Extents shape = shapeOf(value);
  HEDDLE_ASSIGN(const Extents axes, axesOf(c, axisInput, 1, std::ssize(shape)));
  const Expr& axis = axes[0];
  if (axis.isConstant()) return AlongAxis{value, axis.constant(), shape, axis};
  Extents merged = {1, entryAt(shape, axis), 1};
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    merged[0] *= choose(isLess(i, axis), shape[i], 1);
    merged[2] *= choose(isLess(axis, i), shape[i], 1);
  }
  return AlongAxis{c.b.reshape(value, merged), 1, shape, axis};
}

Value AlongAxis::restore(Builder& b, Value result) const {
  if (shapeOf(result)[axis] == extent()) return b.reshape(result, inputShape);
  Extents shape = inputShape;
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    shape[i] = choose(isEqual(i, inputAxis), shapeOf(result)[axis], shape[i]);
  }
  return b.reshape(result, shape);
}

Value AlongAxis::drop(Builder& b, Value result) const {
  Extents shape;
  for (int64_t i = 0; i + 1 < std::ssize(inputShape); ++i) {
    shape.push_back(choose(isLess(i, inputAxis), inputShape[i], inputShape[i + 1]));
  }
  return b.reshape(result, shape);
}

Extents storedShape(Extents shape, const Tensor& tensor) {
  if (kComplex.contains(tensor.type())) shape.push_back(2);
  return shape;
}

Extents joined(std::initializer_list<ArrayRef<Expr>> parts) {
  Extents shape;
  for (const ArrayRef<Expr> part : parts) llvm::append_range(shape, part);
  return shape;
}

Value withUnitAxis(Builder& b, Value value, int64_t axis) {
  Extents shape = shapeOf(value);
  shape.insert(shape.begin() + axis, 1);
  return b.reshape(value, shape);
}

Value withoutAxis(Builder& b, Value value, int64_t axis) {
  Extents shape = shapeOf(value);
  shape.erase(shape.begin() + axis);
  return b.reshape(value, shape);
}

Value moveAxis(Builder& b, Value value, int64_t from, int64_t to) {
  auto order = llvm::to_vector(llvm::seq<int64_t>(rankOf(value)));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return b.transpose(value, order);
}

Value swapLastAxes(Builder& b, Value matrices) {
  return moveAxis(b, matrices, rankOf(matrices) - 1, rankOf(matrices) - 2);
}

Value laidAlong(Builder& b, Value value, int64_t axis, int64_t rank) {
  Extents shape(rank, 1);
  shape[axis] = sizeOf(value);
  return b.reshape(value, shape);
}

Value counting(Builder& b, const Expr& count, int64_t axis, int64_t rank) {
  Extents shape(rank, 1);
  shape[axis] = count;
  return b.iota(shape, axis);
}

Value sizeValue(Builder& b, const Expr& size) {
  return b.reshape(b.sizes({size}, b.getI32Type()), {});
}

Value zeros(Builder& b, ArrayRef<Expr> shape, mlir::Type element) {
  return b.splat(shape, b.getZeroAttr(element));
}

Value padWith(Builder& b, Value value, Value fill, ArrayRef<Expr> low, ArrayRef<Expr> high) {
  if (graph::ConstantAnalysis().isKnown(fill)) return b.pad(value, low, high, onlyElement(b, fill));
  const Value inside = b.pad(b.splat(shapeOf(value), b.getI8IntegerAttr(1)), low, high);
  return b.map({inside, b.pad(value, low, high), fill},
               [](ArrayRef<Scalar> x) { return select(x[0] != 0, x[1], x[2]); });
}

Value dilate(Builder& b, Value value, Value fill, ArrayRef<Expr> factors) {
  if (llvm::all_of(factors, [](const Expr& factor) { return factor == 1; })) return value;
  // Each element is followed by its gap, and the last gap is then cut off.
  Extents split, gaps, spread, trimmed;
  for (auto [extent, factor] : llvm::zip_equal(shapeOf(value), factors)) {
    split.append({extent, 1});
    gaps.append({0, factor - 1});
    spread.push_back(extent * factor);
    trimmed.push_back(max((extent - 1) * factor + 1, 0));
  }
  value = padWith(b, b.reshape(value, split), fill, Extents(gaps.size()), gaps);
  return b.slice(b.reshape(value, spread), Extents(spread.size()), trimmed);
}

Value windowIndices(Builder& b, Value starts, const Expr& room, Value offsets) {
  return b.map({starts, sizeValue(b, room), offsets}, [&](ArrayRef<Scalar> x) {
    return minimum(maximum(x[0], 0), x[1].to(x[0].element())).to(b.getI32Type()) + x[2];
  });
}

}  // namespace heddle::ops
