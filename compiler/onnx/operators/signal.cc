// Fourier transforms, their windows, and mel filters.
#include <numbers>

#include "compiler/onnx/operator_table.h"
#include "compiler/operators/elementwise/scalars.h"

namespace heddle::onnx {

using namespace mlir::math;

namespace {

constexpr int64_t kLongestTransform = 1 << 24;

/// The last axis of a signal holds one part, or two.
Result<Value> signalOf(Node& node, int64_t leastRank) {
  const Tensor input = node.input(0);
  HEDDLE_TRY(input.expectRank(leastRank, kMaxRank));
  if (input.shape().back() != 1 && input.shape().back() != 2)
    return invalidArgument("the last size of its input must be 1 or 2");
  return widened(node.b, input);
}

Result<int64_t> fixedLength(const Expr& length) {
  if (length.isConstant() && length.constant() > 0 && length.constant() <= kLongestTransform)
    return length.constant();
  return unsupported("its length, {}, must be fixed, and from 1 to 2^24", length);
}

Value conjugate(Builder& b, Value x) {
  return b.map(x, b.iota({shapeOf(x).back()}, 0),
               [](Scalar y, Scalar part) { return select(part == 0, y, -y); });
}

Status importDft(Node& node) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(Value x, signalOf(node, 2));
  const int64_t rank = rankOf(x), along = rank - 2;
  HEDDLE_ASSIGN(const Expr given, node.has(2)
                                      ? node.size(2)
                                      : Expr(node.integer("axis", node.opset() < 20 ? 1 : -2)));
  if (!given.isConstant()) return unsupported("its axis must be a constant");
  HEDDLE_ASSIGN(const int64_t axis, checkedAxis(given.constant(), rank));
  if (axis > along) return invalidArgument("its axis holds the parts of complex numbers");
  const bool isInverse = node.flag("inverse"), isHalf = node.flag("onesided");
  x = moveAxis(b, x, axis, along);
  const Expr extent = shapeOf(x)[along];
  HEDDLE_ASSIGN(const Expr wanted, node.has(1)          ? node.size(1, 1)
                                   : isInverse&& isHalf ? 2 * (extent - 1)
                                                        : extent);
  HEDDLE_ASSIGN(const int64_t length, fixedLength(wanted));
  const auto resized = [&](int64_t size) {
    const Expr kept = min(extent, size);
    return b.padAxis(b.sliceAxis(x, along, 0, kept), along, 0, size - kept);
  };
  const int64_t bins = isHalf ? length / 2 + 1 : length;
  if (!isInverse) return node.set(moveAxis(b, b.fft(resized(length), bins), along, axis));
  x = resized(bins);
  if (isHalf)
    x = b.concat({x, conjugate(b, b.reverse(b.sliceAxis(x, along, 1, length - bins), along))},
                 along);
  x = b.map(conjugate(b, b.fft(conjugate(b, x), length)), [&](Scalar y) { return y / length; });
  return node.set(moveAxis(b, isHalf ? b.sliceAxis(x, rank - 1, 0, 1) : x, along, axis));
}

Status importStft(Node& node) {
  Builder& b = node.b;
  const Tensor input = node.input(0);
  HEDDLE_TRY(input.expectRank(2, 3));
  HEDDLE_ASSIGN(const Value x,
                input.rank() == 2 ? withUnitAxis(b, widened(b, input), 2) : signalOf(node, 3));
  HEDDLE_ASSIGN(const Expr step, node.size(1, 1));
  HEDDLE_ASSIGN(const Expr wanted, node.has(2)   ? sizeOf(node.input(2))
                                   : node.has(3) ? node.size(3, 1)
                                                 : input.dim(1));
  HEDDLE_ASSIGN(const int64_t length, fixedLength(wanted));
  HEDDLE_TRY(node.require(input.dim(1) - length, "the signal is shorter than a frame"));
  const Value places = b.map({counting(b, floorDiv(input.dim(1) - length, step) + 1, 1, 4),
                              sizeValue(b, step), counting(b, length, 2, 4)},
                             [](ArrayRef<Scalar> y) { return y[0] * y[1] + y[2]; });
  Value frames = b.gather(withUnitAxis(b, x, 1), places, {2});
  if (node.has(2)) {
    HEDDLE_TRY(node.expectSameType({2}));
    frames = b.map(frames, laidAlong(b, node.wide(2), 2, 4), std::multiplies<>());
  }
  return node.set(b.fft(frames, node.flag("onesided", true) ? length / 2 + 1 : length));
}

Status setNumbers(Node& node, Value reals) {
  HEDDLE_ASSIGN(const ElementType type, node.elementType("output_datatype", kFloat32));
  if (!kNumbers.contains(type)) return unsupported("it cannot give {}", nameOf(type));
  return node.set(node.b.map(reals, [&](Scalar x) { return castTo(x, kFloat64, type); }), type);
}

/// a0 - a1 cos(t) + a2 cos(2t), over one period.
Status setCosineWindow(Node& node, double a0, double a1, double a2) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Expr size, node.size(0, 0));
  const Value period = sizeValue(b, node.flag("periodic", true) ? size : size - 1);
  return setNumbers(node, b.map(b.iota({size}, 0), period, [&](Scalar i, Scalar n) {
    const Scalar t = i.to(b.getF64Type()) * (2 * std::numbers::pi) / n.to(b.getF64Type());
    return a0 - a1 * t.apply<CosOp>() + a2 * (2 * t).apply<CosOp>();
  }));
}

