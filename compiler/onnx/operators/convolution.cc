// Convolutions and pools. The transposes around each cancel when layouts are chosen.
#include "compiler/onnx/activations.h"
#include "compiler/onnx/operator_table.h"
#include "compiler/onnx/products.h"
#include "compiler/onnx/windows.h"
#include "compiler/operators/base/summation.h"
#include "compiler/operators/elementwise/scalars.h"
#include "compiler/operators/movement/movement.h"
#include "compiler/operators/nn/linear.h"
#include "compiler/operators/nn/windows.h"

namespace heddle::onnx {

using namespace mlir::math;

namespace {

/// The fixed sizes of a filter for `input`.
Result<Integers> filterSizes(Node& node, Value input, Value filter) {
  const auto sizes = toSizes(shapeOf(filter));
  if (rankOf(input) < 3 || rankOf(filter) != rankOf(input))
    return invalidArgument("the input and the filter must have one rank, of at least 3");
  if (!sizes) return unsupported("the filter must have a fixed shape");
  const Integers taps(sizes->begin() + 2, sizes->end());
  if (const Integers given = node.integers("kernel_shape"); !given.empty() && given != taps)
    return invalidArgument("its kernel_shape is not that of the filter");
  return Integers(sizes->begin(), sizes->end());
}

/// Of which `count` is a multiple.
Result<int64_t> groupsOf(Node& node, int64_t count) {
  const int64_t groups = node.integer("group", 1);
  if (groups < 1 || count < 1 || count % groups != 0)
    return invalidArgument("a filter of {} does not form {} groups", count, groups);
  return groups;
}

Result<Value> withChannels(Node& node, Value input, const Expr& channels) {
  Extents shape = shapeOf(input);
  shape[1] = channels;
  HEDDLE_ASSIGN(input, node.withShape(input, shape, "the input"));
  return channelsLast(node.b, input);
}

/// From [A, B, taps...] to [taps..., B, A].
Value tapsFirst(Builder& b, Value filter) {
  auto order = llvm::to_vector(llvm::seq<int64_t>(2, rankOf(filter)));
  order.append({1, 0});
  return b.transpose(filter, order);
}

/// Adds input 2, which has a number for each channel.
Result<Value> withBias(Node& node, Value sums) {
  if (!node.has(2)) return sums;
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Value bias, shapedInput(node, node.input(2), node.type(), shapeOf(sums)[1]));
  return b.map(sums, laidAlong(b, widened(b, bias), 1, rankOf(sums)), std::plus<>());
}

Status importConv(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectSameType({1, 3}));
  Value sums;
  if (node.item(0).source && node.item(1).source) {
    HEDDLE_ASSIGN(sums, convolveScaled(node, *node.item(0).source, *node.item(1).source));
  }
  if (!sums) {
    const Value x = node.wide(0);
    HEDDLE_ASSIGN(sums, convolveChannelsFirst(node, x, node.wide(1), elementOf(x)));
  }
  HEDDLE_ASSIGN(sums, withBias(node, sums));
  if (node.has(3)) {
    HEDDLE_ASSIGN(sums, node.map({sums, node.input(3)},
                                 [](ArrayRef<Scalar> x) { return x[0] + widenFloat(x[1]); }));
  }
  if (!node.hasAttribute("activation")) return node.set(sums);
  HEDDLE_ASSIGN(Activation activation, Activation::named(node.text("activation", "")));
  for (auto [parameter, given] : llvm::zip(activation.parameters, node.reals("activation_params")))
    parameter = given;
  return node.set(b.map(sums, activation));
}

/// A transposed convolution in groups: a plain one of the spread input, with the filter reversed.
Result<Value> convolveSpread(Node& node, Value x, Value filter, const Window& window,
                             int64_t groups, const Extents& output) {
  Builder& b = node.b;
  const int64_t spatial = std::ssize(window.taps);
  const Extents from = shapeOf(filter);
  const Expr depth = floorDiv(from[0], groups);
  filter = b.reshape(filter, joined({{groups, depth}, ArrayRef(from).drop_front()}));
  filter = b.reshape(moveAxis(b, filter, 1, 2),
                     joined({{groups * from[1], depth}, ArrayRef(from).drop_front(2)}));
  x = dilate(b, x, zeros(b, {}, elementOf(x)), joined({{1}, toExtents(window.strides), {1}}));
  for (int64_t i = 0; i < spatial; ++i) {
    filter = b.reverse(filter, i + 2);
    const int64_t margin = window.reach(i) - 1;
    const Expr needed = window.before[i] + output[i + 1] + margin;
    x = b.padAxis(x, i + 1, margin, max(needed - margin - shapeOf(x)[i + 1], 0));
    x = b.sliceAxis(x, i + 1, window.before[i], output[i + 1] + margin);
  }
  return b.conv(x, tapsFirst(b, filter), Integers(spatial, 1), window.dilations, groups,
                elementOf(x));
}

