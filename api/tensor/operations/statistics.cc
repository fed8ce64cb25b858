// Operations along axes: reductions, running totals, searching and sorting.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "api/tensor/internal/operation.h"
#include "api/tensor/linalg.h"
#include "api/tensor/operations.h"
#include "core/flat/complex.h"

namespace heddle::tensor {
namespace {

using flat::Builder;
using flat::Combiner;
using flat::Value;
using flat::Values;
using internal::checkedAxis;
using internal::Composed;
using internal::Types;

constexpr ElementType kPosition = internal::kDefaultInteger;

/// An operand, and the ascending axes along which it is reduced.
struct Reduction {
  Value x;
  Integers axes;
  int64_t count = 1;  ///< Of the elements that become one.

  Value of(Value values, Combiner combiner) const {
    return axes.empty() ? values : values.builder().reduce(values, combiner, axes);
  }
  Value meanOf(Value values) const {
    return of(values, Combiner::kAdd) / static_cast<double>(count);
  }
  Status checkNotEmpty() const {
    if (count != 0) return {};
    return invalidArgument("{} has no element along {}", formatShape(x.shape()), formatShape(axes));
  }
};

/// `reducer` keeps the axes, as dimensions of size 1.
Tensor reduce(std::string_view name, Types types, const Tensor& x, const Along& along,
              int64_t attribute, FunctionRef<Composed(const Reduction&)> reducer) {
  Integers attributes = along.axes.value_or(Integers());
  attributes.insert(attributes.end(), {along.axes.has_value(), along.keepDims, attribute});
  return internal::apply(
      {.name = name, .operands = {x}, .attributes = std::move(attributes), .types = types},
      [&](Builder& b, const Values& in) -> Composed {
        Reduction reduction{in[0], Integers(x.rank())};
        std::iota(reduction.axes.begin(), reduction.axes.end(), 0);
        if (along.axes) {
          HEDDLE_ASSIGN(reduction.axes, internal::checkedAxes(*along.axes, x.rank()));
          std::ranges::sort(reduction.axes);
        }
        Shape kept;
        for (int64_t axis = 0; axis < x.rank(); ++axis) {
          if (std::ranges::binary_search(reduction.axes, axis)) {
            reduction.count *= x.shape()[axis];
          } else {
            kept.push_back(x.shape()[axis]);
          }
        }
        HEDDLE_ASSIGN(const Value result, reducer(reduction));
        return along.keepDims ? result : b.reshape(result, kept);
      });
}

int64_t attributeOf(std::optional<ElementType> type) {
  return type ? static_cast<int64_t>(*type) : -1;
}

/// `x` in the type in which it is summed or multiplied.
Value asTerms(Value x, std::optional<ElementType> type) {
  if (type || flat::isInexact(x.element())) return x.to(type.value_or(x.element()));
  return x.to(flat::isUnsigned(x.element()) ? ElementType::kUInt64 : ElementType::kInt64);
}

Value asBools(Value x) { return x.to(ElementType::kBool); }

Tensor total(std::string_view name, const Tensor& x, const Along& along,
             std::optional<ElementType> type, Combiner combiner) {
  return reduce(name, Types::kAsGiven, x, along, attributeOf(type),
                [&](const Reduction& r) { return r.of(asTerms(r.x, type), combiner); });
}

Tensor extreme(std::string_view name, const Tensor& x, const Along& along, Combiner combiner) {
  return reduce(name, Types::kAsGiven, x, along, 0, [&](const Reduction& r) -> Composed {
    HEDDLE_TRY(r.checkNotEmpty());
    return r.of(r.x, combiner);
  });
}

/// Gives `x` to `statistic` as floats that hold its digits. Integers give float32, or float64 if
/// they have 64 bits.
Value inFloats(Value x, FunctionRef<Value(Value)> statistic) {
  using enum ElementType;
  if (flat::isComplex(x.element())) return statistic(x);
  if (flat::isFloat(x.element())) return statistic(internal::widened(x)).to(x.element());
  const int bits = bitsOf(x.element());
  return statistic(x.to(bits >= 32 ? kFloat64 : kFloat32)).to(bits == 64 ? kFloat64 : kFloat32);
}

/// In two passes, which lose no digits to a large mean.
Tensor spread(std::string_view name, const Tensor& x, const Along& along, double correction,
              bool root) {
  return reduce(
      name, Types::kAsGiven, x, along, internal::attribute(correction), [&](const Reduction& r) {
        return inFloats(r.x, [&](Value wide) {
          const Value deviation = wide - r.meanOf(wide);
          const Value variance =
              r.of(flat::realPart(deviation * flat::conjugate(deviation)), Combiner::kAdd) /
              std::max(static_cast<double>(r.count) - correction, 0.0);
          if (!root) return variance;
          // Equal elements are a kink, as 0 is for abs(), and get no gradient.
          const Value isFlat = flat::equal(variance, 0);
          return select(
              isFlat, variance.like(0),
              flat::apply(flat::Scalar::kSqrt, select(isFlat, variance.like(1), variance)));
        });
      });
}

/// The largest or smallest of `values`, as a constant by which a formula is scaled or shifted to
/// keep it in range; `otherwise` where that is not finite.
Value pivotOf(const Reduction& r, Value values, Combiner combiner, double otherwise) {
  const Value pivot = r.of(values.builder().stopGradient(values), combiner);
  return select(flat::magnitude(pivot) < HUGE_VAL, pivot, pivot.like(otherwise));
}

Composed normOf(const Reduction& r, double order) {
  const Value x = flat::magnitude(internal::widened(r.x));
  if (order == 0) return r.of(flat::notEqual(x, 0).to(x.element()), Combiner::kAdd);
  if (order == 1 || (r.count == 0 && order > 0)) return r.of(x, Combiner::kAdd);
  const Combiner dominant = order > 0 ? Combiner::kMax : Combiner::kMin;
  if (std::isinf(order)) {
    HEDDLE_TRY(r.checkNotEmpty());
    return r.of(x, dominant);
  }
  const Value pivot = pivotOf(r, x, dominant, 1);
  const Value scale = select(flat::equal(pivot, 0), x.like(1), pivot);
  // The square of a real number itself has a second derivative at zero.
  const bool squares = order == 2 && flat::isFloat(r.x.element());
  const Value scaled = (squares ? internal::widened(r.x) : x) / scale;
  const Value total =
      r.of(order == 2 ? scaled * scaled : flat::apply(flat::Scalar::kPower, scaled, x.like(order)),
           Combiner::kAdd);
  // The zero vector is a kink, and gets no gradient.
  const Value isZero = flat::equal(total, 0) & (x.like(order) > 0);
  const Value base = select(isZero, x.like(1), total);
  return select(isZero, x.like(0),
                scale * (order == 2 ? flat::apply(flat::Scalar::kSqrt, base)
                                    : flat::apply(flat::Scalar::kPower, base, x.like(1 / order))));
}

Tensor running(std::string_view name, const Tensor& x, int64_t axis, bool includeInitial,
               std::optional<ElementType> type, Combiner combiner) {
  return internal::apply(
      {.name = name, .operands = {x}, .attributes = {axis, includeInitial, attributeOf(type)}},
      [&](Builder& b, const Values& in) -> Composed {
        HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, x.rank()));
        const Value totals = b.scan(asTerms(in[0], type), combiner, along);
        if (!includeInitial) return totals;
        Integers before(x.rank());
        before[along] = 1;
        return b.pad(totals, before, Integers(x.rank()), combiner == Combiner::kAdd ? 0 : 1);
      });
}

