#include "compiler/operators/nn/resize.h"

#include "compiler/operators/base/shapes.h"
#include "compiler/operators/quantized/affine.h"

namespace heddle::ops {

namespace {

constexpr int64_t kHeight = 1;
constexpr int64_t kWidth = 2;
/// Signed integer images are sampled at positions with this many fractional bits.
constexpr int64_t kFractionBits = 10;
constexpr int64_t kOne = 1 << kFractionBits;

struct Resize : Sampling {
  static Result<Resize> of(Context& c, const Tensor& image, const Tensor& sizes,
                           Sampling sampling) {
    const Extents from = image.shape();
    HEDDLE_ASSIGN(const Extents spatial, sizesOf(c, sizes, image.rank() - 2, 1));
    for (const Expr& extent : ArrayRef(from).drop_front().drop_back())
      HEDDLE_TRY(c.require(extent - 1, "the image is empty"));
    return Resize{sampling, c.b, from, joined({from.front(), spatial, from.back()})};
  }

  /// The two lengths whose ratio is the distance between samples.
  std::pair<Expr, Expr> spans(int64_t axis) const {
    const Expr inset = alignCorners ? isLess(1, to[axis]) : 0;
    return {from[axis] - inset, to[axis] - inset};
  }

  /// `finish` of each output coordinate times that ratio, in f32.
  Value scaled(int64_t axis, function_ref<Scalar(Scalar)> finish) const {
    const auto [source, target] = spans(axis);
    const mlir::Type f32 = b.getF32Type();
    const Value ratio = b.map(sizeValue(b, source), sizeValue(b, target),
                              [&](Scalar x, Scalar y) { return x.to(f32) / y.to(f32); });
    return b.map(counting(b, to[axis], axis, std::ssize(to)), ratio, [&](Scalar i, Scalar scale) {
      return finish((halfPixel ? i.to(f32) + 0.5 : i.to(f32)) * scale);
    });
  }

