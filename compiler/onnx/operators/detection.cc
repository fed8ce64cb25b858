// Operators on boxes.
#include "compiler/onnx/operator_table.h"
#include "compiler/onnx/windows.h"
#include "compiler/operators/base/calls.h"
#include "compiler/operators/nn/resample.h"

namespace heddle::onnx {

namespace {

constexpr int64_t kCorners = 4;

Status importSuppression(Node& node) {
  Builder& b = node.b;
  const Tensor scores = node.input(1);
  HEDDLE_TRY(scores.expectType(kFloat32));
  HEDDLE_TRY(scores.expectRank(3));
  HEDDLE_ASSIGN(Value boxes, node.withShape(node.input(0), {scores.dim(0), scores.dim(2), kCorners},
                                            "the tensor of boxes"));
  if (node.flag("center_point_box")) {
    const auto corner = [&](double side) {
      return b.map(b.sliceAxis(boxes, 2, 0, 2), b.sliceAxis(boxes, 2, 2, 2),
                   [&](Scalar center, Scalar size) { return center + size * side; });
    };
    boxes = b.concat({corner(-0.5), corner(0.5)}, 2);
  }
  llvm::SmallVector<CallInput> inputs = {{boxes, kFloat32}, scores};
  const std::array<mlir::TypedAttr, 3> defaults = {b.getI64IntegerAttr(0), b.getF32FloatAttr(0),
                                                   b.getF32FloatAttr(-INFINITY)};
  for (auto [i, absent] : llvm::enumerate(defaults)) {
    const Tensor given = node.has(i + 2)
                             ? node.input(i + 2)
                             : tensorOf(b.splat({}, absent), i == 0 ? kInt64 : kFloat32);
    HEDDLE_TRY(given.expectType(i == 0 ? kInt64 : kFloat32));
    HEDDLE_ASSIGN(const Value limit, node.reshape(given, {}));
    inputs.emplace_back(limit, given.type());
  }
  return node.set(
      createCall(b, calls::kSelectBoxes, inputs, {{kInt64, {node.newSymbol(), 3}}}).getResult(0),
      kInt64);
}

Status importRoiAlign(Node& node) {
  Builder& b = node.b;
  const Tensor input = node.input(0);
  HEDDLE_TRY(input.expectRank(4));
  if (node.text("mode", "avg") != "avg") return unsupported("its mode must be avg");
  HEDDLE_ASSIGN(const int isOld,
                node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}));
  const bool isShifted = !isOld && node.opset() >= 16;
  const int64_t ratio = node.integer("sampling_ratio");
  const float scale = node.real("spatial_scale", 1);
  const Shape bins = {node.integer("output_height", 1), node.integer("output_width", 1)};
  HEDDLE_TRY(checkShape(Shape{bins[0], bins[1], ratio, ratio}));
  HEDDLE_TRY(node.require(min(sizeOf(input) - 1, kMaxDimension - sizeOf(input)),
                          "its input is empty or too large"));
  const Expr count = sizeOf(node.input(2));
  HEDDLE_ASSIGN(const Value boxes,
                shapedInput(node, node.input(1), node.type(), {count, kCorners}));
  HEDDLE_TRY(node.input(2).expectType(kInt64));
  HEDDLE_ASSIGN(const Value images, checkedIndices(node, node.input(2), input.dim(0)));

  // The samples are [boxes, bins down, samples down, bins across, samples across]. All boxes have
  // as many as the largest, and those that a box lacks get no weight.
  const Value x = channelsLast(b, widened(b, input));
  Extents shape = {count};
  Values coordinates;
  Value weights = b.splat({}, b.getFloatAttr(elementOf(x), 1));
  for (const int64_t axis : {0, 1}) {
    const auto edge = [&](int64_t i) {
      return b.map(laidAlong(b, b.sliceAxis(boxes, 1, i, 1), 0, 5),
                   [&](Scalar y) { return widenFloat(y) * scale - (isShifted ? 0.5 : 0); });
    };
    const Value start = edge(1 - axis);
    const Value bin = b.map(start, edge(3 - axis), [&](Scalar low, Scalar high) {
      return (isShifted ? high - low : maximum(high - low, 1)) / bins[axis];
    });
    const Value taken = b.map(bin, [&](Scalar size) {
      return ratio > 0 ? size.like(ratio) : size.apply<mlir::math::CeilOp>();
    });
    const Expr most =
        ratio > 0 ? Expr(ratio)
                  : node.defineDim(b.map(b.reduce(taken, Combiner::Max, {0}), [&](Scalar n) {
                      return maximum(n, 0).to(b.getI64Type());
                    }));
    shape.append({bins[axis], most});
    const Value sample = b.convert(counting(b, most, 2 * axis + 2, 5), elementOf(x));
    const Value at = b.map({start, bin, taken, sample, counting(b, bins[axis], 2 * axis + 1, 5)},
                           [](ArrayRef<Scalar> y) {
                             return y[0] + y[4].to(y[0].element()) * y[1] +
                                    (y[3] + 0.5) * y[1] / maximum(y[2], 1);
                           });
    const Value extent = b.convert(sizeValue(b, input.dim(axis + 2)), elementOf(x));
    weights = b.map({weights, at, extent, sample, taken}, [](ArrayRef<Scalar> y) {
      return select((y[1] >= -1) & (y[1] <= y[2]) & (y[3] < y[4]), y[0] / y[4], y[0].like(0));
    });
    coordinates.push_back(at);
  }
  // The batch is one more axis of the image, on which the positions are whole.
  coordinates.insert(coordinates.begin(), laidAlong(b, b.convert(images, elementOf(x)), 0, 5));
  for (Value& coordinate : coordinates)
    coordinate = laidAlong(b, b.broadcast(coordinate, shape), 1, 2);
  const Value samples = input.dim(0) == 1
                            ? samplePoints(b, x, ArrayRef(coordinates).drop_front(), {})
                            : samplePoints(b, withUnitAxis(b, x, 0), coordinates, {});
  const Value terms = b.map(b.reshape(samples, joined({shape, input.dim(1)})),
                            withUnitAxis(b, weights, 5), std::multiplies<>());
  return node.set(channelsFirst(b, b.reshape(b.reduce(terms, Combiner::Add, {2, 4}),
                                             {count, bins[0], bins[1], input.dim(1)})));
}

constexpr OperatorRow kRows[] = {
    {"NonMaxSuppression", importSuppression, {2, 5}, kFloat32},
    {"RoiAlign", importRoiAlign, 3, kFloats, "Averages only"},
};

}  // namespace

OperatorRows detectionOperators() { return kRows; }

}  // namespace heddle::onnx
