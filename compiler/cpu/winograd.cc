#include "compiler/cpu/winograd.h"

#include "compiler/constants/constants.h"
#include "compiler/cpu/loop_nest.h"
#include "compiler/cpu/magnitude.h"
#include "compiler/dialects/cpu/dialect.h"
#include "compiler/dialects/graph/builder.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr int64_t kTaps = 3;
// For the cost model: bytes of weights that memory delivers in a cycle, and cycles to transform,
// store and reload one vector of a tile.
constexpr double kMemoryBytesPerCycle = 5;
constexpr double kTransformCycles = 7;

/// Row-major matrices: outputs = `output` * ((`filter` * taps) . (`input` * inputs)).
struct ToomCook {
  int64_t size;  ///< Inputs in a tile, along one axis.
  std::vector<double> input, filter, output;

  int64_t outputs() const { return size - kTaps + 1; }
};

/// From evaluating polynomials at `points` and at infinity.
ToomCook toomCook(ArrayRef<double> points) {
  ToomCook result{std::ssize(points) + 1};
  for (int64_t row = 0; row < result.size; ++row) {
    const bool isFinite = row < std::ssize(points);
    // The polynomial that vanishes at all the other points, and its value at this one.
    std::vector<double> coefficients(result.size);
    coefficients[0] = 1;
    double value = 1;
    for (auto [index, point] : llvm::enumerate(points)) {
      if (std::cmp_equal(index, row)) continue;
      for (int64_t power = result.size - 1; power >= 0; --power) {
        coefficients[power] =
            (power > 0 ? coefficients[power - 1] : 0) - point * coefficients[power];
      }
      if (isFinite) value *= points[row] - point;
    }
    llvm::append_range(result.input, coefficients);
    for (int64_t tap = 0; tap < kTaps; ++tap)
      result.filter.push_back(isFinite ? std::pow(points[row], tap) / value : tap == kTaps - 1);
  }
  for (int64_t row = 0; row < result.outputs(); ++row) {
    for (const double point : points) result.output.push_back(std::pow(point, row));
    result.output.push_back(row == result.outputs() - 1);
  }
  return result;
}

/// With points 0 and +-1, twice the filter's matrix is whole, so integer results come out 4 times
/// too large. Tile transforms grow the input 4 times, and the filter 9 times.
bool isExactOnIntegers(ConvOp op) {
  const int64_t input = magnitudeOf(op.getInput());
  const int64_t filter = magnitudeOf(op.getFilter());
  const double depth = product(ArrayRef<Expr>(shapeOf(op.getFilter())).drop_back()).constant();
  return elementOf(op).isInteger(32) && 4 * input <= INT16_MAX && 9 * filter <= INT16_MAX &&
         4 * depth * input * filter <= INT32_MAX;
}

/// With tiles of `outputs` x `outputs`, or directly for 1.
double estimateCycles(ConvOp op, int64_t outputs, const Target& target) {
  const Extents shape = shapeOf(op.getType());
  const bool isInteger = elementOf(op).isInteger();
  const double channels = shapeOf(op.getInput()).back().constant();
  const double features = llvm::alignTo(shape.back().constant(), target.lanes());
  const double products = (outputs + kTaps - 1) * (outputs + kTaps - 1);
  const double tiles = shape[0].asConstant().value_or(1) * likelySize(ceilDiv(shape[1], outputs)) *
                       likelySize(ceilDiv(shape[2], outputs));
  const double weights = products * channels * features;
  const double multiplying = tiles * weights / (target.lanes() * (isInteger ? 3 : 2));
  const double fetching = weights * (!isInteger ? 4 : outputs > 1 ? 2 : 1) / kMemoryBytesPerCycle;
  const double transforming =
      outputs > 1 ? tiles * products * (channels + features) / target.lanes() * kTransformCycles
                  : 0;
  return std::max(multiplying, fetching) + transforming;
}