  Builder& b;
  Extents from;
  Extents to;
};

/// The two neighbours of each sample, which the gather clamps, and the weight of the second.
struct Samples {
  Value low;
  Value high;
  Value weight;
};

Samples floatSamples(const Resize& resize, int64_t axis) {
  Builder& b = resize.b;
  const Value at = resize.scaled(axis, [&](Scalar x) { return resize.halfPixel ? x - 0.5 : x; });
  const auto below = [](Scalar x) { return maximum(x.apply<mlir::math::FloorOp>(), 0); };
  return {b.map(at, [&](Scalar x) { return below(x).to(b.getI32Type()); }),
          b.map(at, [&](Scalar x) { return x.apply<mlir::math::CeilOp>().to(b.getI32Type()); }),
          b.map(at, [&](Scalar x) { return x - below(x); })};
}

Samples fixedPointSamples(const Resize& resize, int64_t axis, mlir::Type weight) {
  Builder& b = resize.b;
  const auto [source, target] = resize.spans(axis);
  const Expr ratio = floorDiv(kOne * source + floorDiv(target, 2), target);
  const Expr first = resize.halfPixel ? floorDiv(ratio, 2) - kOne / 2 : 0;
  const Value at =
      b.map({counting(b, resize.to[axis], axis, 4), sizeValue(b, ratio), sizeValue(b, first)},
            [](ArrayRef<Scalar> x) { return maximum(x[0] * x[1] + x[2], 0); });
  return {b.map(at, [](Scalar x) { return x >> kFractionBits; }),
          b.map(at, [](Scalar x) { return (x + (kOne - 1)) >> kFractionBits; }),
          b.map(at, [&](Scalar x) { return (x & (kOne - 1)).to(weight); })};
}

/// The result has the weights' type. Integer results gain `kFractionBits`.
Value interpolate(const Resize& resize, Value image, ElementType type, int64_t axis,
                  const Samples& samples) {
  Builder& b = resize.b;
  const auto widen = [&](Scalar x) { return convert(x, type, elementOf(samples.weight)); };
  const auto whole = [](Scalar x) { return x.isFloat() ? x : x << kFractionBits; };
  if (resize.from[axis] == resize.to[axis] || resize.from[axis] == 1) {
    Extents shape = shapeOf(image);
    shape[axis] = resize.to[axis];
    return b.broadcast(b.map(image, [&](Scalar x) { return whole(widen(x)); }), shape);
  }
  return b.map(
      {b.gather(image, samples.low, {axis}), b.gather(image, samples.high, {axis}), samples.weight},
      [&](ArrayRef<Scalar> x) {
        const Scalar low = widen(x[0]);
        return whole(low) + (widen(x[1]) - low) * x[2];
      });
}

Value resizeSigned(const Resize& resize, const Tensor& image) {
  Builder& b = resize.b;
  const mlir::Type wide = b.getIntegerType(image.type() == kInt8 ? 32 : 64);
  Value sum = image;
  // Nothing rounds in between, so the step that leaves fewer elements goes first.
  const bool isHeightFirst = graph::likelySize(resize.to[kHeight] * resize.from[kWidth]) <
                             graph::likelySize(resize.from[kHeight] * resize.to[kWidth]);
  for (const int64_t axis : {isHeightFirst ? kHeight : kWidth, isHeightFirst ? kWidth : kHeight}) {
    sum = interpolate(resize, sum, image.type(), axis, fixedPointSamples(resize, axis, wide));
  }
  return b.map(sum, [&](Scalar x) {
    // Ties go away from zero.
    const Scalar rounded = x + kOne * kOne / 2 - (x < 0).to(wide);
    return (rounded >> 2 * kFractionBits).to(elementOf(image));
  });
}

/// The reference kernel's sum over four corners, in its order, which decides how ties fall.
Value sumCorners(Builder& b, Value image, const Samples& rows, const Samples& columns) {
  Values operands = {rows.weight, columns.weight};
  for (const Value column : {columns.low, columns.high}) {
    for (const Value row : {rows.low, rows.high}) {
      operands.push_back(b.gather(image, {row, column}, {kHeight, kWidth}));
    }
  }
  return b.map(operands, [&](ArrayRef<Scalar> x) {
    const auto corner = [&](int i) { return x[2 + i].toUnsigned(b.getF32Type()); };
    const Scalar down = x[0], right = x[1];
    return corner(0) * (1 - down) * (1 - right) + corner(1) * down * (1 - right) +
           corner(2) * (1 - down) * right + corner(3) * down * right;
  });
}

Value nearestAlong(const Resize& resize, Value image, int64_t axis) {
  Builder& b = resize.b;
  // A whole factor repeats each element, unless rounding in the f32 ratio could shift a boundary.
  const Expr factor = floorDiv(resize.to[axis], resize.from[axis]);
  if (factor.isConstant() && factor * resize.from[axis] == resize.to[axis] &&
      !resize.alignCorners && (resize.halfPixel || llvm::isPowerOf2_64(factor.constant()))) {
    Extents shape = shapeOf(image);
    Extents repeated = shape;
    repeated.insert(repeated.begin() + axis + 1, factor);
    shape[axis] = resize.to[axis];
    return b.reshape(b.broadcast(withUnitAxis(b, image, axis + 1), repeated), shape);
  }
  const Value indices = resize.scaled(
      axis, [&](Scalar x) { return (resize.alignCorners ? roundAway(x) : x).to(b.getI32Type()); });
  return b.gather(image, indices, {axis});
}

}  // namespace

Result<Value> resizeLinear(Context& c, const Tensor& image, const Tensor& sizes,
                           Sampling sampling) {
  HEDDLE_ASSIGN(const Resize resize, Resize::of(c, image, sizes, sampling));
  Builder& b = c.b;
  // These only copy elements.
  if (resize.from == resize.to || product(ArrayRef(resize.from).drop_front().drop_back()) == 1) {
    return b.broadcast(image, resize.to);
  }
  if (kSigned.contains(image.type())) return resizeSigned(resize, image);

  std::vector<Samples> samples;
  for (int64_t axis = 1; axis < image.rank() - 1; ++axis)
    samples.push_back(floatSamples(resize, axis));
  Value sum = image;
  if (image.type() == kUInt8 && c.exact()) {
    sum = sumCorners(b, image, samples[0], samples[1]);
  } else {
    for (int64_t axis = image.rank() - 2; axis > 0; --axis)
      sum = interpolate(resize, sum, image.type(), axis, samples[axis - 1]);
  }
  if (image.type() != kUInt8) return b.convert(sum, elementOf(image));
  return b.map(sum, [&](Scalar x) { return (x + 0.5).to(b.getI32Type()).to(b.getI8Type()); });
}

Result<Value> resizeNearest(Context& c, const Tensor& image, const Tensor& sizes,
                            Sampling sampling) {
  HEDDLE_ASSIGN(const Resize resize, Resize::of(c, image, sizes, sampling));
  Value result = image;
  for (int64_t axis = image.rank() - 2; axis > 0; --axis)
    result = nearestAlong(resize, result, axis);
  return result;
}

}  // namespace heddle::ops
