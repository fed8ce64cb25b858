// Operators that read an image between its pixels.
#include "compiler/onnx/operator_table.h"
#include "compiler/onnx/products.h"
#include "compiler/onnx/windows.h"
#include "compiler/operators/elementwise/scalars.h"
#include "compiler/operators/nn/resample.h"

namespace heddle::onnx {

using namespace mlir::math;

namespace {

class Resize {
 public:
  explicit Resize(Node& node) : node_(node), b_(node.b), input_(node.input(0)) {}

  Status build() {
    HEDDLE_TRY(readAttributes());
    HEDDLE_TRY(readTargets());
    const ElementType type = input_.type();
    const bool computes = how_.kernel != Interpolation::kNearest || transform_ == kCrop;
    const ElementType wide = type == kFloat64 || type == kInt32 ? kFloat64 : kFloat32;
    Value x =
        computes ? b_.map(input_, [&](Scalar y) { return castTo(y, type, wide); }) : input_.value;
    real_ = node_.storage(wide);
    // The last axis first, so that the gathers along it are the fewest when an image grows.
    for (const Target& target : llvm::reverse(targets_)) x = along(x, target);
    for (const Value isOutside : outside_)
      x = b_.map(isOutside, x, [&](Scalar is, Scalar y) { return select(is, y.like(fill_), y); });
    if (!computes || kFloats.contains(type)) return node_.set(x);
    return node_.set(b_.map(x, [&](Scalar y) {
      return castTo(antialiases_ ? (y + 0.5).apply<FloorOp>() : y, wide, type);
    }));
  }

 private:
  enum Transform : uint8_t {
    kHalf,
    kSymmetric,
    kTorchHalf,
    kCorners,
    kAsymmetric,
    kNearestHalf,
    kCrop
  };
  enum Rounding : uint8_t { kHalfDown, kHalfUp, kDown, kUp };
  struct Target {
    int64_t axis = 0;
    Expr size;
    Value scale;  ///< An `f32` scalar.
    std::optional<double> fixedScale;
    Value start, end;  ///< Of the region, for `kCrop`.
  };

  bool isOld() const { return node_.opset() < 11; }

