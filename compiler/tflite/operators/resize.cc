// Image resizing, one axis at a time.

#include "compiler/tflite/movement.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/quantization.h"

namespace heddle::import {

using llvm::ArrayRef;

namespace {

constexpr int64_t kHeight = 1;
constexpr int64_t kWidth = 2;
/// Signed integer images are sampled at positions with this many fractional bits.
constexpr int64_t kFractionBits = 10;
constexpr int64_t kOne = 1 << kFractionBits;

struct Resize {
  template <typename Options>
  static Result<Resize> of(Node& node) {
    const auto& options = node.options<Options>();
    HEDDLE_TRY(node.expectRank(0, 4));
    HEDDLE_ASSIGN(const Extents size, sizesOf(node, 1, 2, 1));
    const Extents from = node.input(0).shape();
    HEDDLE_TRY(node.require(min(from[kHeight], from[kWidth]) - 1, "the image is empty"));
    return Resize{node.b,
                  from,
                  {from[0], size[0], size[1], from[3]},
                  options.align_corners(),
                  options.half_pixel_centers()};
  }

  /// The two lengths whose ratio is the distance between samples.
  std::pair<Expr, Expr> spans(int64_t axis) const {
    const Expr inset = alignCorners ? isLess(1, to[axis]) : 0;
    return {from[axis] - inset, to[axis] - inset};
  }

  /// `finish` of each output coordinate times that ratio, in f32.
  Value scaled(int64_t axis, llvm::function_ref<Scalar(Scalar)> finish) const {
    const auto [source, target] = spans(axis);
    const mlir::Type f32 = b.getF32Type();
    const Value ratio = b.map(sizeValue(b, source), sizeValue(b, target),
                              [&](Scalar x, Scalar y) { return x.to(f32) / y.to(f32); });
    return b.map(counting(b, to[axis], axis, 4), ratio, [&](Scalar i, Scalar scale) {
      return finish((halfPixel ? i.to(f32) + 0.5 : i.to(f32)) * scale);
    });
  }

  Builder& b;
  Extents from;
  Extents to;
  bool alignCorners;
  bool halfPixel;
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
  for (const int64_t axis : {kWidth, kHeight}) {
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

Status importResizeBilinear(Node& node) {
  HEDDLE_ASSIGN(const Resize resize, Resize::of<schema::ResizeBilinearOptions>(node));
  if (resize.alignCorners && resize.halfPixel) {
    return invalidArgument("align_corners and half_pixel_centers exclude each other");
  }
  Builder& b = node.b;
  const Tensor& image = node.input(0);
  // These only copy elements.
  if (resize.from == resize.to || (resize.from[kHeight] == 1 && resize.from[kWidth] == 1)) {
    return node.setOutput(b.broadcast(image, resize.to));
  }
  if (kSigned.contains(image.type())) return node.setOutput(resizeSigned(resize, image));

  const Samples rows = floatSamples(resize, kHeight), columns = floatSamples(resize, kWidth);
  const Value sum =
      image.type() == kUInt8 && node.exact()
          ? sumCorners(b, image, rows, columns)
          : interpolate(resize, interpolate(resize, image, image.type(), kWidth, columns), kFloat32,
                        kHeight, rows);
  if (image.type() != kUInt8) return node.setOutput(b.convert(sum, elementOf(image)));
  return node.setOutput(
      b.map(sum, [&](Scalar x) { return (x + 0.5).to(b.getI32Type()).to(b.getI8Type()); }));
}

Value resizeNearest(const Resize& resize, Value image, int64_t axis) {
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

Status importResizeNearestNeighbor(Node& node) {
  HEDDLE_ASSIGN(const Resize resize, Resize::of<schema::ResizeNearestNeighborOptions>(node));
  return node.setOutput(
      resizeNearest(resize, resizeNearest(resize, node.input(0), kWidth), kHeight));
}

constexpr OperatorRow kResizeRows[] = {
    {"RESIZE_BILINEAR", importResizeBilinear, 2, {kFloat16, kBFloat16, kFloat32, kQuantized}},
    {"RESIZE_NEAREST_NEIGHBOR", importResizeNearestNeighbor, 2, kPlain},
};

}  // namespace

OperatorRows resizeOperators() { return kResizeRows; }

}  // namespace heddle::import