Value transformFilter(graph::Builder& builder, Value filter, const ToomCook& matrices) {
  const bool isInteger = elementOf(filter).isInteger();
  std::vector<double> both;
  for (int64_t product = 0; product < matrices.size * matrices.size; ++product) {
    for (int64_t tap = 0; tap < kTaps * kTaps; ++tap) {
      both.push_back(matrices.filter[product / matrices.size * kTaps + tap / kTaps] *
                     matrices.filter[product % matrices.size * kTaps + tap % kTaps] *
                     (isInteger ? 4 : 1));
    }
  }
  const Type element = isInteger ? builder.getI16Type() : elementOf(filter);
  const Extents shape = shapeOf(filter);
  const Value matrix = builder.constantOf<double>({matrices.size * matrices.size, kTaps * kTaps},
                                                  builder.getF64Type(), both);
  const Value taps =
      builder.reshape(builder.convert(filter, element), {kTaps * kTaps, shape[2] * shape[3]});
  return builder.reshape(builder.contract(builder.convert(matrix, element), taps, element),
                         {matrices.size, matrices.size, shape[2], shape[3]});
}

Value convolve(ConvOp op, const ToomCook& matrices) {
  graph::Builder builder(op.getLoc(), op.getOperation());
  const Extents shape = shapeOf(op.getType());
  const Type accumulator = elementOf(op);
  const int64_t outputs = matrices.outputs();
  const int64_t size = matrices.size;
  const Expr down = ceilDiv(shape[1], outputs);
  const Expr across = ceilDiv(shape[2], outputs);
  const auto transform = [&](Value image, ArrayRef<double> matrix, int64_t stride) -> Value {
    const int64_t rows = std::ssize(matrix) / size;
    return TileTransformOp::create(
        builder,
        tensorType({shape[0], down, across, rows, rows, shapeOf(image).back()}, elementOf(image)),
        image, matrix, stride);
  };

  Value x =
      builder.convert(op.getInput(), accumulator.isInteger() ? builder.getI16Type() : accumulator);
  x = builder.pad(x, Extents(4), {0, down * outputs - shape[1], across * outputs - shape[2], 0});
  x = builder.transpose(transform(x, matrices.input, outputs), {3, 4, 0, 1, 2, 5});
  x = builder.contract(x, transformFilter(builder, op.getFilter(), matrices), accumulator);
  x = builder.reshape(builder.transpose(x, {2, 3, 0, 4, 1, 5}),
                      {shape[0], down * size, across * size, shape[3]});
  x = builder.transpose(transform(x, matrices.output, size), {0, 1, 3, 2, 4, 5});
  x = builder.reshape(x, {shape[0], down * outputs, across * outputs, shape[3]});
  if (accumulator.isInteger()) x = builder.map(x, [](Scalar sum) { return sum >> 2; });
  return builder.slice(x, Extents(4), shape);
}

}  // namespace

void rewriteAsWinograd(ConvOp op, const Target& target) {
  const Extents filter = shapeOf(op.getFilter());
  static constexpr std::array<int64_t, 2> kOnes = {1, 1};
  const ArrayRef<int64_t> ones = kOnes;
  if (op.getGroups() != 1 || op.getStrides() != ones || op.getDilations() != ones ||
      filter[0] != kTaps || filter[1] != kTaps || !shapeOf(op.getInput()).back().isConstant() ||
      !shapeOf(op.getType()).back().isConstant() || filter[3].constant() < 2 * target.lanes() ||
      !ConstantAnalysis().isFolded(op.getFilter()) ||
      !(elementOf(op).isF32() || isExactOnIntegers(op))) {
    return;
  }
  // A margin, for what the model leaves out.
  double least = 0.85 * estimateCycles(op, 1, target);
  std::optional<ToomCook> best;
  // The larger tile's points lose far fewer digits than the textbook 1 and 2.
  for (const ToomCook& candidate :
       {toomCook({0, 1, -1}), toomCook({0, 0.625, -0.625, 1.5, -1.5})}) {
    const double cycles = estimateCycles(op, candidate.outputs(), target);
    if (cycles < least && (candidate.outputs() == 2 || elementOf(op).isF32()))
      std::tie(least, best) = std::pair(cycles, candidate);
  }
  if (!best) return;
  op.replaceAllUsesWith(convolve(op, *best));
  op.erase();
}

}  // namespace heddle::cpu