Status importConvTranspose(Node& node) {
  enum AutoPad : uint8_t { kNotSet, kValid, kSameUpper, kSameLower };
  Builder& b = node.b;
  HEDDLE_TRY(node.expectSameType({1}));
  const Value filter = node.wide(1);
  HEDDLE_ASSIGN(const Integers sizes, filterSizes(node, node.input(0), filter));
  HEDDLE_ASSIGN(const int64_t groups, groupsOf(node, sizes[0]));
  HEDDLE_ASSIGN(const Value x, withChannels(node, node.wide(0), sizes[0]));
  HEDDLE_ASSIGN(Window window, windowOf(node, {sizes.begin() + 2, sizes.end()}));
  HEDDLE_ASSIGN(const int rule,
                node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
  const size_t spatial = window.taps.size();
  const Integers extra = node.integers("output_padding", Integers(spatial));
  const Integers wanted = node.integers("output_shape");
  if (extra.size() != spatial || (!wanted.empty() && wanted.size() < spatial))
    return invalidArgument("its output_padding and output_shape must be for {} axes", spatial);
  HEDDLE_TRY(checkShape(extra));
  HEDDLE_TRY(checkShape(wanted));
  HEDDLE_TRY(Placement::of(window, shapeOf(x)).status());

  Extents output = shapeOf(x);
  output.back() = sizes[1] * groups;
  for (size_t i = 0; i < spatial; ++i) {
    Expr& extent = output[i + 1];
    HEDDLE_TRY(node.require(extent - 1, "the input is empty"));
    const Expr same = extent * window.strides[i];
    const Expr whole = same - window.strides[i] + window.reach(i) + extra[i];
    if (rule == kValid) window.before[i] = window.after[i] = 0;
    extent = whole - window.before[i] - window.after[i];
    if (wanted.empty() && rule < kSameUpper) continue;
    extent = wanted.empty() ? min(same, whole) : wanted[wanted.size() - spatial + i];
    const std::optional<int64_t> total = max(whole - extent, 0).asConstant();
    if (!total) return unsupported("with an output_shape, its input must have fixed sizes");
    window.before[i] = rule == kSameUpper ? *total / 2 : *total - *total / 2;
  }
  for (const Expr& extent : output) HEDDLE_TRY(node.require(extent, "an output size is negative"));
  HEDDLE_ASSIGN(
      const Value sums,
      groups == 1
          ? convolveTransposed(b, x, swapLastAxes(b, tapsFirst(b, filter)), window,
                               joined({{0}, toExtents(window.before), {0}}), output, elementOf(x))
          : convolveSpread(node, x, filter, window, groups, output));
  return node.set(withBias(node, channelsFirst(b, b.reshape(sums, output))));
}

Status importCausalConv(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.input(0).expectRank(3));
  HEDDLE_TRY(node.expectSameType({1}));
  HEDDLE_ASSIGN(const Integers sizes, filterSizes(node, node.input(0), node.input(1)));
  HEDDLE_ASSIGN(const int activation, node.choice("activation", {"none", "silu", "swish"}));
  const int64_t dilation = node.integer("dilation", 1);
  if (sizes[0] < 1 || sizes[1] != 1 || sizes[2] < 1 || dilation < 1 || dilation > kMaxDimension)
    return invalidArgument("it needs one row of taps for each channel, and a positive dilation");
  const Expr length = node.input(0).dim(2), history = (sizes[2] - 1) * dilation;
  const Extents kept = {node.input(0).dim(0), sizes[0], history};
  HEDDLE_ASSIGN(const Value past, node.has(3) ? shapedInput(node, node.input(3), node.type(), kept)
                                              : zeros(b, kept, elementOf(node.input(0))));
  HEDDLE_ASSIGN(const Value all, concatenate(node, {past, node.input(0)}, 2));
  HEDDLE_TRY(node.set(b.sliceAxis(all, 2, length, history), 1));
  const Value x = channelsLast(b, widened(b, all));
  const Value sums = b.conv(x, tapsFirst(b, node.wide(1)), {1}, {dilation}, sizes[0], elementOf(x));
  HEDDLE_ASSIGN(const Value result, withBias(node, channelsFirst(b, sums)));
  return node.set(b.map(result, [&](Scalar y) { return activation == 0 ? y : y * logistic(y); }));
}

