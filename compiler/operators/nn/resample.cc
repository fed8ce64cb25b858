#include "compiler/operators/nn/resample.h"

#include "compiler/operators/base/shapes.h"

namespace heddle::ops {

using namespace mlir::math;

namespace {

int64_t tapsOf(const Interpolation& how) { return int64_t{1} << how.kernel; }

/// Of an element at this distance from the position. The cubic is Keys's.
Scalar weightAt(const Interpolation& how, Scalar distance) {
  const Scalar d = distance.apply<AbsFOp>();
  if (how.kernel == Interpolation::kNearest) return d.like(1);
  if (how.kernel == Interpolation::kLinear) return maximum(1 - d, 0);
  const double a = how.cubicSlope;
  const Scalar far = select(d < 2, a * (((d - 5) * d + 8) * d - 4), d.like(0));
  return select(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far);
}

/// The element that stands for one that may be outside [0, size); still outside for `kZeros`.
Scalar bordered(const Interpolation& how, Scalar index, Scalar size) {
  if (how.border == Interpolation::kZeros) return index;
  if (how.border == Interpolation::kEdge) return minimum(maximum(index, 0), size - 1);
  const int repeated = how.border == Interpolation::kMirror ? 1 : 0;
  const Scalar period = maximum(2 * (size - 1 + repeated), 1);
  const Scalar phase = (index % period + period) % period;
  return select(phase < size, phase, period - repeated - phase);
}

/// The index of one tap, kept far from overflowing.
Scalar tapAt(Scalar position, Scalar tap, Scalar taps) {
  constexpr double kFar = 1 << 30;
  const Scalar below = minimum(maximum(position.apply<FloorOp>(), -kFar), kFar);
  return below.to(tap.element()) + tap - (taps - 1) / 2;
}

}  // namespace

Value resampleAxis(Builder& b, Value x, int64_t axis, Value positions, const Interpolation& how,
                   Value stretch, const Expr& wideTaps) {
  const int64_t rank = rankOf(x);
  const Expr taps = stretch ? wideTaps : tapsOf(how);
  const Value column = laidAlong(b, positions, 0, 2);
  const Value indices = b.map({column, counting(b, taps, 1, 2), sizeValue(b, taps)},
                              [](ArrayRef<Scalar> y) { return tapAt(y[0], y[1], y[2]); });
  const auto tapOf = [&](Value table, int64_t tap) {
    return laidAlong(b, b.sliceAxis(table, 1, tap, 1), axis, rank);
  };
  if (how.kernel == Interpolation::kNearest) return b.gather(x, tapOf(indices, 0), {axis});

  Values operands = {indices, column, sizeValue(b, shapeOf(x)[axis])};
  if (stretch) operands.push_back(stretch);
  Value weights = b.map(operands, [&](ArrayRef<Scalar> y) {
    const Scalar distance = y[0].to(y[1].element()) - y[1];
    const Scalar weight = weightAt(how, stretch ? distance / y[3] : distance);
    return how.border == Interpolation::kEdge
               ? weight
               : select((y[0] >= 0) & (y[0] < y[2]), weight, weight.like(0));
  });
  if (stretch || how.border == Interpolation::kExcluded)
    weights = b.map(weights, b.reduce(weights, Combiner::Add, {1}), std::divides<>());
  if (stretch) {
    Extents table(rank + 1, 1);
    table[axis] = sizeOf(positions);
    table[axis + 1] = taps;
    const Value terms =
        b.map(b.gather(withUnitAxis(b, x, axis), b.reshape(indices, table), {axis + 1}),
              b.reshape(weights, table), std::multiplies<>());
    return withoutAxis(b, b.reduce(terms, Combiner::Add, {axis + 1}), axis + 1);
  }
  Values pairs;
  for (int64_t tap = 0; tap < tapsOf(how); ++tap)
    pairs.append({b.gather(x, tapOf(indices, tap), {axis}), tapOf(weights, tap)});
  return b.map(pairs, [](ArrayRef<Scalar> y) {
    Scalar sum = y[0] * y[1];
    for (size_t i = 2; i < y.size(); i += 2) sum = sum + y[i] * y[i + 1];
    return sum;
  });
}

Value samplePoints(Builder& b, Value x, mlir::ValueRange coordinates, const Interpolation& how) {
  const Extents shape = shapeOf(x);
  const int64_t taps = tapsOf(how);
  // Both are [N, points, corners, 1]. An offset outside the input is -1.
  const int64_t corners = product(Extents(coordinates.size(), taps)).constant();
  const Value corner = counting(b, corners, 2, 4);
  Value offsets = sizeValue(b, 0);
  Value weights = b.splat({}, b.getFloatAttr(elementOf(x), 1));
  int64_t inner = corners;
  for (auto [axis, coordinate] : llvm::enumerate(coordinates)) {
    inner /= taps;
    const Value position = b.reshape(coordinate, joined({shapeOf(coordinate), {1, 1}}));
    const Value indices = b.map(position, corner, [&](Scalar at, Scalar k) {
      return tapAt(at, k / inner % taps, k.like(taps));
    });
    weights = b.map({weights, indices, position}, [&](ArrayRef<Scalar> y) {
      return y[0] * weightAt(how, y[1].to(y[2].element()) - y[2]);
    });
    offsets = b.map({offsets, indices, sizeValue(b, shape[axis + 1])}, [&](ArrayRef<Scalar> y) {
      const Scalar index = bordered(how, y[1], y[2]);
      return select((y[0] < 0) | (index < 0) | (index >= y[2]), index.like(-1),
                    y[0] * y[2] + index);
    });
  }
  const Value pixels = b.reshape(
      x, {shape.front(), 1, product(ArrayRef(shape).drop_front().drop_back()), shape.back()});
  const Value terms =
      b.map({offsets, b.gather(pixels, offsets, {2}), weights},
            [](ArrayRef<Scalar> y) { return select(y[0] < 0, y[1].like(0), y[1] * y[2]); });
  return withoutAxis(b, b.reduce(terms, Combiner::Add, {2}), 2);
}

}  // namespace heddle::ops
