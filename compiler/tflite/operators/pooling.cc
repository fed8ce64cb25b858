// Pooling over height and width.
#include "compiler/tflite/activation.h"
#include "compiler/tflite/custom_options.h"
#include "compiler/tflite/fixed_point.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/summation.h"
#include "compiler/tflite/window.h"

namespace heddle::import {

using namespace mlir;

namespace {

struct Pool {
  Window window;
  Placement placement;
  Limits limits;
  /// For a quantized pool, which keeps its input's scale whatever the output declares.
  Interval bounds;

  static Result<Pool> of(Node& node, const Window& window, Activation activation) {
    HEDDLE_TRY(node.expectRank(0, 4));
    HEDDLE_TRY(node.expectOutputType(node.input(0).type()));
    HEDDLE_ASSIGN(Placement placement, Placement::of(node, window, node.input(0).shape()));
    Pool pool{window, std::move(placement), Limits::of(activation), rangeOf(node.output().type)};
    if (isQuantized(node.output())) {
      HEDDLE_ASSIGN(const Affine output, Affine::of(node.output()));
      pool.bounds = pool.limits.in(output);
    }
    return pool;
  }

  static Result<Pool> of(Node& node) {
    const auto& options = node.options<schema::Pool2DOptions>();
    const Window window{{options.filter_height(), options.filter_width()},
                        {options.stride_h(), options.stride_w()},
                        {1, 1},
                        options.padding()};
    return of(node, window, options.fused_activation_function());
  }

  Value padded(Builder& b, Value x, Combiner combiner) const {
    return b.pad(x, placement.low, placement.high, graph::identityOf(combiner, elementOf(x)));
  }

  Value combine(Builder& b, Value x, Combiner combiner) const {
    x = padded(b, x, combiner);
    const Integers& taps = window.taps;
    if (shapeOf(x)[1] == taps[0] && shapeOf(x)[2] == taps[1]) {
      return reduceInStages(b, x, combiner, {1, 2});
    }
    return placement.respell(b, b.pool(x, combiner, {1, taps[0], taps[1], 1},
                                       {1, window.strides[0], window.strides[1], 1}, {1, 1, 1, 1}));
  }

  /// Gives `finish` each window's sum, and how many elements of the input it covers.
  Value average(Builder& b, Value x, function_ref<Scalar(Scalar, Scalar)> finish) const {
    const Value sums = combine(b, x, Combiner::Add);
    if (!placement.isPadded()) {
      const int64_t count = window.taps[0] * window.taps[1];
      return b.map(sums, [&](Scalar sum) { return finish(sum, sum.like(count)); });
    }
    const Value ones = b.splat({1, shapeOf(x)[1], shapeOf(x)[2], 1}, b.getOneAttr(elementOf(x)));
    return b.map(sums, combine(b, ones, Combiner::Add), finish);
  }
};

Status averagePool(Node& node) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Pool pool, Pool::of(node));
  const Tensor& input = node.input(0);
  const Type stored = elementOf(input);
  if (kFloats.contains(input.type())) {
    return node.setOutput(pool.average(
        b, b.convert(input, b.getF32Type()),
        [&](Scalar sum, Scalar count) { return pool.limits.apply(sum / count).to(stored); }));
  }
  const int64_t taps = pool.window.taps[0] * pool.window.taps[1];
  const Type accumulator = sumType(b, taps, bitsOf(input.type()));
  const Value wide = b.map(input, [&](Scalar x) { return convert(x, input.type(), accumulator); });
  return node.setOutput(pool.average(b, wide, [&](Scalar sum, Scalar count) {
    const auto [low, high] = pool.bounds;
    if (node.exact() || accumulator.isInteger(64)) {
      return clamp(select(sum > 0, sum + count / 2, sum - count / 2) / count, low, high).to(stored);
    }
    // A quarter moves ties away from zero, and moves nothing else past one.
    const Scalar total = sum.to(b.getF32Type());
    const Scalar nudged = total + total.like(0.25).apply<math::CopySignOp>(total);
    return (nudged * (1 / count.to(b.getF32Type()))).quantize(stored, 0, low, high);
  }));
}

Status l2Pool(Node& node) {
  HEDDLE_ASSIGN(const Pool pool, Pool::of(node));
  const Value squares = node.b.map(node.input(0), [](Scalar x) { return x * x; });
  return node.setOutput(pool.average(node.b, squares, [&](Scalar sum, Scalar count) {
    return pool.limits.apply((sum / count).apply<math::SqrtOp>());
  }));
}