/// A pool's input with its channels last, and where its window stands.
struct Pooling {
  static Result<Pooling> of(Node& node, Value input) {
    if (rankOf(input) < 3) return invalidArgument("its input must have a rank of at least 3");
    const Value x = channelsLast(node.b, widened(node.b, input));
    HEDDLE_ASSIGN(const Placement given,
                  placeWindow(node, node.integers("kernel_shape"), shapeOf(x)));
    Pooling pooling = {x, given, given};
    if (!node.flag("ceil_mode") || given.window.padding != Padding::kGiven) return pooling;
    // The last window may pass the end of the padding, but must start before that padding.
    for (auto [i, stride] : llvm::enumerate(given.window.strides)) {
      const Expr reached = given.low[i + 1] + shapeOf(x)[i + 1];
      const Expr room = reached + given.high[i + 1] - given.window.reach(i);
      const Expr count =
          max(min(ceilDiv(room, stride) + 1, ceilDiv(reached, stride)), given.output[i + 1]);
      pooling.placement.output[i + 1] = count;
      pooling.placement.high[i + 1] += max((count - 1) * stride - room, 0);
    }
    return pooling;
  }

  Value x;
  Placement placement;
  Placement padding;  ///< As the attributes give it, without what ceil_mode adds.
};

/// The row-major offset in `shape` of each tap of each window, as [1, places..., taps, 1], or -1 in
/// the padding. With `isTransposed`, the offsets are column-major.
Value tapOffsets(Builder& b, const Extents& shape, const Placement& placement, bool isTransposed) {
  const Window& window = placement.window;
  const int64_t spatial = std::ssize(window.taps), rank = spatial + 3;
  const Value taps = counting(b, product(toExtents(window.taps)), rank - 2, rank);
  const ArrayRef<Expr> image = ArrayRef(shape).slice(1, spatial);
  Value offsets = sizeValue(b, 0);
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t inner = product(toExtents(ArrayRef(window.taps).drop_front(i + 1))).constant();
    const Expr stride = product(isTransposed ? image.take_front(i) : image.drop_front(i + 1));
    const Values operands = {offsets,
                             counting(b, placement.output[i + 1], i + 1, rank),
                             taps,
                             sizeValue(b, placement.low[i + 1]),
                             sizeValue(b, image[i]),
                             sizeValue(b, stride)};
    offsets = b.map(operands, [&](ArrayRef<Scalar> x) {
      const Scalar at =
          x[1] * window.strides[i] + x[2] / inner % window.taps[i] * window.dilations[i] - x[3];
      return select((x[0] < 0) | (at < 0) | (at >= x[4]), at.like(-1), x[0] + at * x[5]);
    });
  }
  return offsets;
}

/// Where in the whole input, with its channels first, each of `most` first occurs in its window.
Value positionsOfMaxima(Node& node, const Pooling& pooling, Value most) {
  Builder& b = node.b;
  const Extents shape = shapeOf(pooling.x);
  const int64_t axis = rankOf(most) - 1;
  const Expr pixels = product(ArrayRef(shape).drop_front().drop_back());
  Extents flat(axis + 2, 1);
  flat.front() = shape.front();
  flat[axis] = pixels;
  flat.back() = shape.back();
  const Value offsets = tapOffsets(b, shape, pooling.placement, false);
  const Values operands = {b.gather(b.reshape(pooling.x, flat), offsets, {axis}),
                           withUnitAxis(b, most, axis), offsets, b.iota(shapeOf(offsets), axis)};
  const Value candidates = b.map(operands, [](ArrayRef<Scalar> x) {
    return select((x[0] == x[1]) & (x[2] >= 0), x[3], x[3].like(INT32_MAX));
  });
  const Value named = tapOffsets(b, shape, pooling.placement, node.flag("storage_order"));
  const Value inImage =
      withoutAxis(b, b.gather(named, b.reduce(candidates, Combiner::Min, {axis}), {axis}), axis);
  const Values parts = {inImage, counting(b, shape.front(), 0, axis + 1),
                        counting(b, shape.back(), axis, axis + 1), sizeValue(b, shape.back()),
                        sizeValue(b, pixels)};
  return b.map(parts, [&](ArrayRef<Scalar> x) {
    return (x[1] * x[3] + x[2]).to(b.getI64Type()) * x[4].to(b.getI64Type()) +
           x[0].to(b.getI64Type());
  });
}