Status importHamming(Node& node) {
  if (node.opset() < 29) return setCosineWindow(node, 25.0 / 46, 21.0 / 46, 0);
  return setCosineWindow(node, node.real("alpha", 0.54F), node.real("beta", 0.46F), 0);
}

Status importMelWeights(Node& node) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Expr bands, node.size(0, 0));
  HEDDLE_ASSIGN(const Expr length, node.size(1, 0));
  Values given;
  for (size_t i = 0; i < node.inputCount(); ++i) {
    HEDDLE_TRY(node.input(i).expectType(kNumbers));
    HEDDLE_ASSIGN(given.emplace_back(), node.reshape(b.convert(node.input(i), b.getF64Type()), {}));
  }
  given.push_back(counting(b, bands + 2, 1, 2));
  // The bins of the triangles' corners, which are evenly spaced in log(1 + hertz / 700).
  const Value corners = b.map(given, [&](ArrayRef<Scalar> x) {
    const Scalar low = (x[3] / 700).apply<Log1pOp>(), high = (x[4] / 700).apply<Log1pOp>();
    const Scalar hertz =
        700 * (low + x[5].to(b.getF64Type()) * (high - low) / (x[0] + 2)).apply<ExpM1Op>();
    return ((x[1] + 1) * hertz / x[2]).apply<FloorOp>();
  });
  Values operands = {b.convert(counting(b, floorDiv(length, 2) + 1, 0, 2), b.getF64Type())};
  for (const int64_t corner : {0, 1, 2}) operands.push_back(b.sliceAxis(corners, 1, corner, bands));
  return setNumbers(node, b.map(operands, [](ArrayRef<Scalar> x) {
    const Scalar side =
        select(x[0] < x[2], (x[0] - x[1]) / (x[2] - x[1]), (x[3] - x[0]) / (x[3] - x[2]));
    return select(x[0] == x[2], side.like(1), maximum(side, 0));
  }));
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"BlackmanWindow", [](Node& n) { return setCosineWindow(n, 0.42, 0.5, 0.08); }, 1, kIndices},
    {"DFT", importDft, {1, 3}, kShortFloats, "The length and the axis are constants"},
    {"HammingWindow", importHamming, 1, kIndices},
    {"HannWindow", [](Node& n) { return setCosineWindow(n, 0.5, 0.5, 0); }, 1, kIndices},
    {"MelWeightMatrix", importMelWeights, 5, kIndices},
    {"STFT", importStft, {2, 4}, kShortFloats, "A frame's length is a constant"},
};
// clang-format on

}  // namespace

OperatorRows signalOperators() { return kRows; }

}  // namespace heddle::onnx