/// Two plain reductions, so that it splits over a mesh as they do.
Tensor positionOfExtreme(std::string_view name, const Tensor& x, const Along& along,
                         Combiner combiner) {
  return reduce(name, Types::kAsGiven, x, along, 0, [&](const Reduction& r) -> Composed {
    HEDDLE_TRY(r.checkNotEmpty());
    Builder& b = r.x.builder();
    const Value values = b.stopGradient(r.x);
    Value position = b.integer(r.count <= INT32_MAX ? ElementType::kInt32 : kPosition, 0);
    for (const int64_t axis : r.axes) {
      position = position * static_cast<double>(x.shape()[axis]) +
                 b.iota(x.shape(), axis).to(position.element());
    }
    const Value found =
        flat::equal(values, r.of(values, combiner)) | flat::notEqual(values, values);
    return r.of(select(found, position, b.integer(position.element(), r.count)), Combiner::kMin)
        .to(kPosition);
  });
}

/// The positions of the first `count` elements along `axis`, in sorted order.
Value orderOf(Value x, int64_t axis, bool descending, int64_t count) {
  const int64_t last = x.rank() - 1;
  return internal::moved(x.builder().sort(internal::moved(x, axis, last), descending, count), last,
                         axis);
}

Tensor sorted(std::string_view name, const Tensor& x, int64_t axis, bool descending,
              bool positions) {
  return internal::apply({.name = name, .operands = {x}, .attributes = {axis, descending}},
                         [&](Builder& b, const Values& in) -> Composed {
                           HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, x.rank()));
                           const Value order = orderOf(in[0], along, descending, x.shape()[along]);
                           return positions ? order.to(kPosition)
                                            : b.gather(in[0], {order}, {along});
                         });
}