Status importMaxPool(Node& node) {
  Builder& b = node.b;
  node.ignore({"storage_order"});
  HEDDLE_ASSIGN(const Pooling pooling, Pooling::of(node, node.input(0)));
  const auto flip = [&](Value x) { return flipUnsigned(b, x, node.type()); };
  const Value most = flip(pool(b, flip(pooling.x), Combiner::Max, pooling.placement));
  if (node.wants(1))
    HEDDLE_TRY(node.set(channelsFirst(b, positionsOfMaxima(node, pooling, most)), kInt64, 1));
  return node.set(channelsFirst(b, most));
}

Status importAveragePool(Node& node) { return node.set(averageOver(node, node.input(0))); }

/// The p-th root of what `sum` makes of the p-th powers of the magnitudes.
Result<Value> lpNorm(Node& node, Value x, function_ref<Value(Value)> sum) {
  const int64_t p = node.integer("p", 2);
  if (p < 1) return invalidArgument("p is {}", p);
  const Value powers = node.b.map(
      x, [&](Scalar y) { return p == 2 ? y * y : y.apply<AbsFOp>().apply<PowFOp>(y.like(p)); });
  return node.b.map(sum(powers), [&](Scalar y) {
    return p == 2 ? y.apply<SqrtOp>() : y.apply<PowFOp>(y.like(1.0 / static_cast<double>(p)));
  });
}

Status importLpPool(Node& node) {
  HEDDLE_ASSIGN(const Pooling pooling, Pooling::of(node, node.input(0)));
  HEDDLE_ASSIGN(const Value norms, lpNorm(node, pooling.x, [&](Value x) {
                  return pool(node.b, x, Combiner::Add, pooling.placement);
                }));
  return node.set(channelsFirst(node.b, norms));
}

Axes spatialAxes(Value x) {
  return llvm::to_vector(llvm::seq<int64_t>(std::min<int64_t>(2, rankOf(x)), rankOf(x)));
}

Status importGlobalMaxPool(Node& node) {
  const Value x = node.wide(0);
  return node.set(node.b.reduce(x, Combiner::Max, spatialAxes(x)));
}

Status importGlobalLpPool(Node& node) {
  return node.set(lpNorm(node, node.wide(0),
                         [&](Value x) { return node.b.reduce(x, Combiner::Add, spatialAxes(x)); }));
}

Status importMaxUnpool(Node& node) {
  Builder& b = node.b;
  const Tensor input = node.input(0);
  HEDDLE_ASSIGN(const Window window, windowOf(node, node.integers("kernel_shape")));
  HEDDLE_TRY(input.expectRank(std::ssize(window.taps) + 2));
  Extents shape = input.shape();
  HEDDLE_ASSIGN(const Value given, shapedInput(node, node.input(1), kInt64, shape));
  for (auto [i, stride] : llvm::enumerate(window.strides)) {
    shape[i + 2] =
        (shape[i + 2] - 1) * stride + window.taps[i] - window.before[i] - window.after[i];
    if (!node.has(2)) HEDDLE_TRY(node.require(shape[i + 2], "an output size is negative"));
  }
  if (node.has(2)) {
    HEDDLE_ASSIGN(shape, node.shape(2));
  }
  HEDDLE_ASSIGN(const Value places,
                checkedIndices(node, laidAlong(b, given, 0, 1), product(shape)));
  const Value flat =
      b.scatter(zeros(b, product(shape), elementOf(input)), laidAlong(b, input, 0, 1), places, {0});
  return node.set(b.reshape(flat, shape));
}