Status maxPool(Node& node) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Pool pool, Pool::of(node));
  const ElementType type = node.input(0).type();
  const Value most =
      flipUnsigned(b, pool.combine(b, flipUnsigned(b, node.input(0), type), Combiner::Max), type);
  if (std::isinf(pool.limits.low)) return node.setOutput(most);
  return node.setOutput(b.map(most, [&](Scalar x) {
    if (x.isFloat()) return pool.limits.apply(x);
    return clamp(convert(x, type, b.getI32Type()), pool.bounds.low, pool.bounds.high)
        .to(x.element());
  }));
}

// MediaPipe's pair of operators passes each maximum's row-major position in its window, as a float.

Result<Window> mediaPipeWindow(const Node& node, Activation* activation = nullptr) {
  HEDDLE_ASSIGN(const auto options, MediaPipeOptions<6>::of(node));
  const auto& [padding, strideX, strideY, width, height, fused] = options.fields;
  if (activation) *activation = static_cast<Activation>(fused);
  if (int64_t{width} * height > 1 << 16)
    return unsupported("its window is {} by {}", height, width);
  return Window{{height, width}, {strideY, strideX}, {1, 1}, options.padding()};
}

/// The coordinate along `axis`, in the padded image, of the taps at `positions`.
Value coordinateOf(Builder& b, const Window& window, Value positions, int64_t axis) {
  return b.map(b.iota(shapeOf(positions), axis), positions, [&](Scalar place, Scalar position) {
    const int64_t width = window.taps[1];
    return place * window.strides[axis - 1] + (axis == 1 ? position / width : position % width);
  });
}

Status maxPoolingWithArgmax(Node& node) {
  Builder& b = node.b;
  Activation activation{};
  HEDDLE_ASSIGN(const Window window, mediaPipeWindow(node, &activation));
  HEDDLE_ASSIGN(const Pool pool, Pool::of(node, window, activation));
  const Extents& output = pool.placement.output;
  const int64_t taps = window.taps[0] * window.taps[1];

  const Value positions = b.iota({1, output[1], output[2], taps, 1}, 3);
  const Value padded = pool.padded(b, node.input(0), Combiner::Max);
  Extents shape = shapeOf(padded);
  shape.insert(shape.end() - 1, 1);
  const Value patches = b.gather(
      b.reshape(padded, shape),
      {coordinateOf(b, window, positions, 1), coordinateOf(b, window, positions, 2)}, {1, 2});
  const Value most = b.reduce(patches, Combiner::Max, {3});
  const Value candidates = b.map({patches, most, positions}, [&](ArrayRef<Scalar> x) {
    return select(x[0] == x[1], x[2], x[2].like(taps - 1));
  });
  const Value first = b.reshape(b.reduce(candidates, Combiner::Min, {3}), output);
  // The tenth is MediaPipe's own guard against rounding down.
  return node.setOutputs(
      {b.map(b.reshape(most, output), [&](Scalar x) { return pool.limits.apply(x); }),
       b.map(first, [&](Scalar x) { return x.to(b.getF32Type()) + 0.1F; })});
}

Status maxUnpooling(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectRank(0, 4));
  HEDDLE_TRY(node.expectType(1, kFloat32));
  HEDDLE_ASSIGN(const Window window, mediaPipeWindow(node));
  Extents shape = node.input(0).shape();
  HEDDLE_ASSIGN(const Value marks, node.withShape(node.input(1), shape, "the list of positions"));
  for (const int64_t axis : {1, 2}) shape[axis] *= window.taps[axis - 1];
  HEDDLE_TRY(Placement::of(node, window, shape).status());
  if (window.strides != window.taps) return unsupported("its strides must equal its window");
  const Value positions = b.convert(marks, b.getI32Type());
  return node.setOutput(b.scatter(
      b.splat(shape, b.getF32FloatAttr(0)), node.input(0),
      {coordinateOf(b, window, positions, 1), coordinateOf(b, window, positions, 2)}, {1, 2}));
}

constexpr TypeSet kPooledTypes = {kFloat32, kFloat16, kQuantized};

constexpr OperatorRow kPoolingRows[] = {
    {"AVERAGE_POOL_2D", averagePool, 1, kPooledTypes},
    {"L2_POOL_2D", l2Pool, 1, kFloat32},
    {"MAX_POOL_2D", maxPool, 1, kPooledTypes},
    {"MaxPoolingWithArgmax2D", maxPoolingWithArgmax, 1, kFloat32, 2},
    {"MaxUnpooling2D", maxUnpooling, 2, kFloat32, 1, 0, "The strides must equal the window."},
};

}  // namespace

OperatorRows poolingOperators() { return kPoolingRows; }

}  // namespace heddle::import