/// The order of sorts, in which NaN is the largest.
Value comesBefore(Value a, Value b) { return (a < b) | (flat::notEqual(b, b) & flat::equal(a, a)); }

/// Of two vectors: a binary search that finds the positions one bit at a time.
Value placesIn(Value sorted, Value wanted, bool afterEquals) {
  Builder& b = sorted.builder();
  const int64_t count = sorted.extent(0);
  Value position = b.broadcast(b.integer(kPosition, 0), wanted.shape());
  for (uint64_t bit = std::bit_floor<uint64_t>(count); bit != 0; bit /= 2) {
    const Value further = position + static_cast<double>(bit);
    const Value passed = b.gather(sorted, {further - 1}, {0});
    const Value passes = afterEquals ? ~comesBefore(wanted, passed) : comesBefore(passed, wanted);
    position = select(passes & (further <= static_cast<double>(count)), further, position);
  }
  return position;
}

/// An order of a vector that brings equal elements together. Complex ones go by their real parts.
Value groupingOf(Value x) {
  Builder& b = x.builder();
  const auto ascending = [&](Value keys) {
    return b.sort(keys, /*descending=*/false, x.extent(0));
  };
  if (!flat::isComplex(x.element())) return ascending(x);
  const Value first = ascending(flat::imaginaryPart(x));
  return b.gather(first, {ascending(b.gather(flat::realPart(x), {first}, {0}))}, {0});
}

/// The number of true elements, which decides a shape.
Result<int64_t> knownCount(const Tensor& x) {
  HEDDLE_ASSIGN(const Integers count, internal::knownIntegers(countNonzero(x)));
  return count[0];
}

}  // namespace

Tensor sum(const Tensor& x, const Along& along, std::optional<ElementType> type) {
  return total("sum", x, along, type, Combiner::kAdd);
}

Tensor prod(const Tensor& x, const Along& along, std::optional<ElementType> type) {
  return total("prod", x, along, type, Combiner::kMultiply);
}

Tensor max(const Tensor& x, const Along& along) { return extreme("max", x, along, Combiner::kMax); }
Tensor min(const Tensor& x, const Along& along) { return extreme("min", x, along, Combiner::kMin); }

Tensor mean(const Tensor& x, const Along& along) {
  return reduce("mean", Types::kAsGiven, x, along, 0, [](const Reduction& r) {
    return inFloats(r.x, [&](Value wide) { return r.meanOf(wide); });
  });
}

Tensor variance(const Tensor& x, const Along& along, double correction) {
  return spread("var", x, along, correction, /*root=*/false);
}

Tensor standardDeviation(const Tensor& x, const Along& along, double correction) {
  return spread("std", x, along, correction, /*root=*/true);
}

Tensor logSumExp(const Tensor& x, const Along& along) {
  return reduce("logsumexp", Types::kFloating, x, along, 0, [](const Reduction& r) {
    return inFloats(r.x, [&](Value wide) {
      const Value shift = pivotOf(r, flat::realPart(wide), Combiner::kMax, 0).to(wide.element());
      const Value total = r.of(flat::apply(flat::Scalar::kExp, wide - shift), Combiner::kAdd);
      return shift + flat::apply(flat::Scalar::kLog, total);
    });
  });
}