Status importCol2Im(Node& node) {
  Builder& b = node.b;
  const Tensor input = node.input(0);
  HEDDLE_TRY(input.expectRank(3));
  HEDDLE_ASSIGN(const Extents image, node.shape(1));
  HEDDLE_ASSIGN(const Extents block, node.shape(2, 1));
  if (image.size() != block.size())
    return invalidArgument("the image and the block differ in rank");
  HEDDLE_ASSIGN(const Window window, windowOf(node, Integers(block.size(), 1)));
  const auto spatial = std::ssize(block);
  Extents places;
  Value offsets = sizeValue(b, 0);
  for (int64_t i = 0; i < spatial; ++i) {
    places.push_back(
        asSymbol(node, max(windowCount(window.before[i] + image[i] + window.after[i], block[i],
                                       window.strides[i], window.dilations[i]),
                           0)));
    const Values operands = {offsets, counting(b, places[i], spatial + i, 2 * spatial),
                             counting(b, block[i], i, 2 * spatial), sizeValue(b, image[i])};
    offsets = b.map(operands, [&](ArrayRef<Scalar> x) {
      const Scalar at = x[1] * window.strides[i] + x[2] * window.dilations[i] - window.before[i];
      return select((x[0] < 0) | (at < 0) | (at >= x[3]), at.like(-1), x[0] * x[3] + at);
    });
  }
  const Expr channels = asSymbol(node, floorDiv(input.dim(1), product(block)));
  const Expr planes = input.dim(0) * channels;
  HEDDLE_TRY(node.requireEqual(input.dim(2), product(places), "the numbers of blocks"));
  HEDDLE_TRY(node.require(kMaxDimension - product(image), "the image has over 2^31 elements"));
  HEDDLE_ASSIGN(const Value terms, node.reshape(widened(b, input), {planes, sizeOf(offsets)}));
  const Value sums = b.scatter(zeros(b, {planes, product(image)}, elementOf(terms)), terms,
                               laidAlong(b, offsets, 1, 2), {1}, Combiner::Add);
  return node.set(b.reshape(sums, joined({{input.dim(0), channels}, image})));
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"AveragePool", importAveragePool, 1, kFloats},
    {"CausalConvWithState", importCausalConv, {2, 4}, kFloats},
    {"Col2Im", importCol2Im, 3, kNumbers},
    {"Conv", importConv, {2, 3}, kFloats},
    {"ConvTranspose", importConvTranspose, {2, 3}, kFloats},
    {"GlobalAveragePool", [](Node& n) { return n.set(spatialMean(n.b, n.input(0))); }, 1, kFloats},
    {"GlobalLpPool", importGlobalLpPool, 1, kFloats},
    {"GlobalMaxPool", importGlobalMaxPool, 1, kFloats},
    {"LpPool", importLpPool, 1, kFloats},
    {"MaxPool", importMaxPool, 1, TypeSet{kFloats, kBytes}},
    {"MaxUnpool", importMaxUnpool, {2, 3}, kFloats},
    {"com.microsoft.FusedConv", importConv, {2, 4}, kFloats},
};
// clang-format on

}  // namespace

Result<Value> convolveChannelsFirst(Node& node, Value input, Value filter, mlir::Type accumulator) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Integers sizes, filterSizes(node, input, filter));
  HEDDLE_ASSIGN(const int64_t groups, groupsOf(node, sizes[0]));
  if (sizes[1] < 1) return invalidArgument("the filter has no channels");
  HEDDLE_ASSIGN(const Value x, withChannels(node, input, sizes[1] * groups));
  HEDDLE_ASSIGN(const Placement placement,
                placeWindow(node, {sizes.begin() + 2, sizes.end()}, shapeOf(x)));
  return channelsFirst(b, convolve(b, x, tapsFirst(b, filter), placement, groups, accumulator));
}

Result<Value> averageOver(Node& node, Value input) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(Pooling pooling, Pooling::of(node, input));
  if (node.flag("count_include_pad")) {
    pooling.x = b.pad(pooling.x, pooling.padding.low, pooling.padding.high);
    for (auto [low, high, counted] :
         llvm::zip_equal(pooling.placement.low, pooling.placement.high, pooling.padding.high)) {
      low = 0;
      high -= counted;
    }
  }
  return channelsFirst(b, averagePool(b, pooling.x, pooling.placement));
}

Value spatialMean(Builder& b, Value input) {
  if (rankOf(input) < 3) return input;
  const Value x = channelsLast(b, widened(b, input));
  const auto axes = llvm::to_vector(llvm::seq<int64_t>(1, rankOf(x) - 1));
  return channelsFirst(
      b, withCount(b, reduceInStages(b, x, Combiner::Add, axes), countAlong(x, axes),
                   [](Scalar sum, Scalar count) { return sum / count.to(sum.element()); }));
}

OperatorRows convolutionOperators() { return kRows; }

}  // namespace heddle::onnx
