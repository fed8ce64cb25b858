// Operations that rearrange elements, and the products, which are rearrangements round one
// contraction.
#include <algorithm>
#include <cmath>

#include "api/tensor/internal/operation.h"
#include "api/tensor/operations.h"
#include "core/flat/complex.h"

namespace heddle::tensor {
namespace {

using flat::Builder;
using flat::Value;
using flat::Values;
using internal::checkedAxes;
using internal::checkedAxis;
using internal::Composed;
using internal::Types;

/// Attributes that tell where the first list ends.
Integers joined(const Integers& first, const Integers& second) {
  Integers all = {std::ssize(first)};
  all.insert(all.end(), first.begin(), first.end());
  all.insert(all.end(), second.begin(), second.end());
  return all;
}

bool contains(const Integers& axes, int64_t axis) { return std::ranges::count(axes, axis) != 0; }

Integers otherAxes(const Integers& axes, int64_t rank) {
  Integers others;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!contains(axes, axis)) others.push_back(axis);
  }
  return others;
}

Shape extentsOf(Value x, const Integers& axes) {
  Shape extents;
  for (const int64_t axis : axes) extents.push_back(x.extent(axis));
  return extents;
}

Integers operator+(Integers front, const Integers& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Value withAxis(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return x.builder().reshape(x, shape);
}

Value withoutAxes(Value x, const Integers& axes) {
  return x.builder().reshape(x, extentsOf(x, otherAxes(axes, x.rank())));
}

Result<Shape> inferredShape(Shape shape, ShapeView from) {
  const Shape asked = shape;
  HEDDLE_ASSIGN(const int64_t count, elementCount(from));
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  const Result<int64_t> known = elementCount(shape);
  const bool fits =
      known.ok() && (open == shape.end() ? *known == count : *known != 0 && count % *known == 0);
  if (!fits) return invalidArgument("{} cannot become {}", formatShape(from), formatShape(asked));
  if (open != shape.end()) *open = count / *known;
  return shape;
}

/// `count` copies of the whole of `axis` if `outer`, or else of each element along it.
Composed repeated(Value x, int64_t axis, int64_t count, bool outer) {
  if (count < 0 || count > INT32_MAX) return invalidArgument("cannot repeat {} times", count);
  if (count == 1) return x;
  Builder& b = x.builder();
  Shape spread = x.shape();
  Shape merged = spread;
  spread.insert(spread.begin() + axis + (outer ? 0 : 1), count);
  merged[axis] *= count;
  return b.reshape(b.broadcast(withAxis(x, axis + (outer ? 0 : 1)), spread), merged);
}

Status mismatch(Value a, Value b) {
  return invalidArgument("the summed dimensions of {} and {} differ", formatShape(a.shape()),
                         formatShape(b.shape()));
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  return internal::apply({.name = "reshape", .operands = {x}, .attributes = shape},
                         [&](Builder& b, const Values& in) -> Composed {
                           HEDDLE_ASSIGN(const Shape result, inferredShape(shape, in[0].shape()));
                           return b.reshape(in[0], result);
                         });
}

Tensor broadcastTo(const Tensor& x, const Shape& shape) {
  return internal::create({.name = "broadcast_to", .operands = {x}}, shape,
                          [&](Builder& b, const Values& in) { return b.broadcast(in[0], shape); });
}

Result<Tensors> broadcastArrays(const Tensors& operands) {
  if (operands.empty()) return Tensors();
  return internal::applySeveral({.name = "broadcast_arrays", .operands = operands},
                                [](Builder& b, Values in) -> Result<Values> {
                                  Shape shape;
                                  for (const Value x : in) {
                                    HEDDLE_ASSIGN(shape, flat::broadcastShapes(shape, x.shape()));
                                  }
                                  for (Value& x : in) x = b.broadcast(x, shape);
                                  return in;
                                });
}

Tensor expandDims(const Tensor& x, const Integers& axes) {
  return internal::apply({.name = "expand_dims", .operands = {x}, .attributes = axes},
                         [&](Builder& b, const Values& in) -> Composed {
                           HEDDLE_ASSIGN(Integers added, checkedAxes(axes, x.rank() + axes.size()));
                           std::ranges::sort(added);
                           Shape shape = x.shape();
                           for (const int64_t axis : added) shape.insert(shape.begin() + axis, 1);
                           return b.reshape(in[0], shape);
                         });
}

Tensor squeeze(const Tensor& x, const Integers& axes) {
  return internal::apply({.name = "squeeze", .operands = {x}, .attributes = axes},
                         [&](Builder&, const Values& in) -> Composed {
                           HEDDLE_ASSIGN(const Integers removed, checkedAxes(axes, x.rank()));
                           for (const int64_t axis : removed) {
                             if (in[0].extent(axis) == 1) continue;
                             return invalidArgument("dimension {} of {} is not 1", axis,
                                                    formatShape(x.shape()));
                           }
                           return withoutAxes(in[0], removed);
                         });
}

Tensor permuteDims(const Tensor& x, const Integers& axes) {
  return internal::apply({.name = "permute_dims", .operands = {x}, .attributes = axes},
                         [&](Builder& b, const Values& in) -> Composed {
                           HEDDLE_ASSIGN(const Integers order, checkedAxes(axes, x.rank()));
                           return b.transpose(in[0], order);
                         });
}

Tensor moveAxis(const Tensor& x, const Integers& from, const Integers& to) {
  return internal::apply({.name = "moveaxis", .operands = {x}, .attributes = joined(from, to)},
                         [&](Builder& b, const Values& in) -> Composed {
                           if (from.size() != to.size())
                             return invalidArgument("each source needs one destination");
                           HEDDLE_ASSIGN(const Integers sources, checkedAxes(from, x.rank()));
                           HEDDLE_ASSIGN(const Integers targets, checkedAxes(to, x.rank()));
                           const Integers allSources = sources + otherAxes(sources, x.rank());
                           const Integers allTargets = targets + otherAxes(targets, x.rank());
                           Integers order(x.rank());
                           for (size_t i = 0; i < order.size(); ++i)
                             order[allTargets[i]] = allSources[i];
                           return b.transpose(in[0], order);
                         });
}

Tensor matrixTranspose(const Tensor& x) {
  return internal::apply({.name = "matrix_transpose", .operands = {x}},
                         [&](Builder&, const Values& in) -> Composed {
                           if (x.rank() < 2) return invalidArgument("the operand is no matrix");
                           return internal::moved(in[0], x.rank() - 1, x.rank() - 2);
                         });
}

Tensor concat(const Tensors& operands, int64_t axis) {
  if (operands.empty()) return invalidArgument("concat: there is no operand");
  return internal::apply(
      {.name = "concat", .operands = operands, .attributes = {axis}, .types = Types::kCommon},
      [&](Builder& b, const Values& in) -> Composed {
        HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, in[0].rank()));
        return b.concat(in, along);
      });
}