Tensor linalg::vectorNorm(const Tensor& x, const Along& along, double order) {
  return reduce("vector_norm", Types::kFloating, x, along, internal::attribute(order),
                [&](const Reduction& r) -> Composed {
                  HEDDLE_ASSIGN(const Value norm, normOf(r, order));
                  return norm.to(flat::realTypeOf(r.x.element()));
                });
}

Tensor all(const Tensor& x, const Along& along) {
  return reduce("all", Types::kAsGiven, x, along, 0,
                [](const Reduction& r) { return r.of(asBools(r.x), Combiner::kMin); });
}

Tensor any(const Tensor& x, const Along& along) {
  return reduce("any", Types::kAsGiven, x, along, 0,
                [](const Reduction& r) { return r.of(asBools(r.x), Combiner::kMax); });
}

Tensor countNonzero(const Tensor& x, const Along& along) {
  return reduce("count_nonzero", Types::kAsGiven, x, along, 0, [](const Reduction& r) {
    return r.of(asBools(r.x).to(kPosition), Combiner::kAdd);
  });
}

Tensor cumulativeSum(const Tensor& x, int64_t axis, bool includeInitial,
                     std::optional<ElementType> type) {
  return running("cumulative_sum", x, axis, includeInitial, type, Combiner::kAdd);
}

Tensor cumulativeProd(const Tensor& x, int64_t axis, bool includeInitial,
                      std::optional<ElementType> type) {
  return running("cumulative_prod", x, axis, includeInitial, type, Combiner::kMultiply);
}

Tensor diff(const Tensor& x, int64_t axis, int64_t order) {
  return internal::apply(
      {.name = "diff", .operands = {x}, .attributes = {axis, order}},
      [&](Builder& b, const Values& in) -> Composed {
        HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, x.rank()));
        if (order < 0) return invalidArgument("the order, {}, is negative", order);
        if (order >= x.shape()[along]) return b.sliceAxis(in[0], along, 0, 0);
        Value result = in[0];
        for (int64_t i = 1; i <= order; ++i) {
          const Value later = b.sliceAxis(result, along, 1, x.shape()[along] - i);
          const Value earlier = b.sliceAxis(result, along, 0, x.shape()[along] - i);
          result = x.type() == ElementType::kBool ? later ^ earlier : later - earlier;
        }
        return result;
      });
}

Tensor argmax(const Tensor& x, const Along& along) {
  return positionOfExtreme("argmax", x, along, Combiner::kMax);
}

Tensor argmin(const Tensor& x, const Along& along) {
  return positionOfExtreme("argmin", x, along, Combiner::kMin);
}

Result<Tensors> nonzero(const Tensor& x, std::optional<int64_t> count) {
  if (!count) {
    const Result<int64_t> known = knownCount(x);
    if (!known.ok()) return internal::refuse("nonzero", {x}, known.status()).status();
    count = *known;
  }
  return internal::applySeveral(
      {.name = "nonzero", .operands = {x}, .attributes = {*count}},
      [&](Builder& b, const Values& in) -> Result<Values> {
        if (x.rank() == 0) return invalidArgument("the operand is a scalar");
        const Value found = b.reshape(asBools(in[0]), {x.size()});
        const Value earlier = b.scan(found.to(ElementType::kInt32), Combiner::kAdd, 0) - 1;
        Value offsets = b.scatter(b.broadcast(earlier.like(0), {*count}), b.iota({x.size()}, 0),
                                  {select(found, earlier, earlier.like(-1))}, {0}, Combiner::kAdd);
        Values coordinates(x.rank());
        for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
          const auto extent = static_cast<double>(std::max<int64_t>(x.shape()[axis], 1));
          coordinates[axis] = (offsets % extent).to(kPosition);
          offsets = offsets / extent;
        }
        return coordinates;
      });
}