  Status readAttributes() {
    HEDDLE_ASSIGN(const int kernel,
                  node_.choice("mode", {"nearest", "linear", "cubic", "bilinear"}));
    HEDDLE_ASSIGN(transform_, node_.choice("coordinate_transformation_mode",
                                           {"half_pixel", "half_pixel_symmetric",
                                            "pytorch_half_pixel", "align_corners", "asymmetric",
                                            "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
    HEDDLE_ASSIGN(rounding_, node_.choice("nearest_mode", {"round_prefer_floor",
                                                           "round_prefer_ceil", "floor", "ceil"}));
    if (isOld()) transform_ = kAsymmetric;
    how_ = {kernel == 3 ? Interpolation::kLinear : static_cast<Interpolation::Kernel>(kernel),
            node_.flag("exclude_outside") ? Interpolation::kExcluded : Interpolation::kEdge,
            node_.real("cubic_coeff_a", -0.75F)};
    antialiases_ = node_.flag("antialias") && how_.kernel != Interpolation::kNearest;
    fill_ = node_.real("extrapolation_value", 0);
    return {};
  }

  Value entry(Value list, size_t i) { return b_.reshape(b_.sliceAxis(list, 0, i, 1), {}); }
  Value extentOf(const Target& target) {
    return b_.convert(sizeValue(b_, input_.dim(target.axis)), b_.getF32Type());
  }

  /// The size that the target's scale gives, rounded down after adding `bias`.
  Result<Expr> scaledSize(const Target& target, double bias) {
    constexpr int64_t kUnit = 64;
    const Expr extent = input_.dim(target.axis);
    // Only such a scale is sure to give the same in f32 as in integers.
    if (const double units = target.fixedScale.value_or(0) * kUnit;
        units > 0 && units < 1 << 24 && units == std::trunc(units))
      return floorDiv(extent * static_cast<int64_t>(units), kUnit);
    HEDDLE_TRY(node_.check(b_.map(target.scale, [](Scalar x) { return x > 0; }),
                           "a scale is not positive"));
    const Value size = b_.map(extentOf(target), target.scale, [&](Scalar n, Scalar scale) {
      return (n * scale + bias).apply<FloorOp>().to(b_.getI64Type());
    });
    HEDDLE_ASSIGN(const Extents sizes, node_.entriesOf(size, 0));
    return sizes.front();
  }

  Status readSizes() {
    HEDDLE_ASSIGN(const int policy, node_.choice("keep_aspect_ratio_policy",
                                                 {"stretch", "not_larger", "not_smaller"}));
    HEDDLE_ASSIGN(const Extents sizes, node_.shape(3));
    if (sizes.size() != targets_.size()) return invalidArgument("it needs a size for each axis");
    Value common;
    for (auto [target, size] : llvm::zip_equal(targets_, sizes)) {
      target.size = size;
      target.scale = b_.map(sizeValue(b_, size), extentOf(target),
                            [](Scalar to, Scalar from) { return to.to(from.element()) / from; });
      const Expr factor = floorDiv(size, input_.dim(target.axis));
      for (const int64_t whole : {int64_t{1}, int64_t{2}, factor.asConstant().value_or(1)}) {
        if (policy == 0 && size == whole * input_.dim(target.axis)) target.fixedScale = whole;
      }
      common = !common ? target.scale : b_.map(common, target.scale, [&](Scalar x, Scalar y) {
        return policy == 1 ? minimum(x, y) : maximum(x, y);
      });
    }
    if (policy == 0) return {};
    for (Target& target : targets_) {
      target.scale = common;
      HEDDLE_ASSIGN(target.size, scaledSize(target, 0.5));
    }
    return {};
  }

  Status readScales() {
    node_.ignore({"keep_aspect_ratio_policy"});
    const std::vector<float> listed = node_.reals("scales");
    const Tensor given =
        listed.empty()
            ? node_.input(isOld() ? 1 : 2)
            : tensorOf(b_.constantOf<float>({std::ssize(listed)}, b_.getF32Type(), listed),
                       kFloat32);
    HEDDLE_ASSIGN(const Value scales, shapedInput(node_, given, kFloat32, {std::ssize(targets_)}));
    const auto known = constantNumbers(given);
    for (auto [i, target] : llvm::enumerate(targets_)) {
      target.scale = entry(scales, i);
      if (known) target.fixedScale = (*known)[i];
      HEDDLE_ASSIGN(target.size, scaledSize(target, 0));
    }
    return {};
  }

  Status readTargets() {
    HEDDLE_ASSIGN(Extents axes, node_.axes("axes", node_.inputCount(), input_.rank()));
    if (axes.empty()) axes = toExtents(llvm::to_vector(llvm::seq(input_.rank())));
    for (const Expr& axis : axes) {
      if (llvm::count(axes, axis) > 1) return invalidArgument("its axes repeat");
      targets_.push_back({axis.constant()});
    }
    HEDDLE_TRY(node_.has(3) && sizeOf(node_.input(3)) != 0 ? readSizes() : readScales());
    for (auto [i, target] : llvm::enumerate(targets_)) {
      HEDDLE_TRY(
          node_.require(input_.dim(target.axis) - min(target.size, 1), "the input is empty"));
      if (transform_ != kCrop) continue;
      HEDDLE_ASSIGN(const Value region,
                    shapedInput(node_, node_.input(1), kFloats, {2 * std::ssize(targets_)}));
      target.start = b_.convert(entry(region, i), b_.getF32Type());
      target.end = b_.convert(entry(region, targets_.size() + i), b_.getF32Type());
    }
    return {};
  }

  /// Where each result lies in the input, in f32 as ONNX Runtime has it.
  Value positionsOf(const Target& target) {
    Values operands = {b_.iota({target.size}, 0), sizeValue(b_, target.size), extentOf(target),
                       target.scale};
    if (transform_ == kCrop) operands.append({target.start, target.end});
    return b_.map(operands, [&](ArrayRef<Scalar> x) {
      const Scalar i = x[0].to(b_.getF32Type()), to = x[1].to(b_.getF32Type()), from = x[2],
                   scale = x[3];
      const Scalar half = (i + 0.5) / scale - 0.5;
      switch (transform_) {
        case kSymmetric:
          return from / 2 * (1 - to / (from * scale)) + half;
        case kTorchHalf:
          return select(to > 1, half, i.like(0));
        case kCorners:
          return select(to > 1, i * (from - 1) / (to - 1), i.like(0));
        case kAsymmetric:
          return i / scale;
        case kNearestHalf:
          return (i + 0.5) / scale;
        case kCrop:
          return select(to > 1, x[4] * (from - 1) + i * (x[5] - x[4]) * (from - 1) / (to - 1),
                        (x[4] + x[5]) * (from - 1) / 2);
        default:
          return half;
      }
    });
  }

  /// Whether the nearest element of each result is plainly the one that it repeats.
  bool repeats(const Target& target) const {
    const double factor = target.fixedScale.value_or(0);
    if (how_.kernel != Interpolation::kNearest || factor < 1 || factor != std::trunc(factor) ||
        factor > 1 << 16)
      return false;
    if (transform_ == kAsymmetric) return isOld() || rounding_ == kDown;
    return transform_ <= kTorchHalf && rounding_ <= kHalfUp;
  }

  Value along(Value x, const Target& target) {
    const int64_t axis = target.axis;
    if (target.fixedScale == 1 && transform_ != kCrop) return x;
    if (repeats(target)) {
      Extents shape = shapeOf(x), repeated = shape;
      repeated.insert(&repeated[axis] + 1, static_cast<int64_t>(*target.fixedScale));
      shape[axis] = target.size;
      return b_.reshape(b_.broadcast(withUnitAxis(b_, x, axis + 1), repeated), shape);
    }
    Value positions = positionsOf(target);
    if (transform_ == kCrop) {
      const Value isOutside = b_.map(positions, extentOf(target),
                                     [](Scalar at, Scalar n) { return (at < 0) | (at > n - 1); });
      outside_.push_back(laidAlong(b_, isOutside, axis, rankOf(x)));
    }
    if (how_.kernel == Interpolation::kNearest) {
      positions = b_.map(positions, target.scale, [&](Scalar at, Scalar scale) {
        const Scalar down = at.apply<FloorOp>(), up = at.apply<CeilOp>();
        if (isOld()) return select(scale < 1, up, down);
        if (rounding_ >= kDown) return rounding_ == kDown ? down : up;
        // A tie stays one although its position was rounded, as in ONNX Runtime.
        constexpr double kSlack = 1e-6;
        return select(at - down <= 0.5 + (rounding_ == kHalfDown ? kSlack : -kSlack), down, up);
      });
    }
    positions = b_.convert(positions, real_);
    if (!antialiases_ || target.fixedScale >= 1) return resampleAxis(b_, x, axis, positions, how_);
    const Value stretch =
        b_.map(target.scale, [&](Scalar scale) { return maximum(1 / scale.to(real_), 1); });
    // A kernel is at most this much wider than the ratio of the sizes says.
    const Expr reach = how_.kernel * (ceilDiv(input_.dim(axis), target.size) + 1);
    return resampleAxis(b_, x, axis, positions, how_, stretch, 2 * asSymbol(node_, reach));
  }

  Node& node_;
  Builder& b_;
  Tensor input_;
  Interpolation how_;
  int transform_ = kHalf;
  int rounding_ = kHalfDown;
  bool antialiases_ = false;
  float fill_ = 0;
  mlir::Type real_;
  std::vector<Target> targets_;
  Values outside_;
};

Status importResize(Node& node) { return Resize(node).build(); }

/// From [-1, 1] over the image to units of pixels.
Scalar inPixels(Scalar x, Scalar size, bool alignsCorners) {
  const Scalar n = size.to(x.element());
  return alignsCorners ? (x + 1) / 2 * (n - 1) : ((x + 1) * n - 1) / 2;
}

/// Of [batch, channels, ...]. Offsets into an image have 32 bits.
Status checkImages(Node& node, const Extents& shape) {
  const Expr pixels = product(ArrayRef(shape).drop_front(2));
  return node.require(min(pixels - 1, kMaxDimension - product(shape)),
                      "its images are empty or too large");
}

Status importGridSample(Node& node) {
  Builder& b = node.b;
  const Tensor input = node.input(0), grid = node.input(1);
  HEDDLE_TRY(input.expectRank(3, 5));
  HEDDLE_TRY(grid.expectRank(input.rank()));
  HEDDLE_ASSIGN(const int mode,
                node.choice("mode", {"linear", "cubic", "nearest", "bilinear", "bicubic"}));
  HEDDLE_ASSIGN(const int border, node.choice("padding_mode", {"zeros", "border", "reflection"}));
  const bool alignsCorners = node.flag("align_corners");
  const Interpolation how = {
      static_cast<Interpolation::Kernel>((mode + 1) % 3),
      static_cast<Interpolation::Border>(border + (border == 2 && alignsCorners))};
  const int64_t spatial = input.rank() - 2;
  Extents shape = grid.shape();
  shape.front() = input.dim(0);
  shape.back() = spatial;
  HEDDLE_ASSIGN(Value points, shapedInput(node, grid, kFloats, shape));
  HEDDLE_TRY(checkImages(node, input.shape()));
  const Value x = channelsLast(b, widened(b, input));
  points = b.reshape(b.convert(points, elementOf(x)),
                     {shape[0], product(ArrayRef(shape).slice(1, spatial)), spatial});
  Values coordinates;
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const Value given = withoutAxis(b, b.sliceAxis(points, 2, spatial - 1 - axis, 1), 2);
    coordinates.push_back(
        b.map(given, sizeValue(b, input.dim(axis + 2)), [&](Scalar y, Scalar size) {
          const Scalar at = inPixels(y, size, alignsCorners);
          return how.kernel == Interpolation::kNearest ? at.apply<RoundEvenOp>() : at;
        }));
  }
  shape.back() = input.dim(1);
  return node.set(channelsFirst(b, b.reshape(samplePoints(b, x, coordinates, how), shape)));
}

Status importAffineGrid(Node& node) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Extents sizes, node.shape(1));
  const int64_t spatial = std::ssize(sizes) - 2;
  if (spatial != 2 && spatial != 3) return invalidArgument("it needs 4 or 5 sizes");
  HEDDLE_TRY(node.input(0).expectRank(3));
  const Expr batch = node.input(0).dim(0);
  HEDDLE_ASSIGN(const Value theta,
                node.withShape(node.wide(0), {batch, spatial, spatial + 1}, "theta"));
  const bool alignsCorners = node.flag("align_corners");
  const auto column = [&](int64_t i) {
    return b.reshape(b.sliceAxis(theta, 2, i, 1), joined({batch, Extents(spatial, 1), {spatial}}));
  };
  Value grid = column(spatial);
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const Values operands = {grid, column(spatial - 1 - axis),
                             counting(b, sizes[axis + 2], axis + 1, spatial + 2),
                             sizeValue(b, sizes[axis + 2])};
    grid = b.map(operands, [&](ArrayRef<Scalar> x) {
      const Scalar i = x[2].to(x[0].element()), n = x[3].to(x[0].element());
      return x[0] + x[1] * ((alignsCorners ? 2 * i / maximum(n - 1, 1) : (2 * i + 1) / n) - 1);
    });
  }
  return node.set(grid);
}

/// Samples each tap where its offset moves it, and multiplies those by the filter.
Status importDeformConv(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.input(0).expectRank(3, 5));
  HEDDLE_TRY(node.input(1).expectRank(node.input(0).rank()));
  HEDDLE_TRY(node.expectSameType({1, 2, 3, 4}));
  node.ignore({"kernel_shape"});
  const auto sizes = toSizes(node.input(1).shape());
  const int64_t groups = node.integer("group", 1), sets = node.integer("offset_group", 1);
  if (!sizes || groups < 1 || sets < 1 || groups > (*sizes)[0] || (*sizes)[0] % groups != 0 ||
      (*sizes)[1] * groups % sets != 0)
    return invalidArgument("its filter must be fixed, and form its groups");
  Value x = channelsLast(b, node.wide(0));
  const Integers kernel(sizes->begin() + 2, sizes->end());
  HEDDLE_ASSIGN(const Placement placement, placeWindow(node, kernel, shapeOf(x)));
  const int64_t spatial = std::ssize(kernel), features = (*sizes)[0],
                channels = (*sizes)[1] * groups;
  const Expr batch = shapeOf(x)[0], taps = product(toExtents(kernel));
  const Extents image(ArrayRef<Expr>(shapeOf(x)).slice(1, spatial)),
      places(ArrayRef(placement.output).slice(1, spatial));
  HEDDLE_ASSIGN(x, node.reshape(x, joined({batch, image, {sets, channels / sets}})));
  HEDDLE_TRY(checkImages(node, node.input(0).shape()));
  x = b.reshape(moveAxis(b, x, spatial + 1, 1), joined({batch * sets, image, {channels / sets}}));
  HEDDLE_ASSIGN(
      const Value offsets,
      node.reshape(node.wide(2), joined({batch * sets, toExtents(kernel), {spatial}, places})));
  Values coordinates;
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t rank = 2 * spatial + 2;
    const Values operands = {b.sliceAxis(offsets, spatial + 1, i, 1),
                             counting(b, kernel[i], i + 1, rank),
                             counting(b, places[i], spatial + 2 + i, rank)};
    const Window& window = placement.window;
    const Value moved = b.map(operands, [&](ArrayRef<Scalar> y) {
      return y[0] + (y[1] * window.dilations[i] + y[2] * window.strides[i] - window.before[i])
                        .to(y[0].element());
    });
    coordinates.push_back(b.reshape(moved, {batch * sets, taps * product(places)}));
  }
  Value samples = samplePoints(b, x, coordinates, {Interpolation::kLinear, Interpolation::kZeros});
  if (node.has(4)) {
    HEDDLE_ASSIGN(const Value mask,
                  node.reshape(node.wide(4), {batch * sets, taps * product(places), 1}));
    samples = b.map(samples, mask, std::multiplies<>());
  }
  const Expr depth = (*sizes)[1] * taps;
  const Value columns =
      b.reshape(swapLastAxes(b, samples), {batch, groups, depth, product(places)});
  HEDDLE_ASSIGN(Value sums,
                multiplyMatrices(node, b.reshape(node.wide(1), {groups, features / groups, depth}),
                                 columns, elementOf(x)));
  sums = b.reshape(sums, joined({{batch, features}, places}));
  if (!node.has(3)) return node.set(sums);
  HEDDLE_ASSIGN(const Value bias, node.withShape(node.wide(3), {features}, "the bias"));
  return node.set(b.map(sums, laidAlong(b, bias, 1, spatial + 2), std::plus<>()));
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"AffineGrid", importAffineGrid, 2, kFloats},
    {"DeformConv", importDeformConv, {3, 5}, kFloats},
    {"GridSample", importGridSample, 2, kFloats},
    {"Resize", importResize, {1, 4}, kSimple},
    {"Upsample", importResize, {1, 2}, kSimple},
};
// clang-format on

}  // namespace

OperatorRows samplingOperators() { return kRows; }

}  // namespace heddle::onnx