Tensor stack(const Tensors& operands, int64_t axis) {
  if (operands.empty()) return invalidArgument("stack: there is no operand");
  return internal::apply(
      {.name = "stack", .operands = operands, .attributes = {axis}, .types = Types::kCommon},
      [&](Builder& b, const Values& in) -> Composed {
        HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, in[0].rank() + 1));
        Values layers;
        for (const Value layer : in) {
          if (layer.shape() != in[0].shape()) {
            return invalidArgument("the shapes {} and {} differ", formatShape(in[0].shape()),
                                   formatShape(layer.shape()));
          }
          layers.push_back(withAxis(layer, along));
        }
        return b.concat(layers, along);
      });
}

Result<Tensors> unstack(const Tensor& x, int64_t axis) {
  return internal::applySeveral({.name = "unstack", .operands = {x}, .attributes = {axis}},
                                [&](Builder& b, const Values& in) -> Result<Values> {
                                  HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, x.rank()));
                                  Values layers(in[0].extent(along));
                                  for (int64_t i = 0; i < std::ssize(layers); ++i) {
                                    layers[i] =
                                        withoutAxes(b.sliceAxis(in[0], along, i, 1), {along});
                                  }
                                  return layers;
                                });
}

Result<Tensors> split(const Tensor& x, const Integers& extents, int64_t axis) {
  return internal::applySeveral(
      {.name = "split", .operands = {x}, .attributes = joined({axis}, extents)},
      [&](Builder& b, const Values& in) -> Result<Values> {
        HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, x.rank()));
        Values parts;
        int64_t left = in[0].extent(along);
        for (const int64_t extent : extents) {
          if (extent < 0 || extent > left) break;
          parts.push_back(b.sliceAxis(in[0], along, in[0].extent(along) - left, extent));
          left -= extent;
        }
        if (left == 0 && parts.size() == extents.size()) return parts;
        return invalidArgument("the extents {} do not add up to {}", formatShape(extents),
                               in[0].extent(along));
      });
}