Tensor searchSorted(const Tensor& sorted, const Tensor& values, bool afterEquals) {
  return internal::apply({.name = "searchsorted",
                          .operands = {sorted, values},
                          .attributes = {afterEquals},
                          .types = Types::kExact},
                         [&](Builder& b, const Values& in) -> Composed {
                           if (sorted.rank() != 1)
                             return invalidArgument("the sorted operand is no vector");
                           return b.reshape(
                               placesIn(in[0], b.reshape(in[1], {values.size()}), afterEquals),
                               values.shape());
                         });
}

Tensor isIn(const Tensor& x, const Tensor& members) {
  return internal::apply(
      {.name = "isin", .operands = {x, members}, .types = Types::kExact},
      [&](Builder& b, const Values& in) {
        constexpr int64_t kMostCompared = 64;
        const int64_t count = members.size();
        const Value all = b.reshape(in[1], {count});
        if (count <= kMostCompared || flat::isComplex(all.element())) {
          const Value matches = flat::equal(b.reshape(in[0], {x.size(), 1}), all);
          return b.reshape(b.reduce(matches, Combiner::kMax, {1}), x.shape());
        }
        const Value wanted = b.reshape(in[0], {x.size()});
        const Value ordered = b.gather(all, {groupingOf(all)}, {0});
        const Value nearest = b.gather(ordered, {placesIn(ordered, wanted, false)}, {0});
        return b.reshape(flat::equal(nearest, wanted), x.shape());
      });
}

Tensor sort(const Tensor& x, int64_t axis, bool descending) {
  return sorted("sort", x, axis, descending, /*positions=*/false);
}

Tensor argsort(const Tensor& x, int64_t axis, bool descending) {
  return sorted("argsort", x, axis, descending, /*positions=*/true);
}

Result<Tensors> topK(const Tensor& x, int64_t count, int64_t axis) {
  return internal::applySeveral(
      {.name = "top_k", .operands = {x}, .attributes = {count, axis}},
      [&](Builder& b, const Values& in) -> Result<Values> {
        HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, x.rank()));
        if (count < 0 || count > x.shape()[along]) {
          return invalidArgument("cannot take {} of {} elements", count, x.shape()[along]);
        }
        const Value order = orderOf(in[0], along, /*descending=*/true, count);
        return Values{b.gather(in[0], {order}, {along}), order.to(kPosition)};
      });
}

Result<Unique> unique(const Tensor& x) {
  const int64_t size = x.size();
  // The sorted elements, where they came from, and which of them differ from the one before.
  HEDDLE_ASSIGN(const Tensors runs,
                internal::applySeveral(
                    {.name = "unique", .operands = {x}}, [&](Builder& b, const Values& in) {
                      const Value elements = b.reshape(in[0], {size});
                      const Value order = groupingOf(elements);
                      const Value ordered = b.gather(elements, {order}, {0});
                      const Value place = b.iota({size}, 0);
                      const Value previous = b.gather(ordered, {place - 1}, {0});
                      return Values{ordered, order,
                                    flat::equal(place, 0) | flat::notEqual(ordered, previous)};
                    }));
  const Result<int64_t> count = knownCount(runs[2]);
  if (!count.ok()) return count.status().within("unique");
  Integers attributes = x.shape();
  attributes.push_back(*count);
  HEDDLE_ASSIGN(const Tensors parts,
                internal::applySeveral(
                    {.name = "unique's runs", .operands = runs, .attributes = attributes},
                    [&](Builder& b, const Values& in) {
                      const Value run = b.scan(in[2].to(kPosition), Combiner::kAdd, 0) - 1;
                      const auto gatherUp = [&](int64_t extent, Value terms, Value places) {
                        return b.scatter(b.broadcast(run.like(0), {extent}),
                                         b.broadcast(terms, {size}), {places}, {0}, Combiner::kAdd);
                      };
                      const Value starts = gatherUp(
                          *count, select(in[2], b.iota({size}, 0).to(kPosition), run.like(0)), run);
                      return Values{b.gather(in[0], {starts}, {0}),
                                    b.gather(in[1], {starts}, {0}).to(kPosition),
                                    b.reshape(gatherUp(size, run, in[1]), x.shape()),
                                    gatherUp(*count, run.like(1), run)};
                    }));
  return Unique{parts[0], parts[1], parts[2], parts[3]};
}

}  // namespace heddle::tensor