Tensor flip(const Tensor& x, const Integers& axes) {
  return internal::apply({.name = "flip", .operands = {x}, .attributes = axes},
                         [&](Builder& b, const Values& in) -> Composed {
                           HEDDLE_ASSIGN(const Integers flipped, checkedAxes(axes, x.rank()));
                           Value result = in[0];
                           for (const int64_t axis : flipped) {
                             const int64_t n = result.extent(axis);
                             if (n > 1) result = b.sliceAxis(result, axis, n - 1, n, -1);
                           }
                           return result;
                         });
}

Tensor roll(const Tensor& x, const Integers& shifts, const Integers& axes) {
  return internal::apply({.name = "roll", .operands = {x}, .attributes = joined(shifts, axes)},
                         [&](Builder& b, const Values& in) -> Composed {
                           if (shifts.size() != axes.size())
                             return invalidArgument("each axis needs one shift");
                           Value result = in[0];
                           for (size_t i = 0; i < axes.size(); ++i) {
                             HEDDLE_ASSIGN(const int64_t axis, checkedAxis(axes[i], x.rank()));
                             const int64_t n = result.extent(axis);
                             const int64_t shift = n == 0 ? 0 : (shifts[i] % n + n) % n;
                             if (shift == 0) continue;
                             result = b.concat({b.sliceAxis(result, axis, n - shift, shift),
                                                b.sliceAxis(result, axis, 0, n - shift)},
                                               axis);
                           }
                           return result;
                         });
}

Tensor tile(const Tensor& x, const Integers& repetitions) {
  return internal::apply(
      {.name = "tile", .operands = {x}, .attributes = repetitions},
      [&](Builder& b, const Values& in) -> Composed {
        const int64_t rank = std::max<int64_t>(x.rank(), std::ssize(repetitions));
        const Integers counts = Integers(rank - repetitions.size(), 1) + repetitions;
        Value result = b.reshape(in[0], Shape(rank - x.rank(), 1) + x.shape());
        for (int64_t axis = 0; axis < rank && b.status().ok(); ++axis) {
          HEDDLE_ASSIGN(result, repeated(result, axis, counts[axis], /*outer=*/true));
        }
        return result;
      });
}

Tensor repeat(const Tensor& x, const Tensor& counts, int64_t axis) {
  const Result<Integers> known = internal::knownIntegers(counts);
  if (!known.ok()) return internal::refuse("repeat", {x, counts}, known.status());
  return internal::apply(
      {.name = "repeat", .operands = {x}, .attributes = joined({axis}, *known)},
      [&](Builder& b, const Values& in) -> Composed {
        HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, x.rank()));
        if (known->size() == 1) return repeated(in[0], along, known->front(), /*outer=*/false);
        if (std::ssize(*known) != in[0].extent(along)) {
          return invalidArgument("there are {} counts for {} elements", known->size(),
                                 in[0].extent(along));
        }
        std::vector<int32_t> sources;
        for (int32_t i = 0; i < std::ssize(*known); ++i) {
          const int64_t count = (*known)[i];
          if (count < 0 || count > INT32_MAX - std::ssize(sources)) {
            return invalidArgument("cannot repeat {} times", count);
          }
          sources.insert(sources.end(), count, i);
        }
        Shape shape(x.rank(), 1);
        shape[along] = std::ssize(sources);
        return b.gather(
            in[0], {b.constant({ElementType::kInt32, shape}, std::as_bytes(std::span(sources)))},
            {along});
      });
}

Tensor pad(const Tensor& x, const Integers& before, const Integers& after, const Tensor& fill) {
  HEDDLE_TRY(internal::checkFits(fill, x.type()).within("pad"));
  const double literal = internal::literalOf(fill).value_or(1);
  const bool withZeros = literal == 0 && !std::signbit(literal);
  return internal::apply(
      {.name = "pad",
       .operands = withZeros ? Tensors{x} : Tensors{x, fill},
       .attributes = joined(before, after),
       .exempt = 0b10},
      [&](Builder& b, const Values& in) -> Composed {
        const Value padded = b.pad(in[0], before, after);
        if (withZeros) return padded;
        if (fill.rank() != 0) return invalidArgument("the fill is no scalar");
        const Value inside = b.broadcast(b.scalar(ElementType::kBool, 1), x.shape());
        return select(b.pad(inside, before, after), padded, in[1].to(in[0].element()));
      });
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  return internal::apply(
      {.name = "matmul", .operands = {a, b}, .types = Types::kCommon},
      [&](Builder& builder, const Values& in) -> Composed {
        if (a.rank() == 0 || b.rank() == 0) return invalidArgument("an operand is a scalar");
        Value left = a.rank() == 1 ? withAxis(in[0], 0) : in[0];
        Value right = b.rank() == 1 ? withAxis(in[1], 1) : in[1];
        if (left.extent(-1) != right.extent(-2)) return mismatch(in[0], in[1]);
        // One matrix on the right needs no copies: all the dimensions on the left are rows.
        if (right.rank() > 2) {
          const Shape leftShape = left.shape();
          const Shape rightShape = right.shape();
          HEDDLE_ASSIGN(const Shape batch,
                        flat::broadcastShapes(std::span(leftShape).first(leftShape.size() - 2),
                                              std::span(rightShape).first(rightShape.size() - 2)));
          left = builder.broadcast(left, batch + Shape{left.extent(-2), left.extent(-1)});
          right = builder.broadcast(right, batch + Shape{right.extent(-2), right.extent(-1)});
        }
        const Value product = builder.contract(left, right);
        Integers added;
        if (a.rank() == 1) added.push_back(product.rank() - 2);
        if (b.rank() == 1) added.push_back(product.rank() - 1);
        return withoutAxes(product, added);
      });
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Integers& axesOfA,
                 const Integers& axesOfB) {
  return internal::apply(
      {.name = "tensordot",
       .operands = {a, b},
       .attributes = joined(axesOfA, axesOfB),
       .types = Types::kCommon},
      [&](Builder& builder, const Values& in) -> Composed {
        HEDDLE_ASSIGN(const Integers leftSummed, checkedAxes(axesOfA, a.rank()));
        HEDDLE_ASSIGN(const Integers rightSummed, checkedAxes(axesOfB, b.rank()));
        const Shape summed = extentsOf(in[0], leftSummed);
        if (summed != extentsOf(in[1], rightSummed)) return mismatch(in[0], in[1]);
        const Integers leftKept = otherAxes(leftSummed, a.rank());
        const Integers rightKept = otherAxes(rightSummed, b.rank());
        const Shape rows = extentsOf(in[0], leftKept);
        const Shape columns = extentsOf(in[1], rightKept);
        HEDDLE_ASSIGN(const int64_t depth, elementCount(summed));
        HEDDLE_ASSIGN(const int64_t width, elementCount(columns));
        const Value left = builder.reshape(builder.transpose(in[0], leftKept + leftSummed),
                                           (rows.empty() ? Shape{1} : rows) + Shape{depth});
        const Value right =
            builder.reshape(builder.transpose(in[1], rightSummed + rightKept), {depth, width});
        return builder.reshape(builder.contract(left, right), rows + columns);
      });
}

Tensor vecdot(const Tensor& a, const Tensor& b, int64_t axis) {
  return internal::apply(
      {.name = "vecdot", .operands = {a, b}, .attributes = {axis}, .types = Types::kCommon},
      [&](Builder& builder, const Values& in) -> Composed {
        const int64_t rank = std::max(a.rank(), b.rank());
        HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, rank));
        const int64_t fromEnd = along - rank;
        if (-fromEnd > std::min(a.rank(), b.rank()) ||
            in[0].extent(fromEnd) != in[1].extent(fromEnd)) {
          return mismatch(in[0], in[1]);
        }
        const Value products = flat::conjugate(internal::widened(in[0])) * internal::widened(in[1]);
        return withoutAxes(builder.reduce(products, flat::Combiner::kAdd, {along}), {along})
            .to(in[0].element());
      });
}

}  // namespace heddle::tensor
