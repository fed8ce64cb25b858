#include "compiler/cpu/pack/winograd.h"

#include "compiler/constants/per_device.h"
#include "compiler/cpu/vector/gemm_tile.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/dialects/cpu/dialect.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/nests/value_range.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr int64_t kTaps = 3;
// For the cost model: bytes of weights that memory delivers in a cycle, and cycles to transform,
// store and reload one vector of a tile.
constexpr double kMemoryBytesPerCycle = 5;
constexpr double kTransformCycles = 7;
// A tile's rounding errors follow its largest input. That may be this many times a window's own.
constexpr double kWidestRange = 32;
// How far one feature's shares of the channels' largest weights may lie apart.
constexpr double kWidestShares = 64;
// With fewer channels to speak for every feature, most tiles would be convolved directly.
constexpr double kLeastTrustedShare = 0.25;

Scalar magnitude(Scalar x) { return x.apply<math::AbsFOp>(); }

/// Row-major matrices: outputs = `output` * ((`filter` * taps) . (`input` * inputs)).
struct ToomCook {
  int64_t size;  ///< Inputs in a tile, along one axis.
  std::vector<double> input, filter, output;
  /// How many times too large the outputs come out, along one axis.
  int64_t scale = 1;

  int64_t outputs() const { return size - kTaps + 1; }
};

/// From evaluating polynomials at `points` and at infinity. The divisions that interpolation needs
/// go into the filter's matrix, or, to keep all entries `whole`, into a common scale.
ToomCook toomCook(ArrayRef<double> points, bool whole) {
  ToomCook result{std::ssize(points) + 1};
  SmallVector<double> divisors;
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
    divisors.push_back(whole ? value : 1);
    result.scale = std::lcm(result.scale, std::llround(divisors.back()));
    for (int64_t tap = 0; tap < kTaps; ++tap)
      result.filter.push_back(isFinite ? std::pow(points[row], tap) / (whole ? 1 : value)
                                       : tap == kTaps - 1);
  }
  for (int64_t row = 0; row < result.outputs(); ++row) {
    for (auto [point, divisor] : llvm::zip(points, divisors))
      result.output.push_back(std::pow(point, row) * result.scale / divisor);
    result.output.push_back(row == result.outputs() - 1 ? result.scale : 0);
  }
  return result;
}

/// How much applying `matrix` from both sides can grow a value.
double growthOf(ArrayRef<double> matrix, size_t columns) {
  double most = 0;
  for (; !matrix.empty(); matrix = matrix.drop_front(columns)) {
    double sum = 0;
    for (const double entry : matrix.take_front(columns)) sum += std::abs(entry);
    most = std::max(most, sum);
  }
  return most * most;
}

/// Both sides must fit 16 bits after their transforms. Sums may wrap: modulo 2^32 the scale's odd
/// part divides out, and only its factors of two cost bits of the result.
bool isExactOnIntegers(ConvOp op, const ToomCook& matrices) {
  if (growthOf(matrices.input, matrices.size) * magnitudeOf(op.getInput()) > INT16_MAX ||
      growthOf(matrices.filter, kTaps) * magnitudeOf(op.getFilter()) > INT16_MAX) {
    return false;
  }
  const int64_t limit = INT32_MAX >> 2 * std::countr_zero<uint64_t>(matrices.scale);
  const int64_t depth = product(ArrayRef<Expr>(shapeOf(op.getFilter())).drop_back()).constant();
  return 1.0 * depth * magnitudeOf(op.getInput()) * magnitudeOf(op.getFilter()) <= limit ||
         magnitudeOfSums(rangeOf(op.getInput()), op.getFilter()) <= limit;
}

/// Whether some feature's plain sums would often be exact, where a tile's are not: its weights are
/// whole numbers or short binary fractions, or so many are zero that it sees only a part of a
/// window.
bool hasExactFeature(ArrayRef<double> weights, size_t features) {
  constexpr int kFractionBits = 12;
  double largest = 0;
  for (const double weight : weights) largest = std::max(largest, std::abs(weight));
  if (largest == 0 || std::isinf(largest)) return true;
  const double unit = std::ldexp(1, kFractionBits - std::min(std::ilogb(largest), 0));
  const size_t depth = weights.size() / features;
  std::vector<size_t> zeros(features);
  std::vector<uint8_t> isWhole(features, 1);
  for (; !weights.empty(); weights = weights.drop_front(features)) {
    for (auto [weight, count, whole] : llvm::zip(weights, zeros, isWhole)) {
      count += weight == 0 ? 1 : 0;
      if (whole != 0 && weight * unit != std::trunc(weight * unit)) whole = 0;
    }
  }
  return llvm::any_of(llvm::seq(features), [&](size_t feature) {
    return zeros[feature] < depth && (isWhole[feature] != 0 || 3 * zeros[feature] >= depth);
  });
}

/// For each channel of a float filter.
struct ChannelWeights {
  Value largest;
  /// How much of that every feature can be said to give the channel, from 0 to 1. A large channel
  /// that a feature ignores must not hide an outlier in one that it reads.
  Value trust;
  /// Of the channels, those with full trust, on the device that has the fewest.
  double trustedShare = 1;

  /// No channel counts for less than `floor` of the filter's largest weight.
  ChannelWeights(ConvOp op, double floor) {
    // With at least this weight, a channel is tested for overflow even if it has none.
    constexpr double kLeastWeight = 0x1p-30;
    graph::Builder builder(op.getLoc(), op.getOperation());
    const Value pairs =
        builder.reduce(builder.map(op.getFilter(), magnitude), Combiner::Max, {0, 1});
    largest = builder.reduce(pairs, Combiner::Max, {3});
    largest = builder.map(largest, builder.reduce(largest, Combiner::Max, {2}),
                          [&](Scalar weight, Scalar most) {
                            return maximum(maximum(weight, most * floor), kLeastWeight);
                          });
    const Value shares = builder.map(pairs, largest, std::divides<Scalar>());
    trust = builder.map(shares, builder.reduce(shares, Combiner::Max, {2}),
                        [](Scalar share, Scalar most) {
                          const Scalar raised = share * kWidestShares;
                          return select(raised < most, raised / most, share.like(1));
                        });
    trust = builder.reduce(trust, Combiner::Min, {3});
    evaluatePerDevice(trust, [&](const HostTensor& tensor, ArrayRef<size_t>) {
      const auto values = tensor.reals();
      trustedShare = std::min(trustedShare, 1.0 * llvm::count(values, 1) / values.size());
    });
  }
};

bool keepsAccuracy(ConvOp op, const ToomCook& matrices) {
  if (elementOf(op).isInteger()) return isExactOnIntegers(op, matrices);
  bool loses = false;
  evaluatePerDevice(op.getFilter(), [&](const HostTensor& filter, ArrayRef<size_t>) {
    loses |= hasExactFeature(filter.reals(), filter.type.getShape().back());
  });
  return !loses;
}

/// Flags the tiles of `padded` that hold a number which is not finite, or which would drown what
/// one of their windows holds. A window of zeros is drowned by anything.
Value findWideTiles(graph::Builder& builder, ConvOp op, const ChannelWeights& channels,
                    Value padded, int64_t outputs) {
  // Below this no transform overflows.
  constexpr double kLargestTerm = 0x1p90;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto largestTerms = [&](Value weights) {
    const Value terms = builder.map(
        padded, builder.reshape(weights, sizeOf(weights)), [&](Scalar x, Scalar weight) {
          const Scalar term = magnitude(x) * weight;
          return select(term < kLargestTerm, term, term.like(kInfinity));
        });
    return builder.reduce(terms, Combiner::Max, {3});
  };
  const Value pixels = largestTerms(channels.largest);
  const Value trusted =
      channels.trustedShare == 1
          ? pixels
          : largestTerms(builder.map(channels.largest, channels.trust, std::multiplies<Scalar>()));

  const Extents shape = shapeOf(op.getType());
  const Extents tiles = {shape[0], ceilDiv(shape[1], outputs), ceilDiv(shape[2], outputs), 1};
  const auto pool = [&](Value x, Combiner combiner, int64_t side, int64_t stride) {
    return builder.pool(x, combiner, {1, side, side, 1}, {1, stride, stride, 1}, {1, 1, 1, 1});
  };
  // The windows by which the last tiles overhang the result do not count.
  Extents inside = shapeOf(op.getInput());
  inside.back() = 1;
  Value windows = pool(builder.slice(trusted, Extents(4), inside), Combiner::Max, kTaps, 1);
  windows = builder.pad(builder.reshape(windows, {shape[0], shape[1], shape[2], 1}), Extents(4),
                        {0, tiles[1] * outputs - shape[1], tiles[2] * outputs - shape[2], 0},
                        identityOf(Combiner::Min, elementOf(op)));
  const Value least = builder.reshape(pool(windows, Combiner::Min, outputs, outputs), tiles);
  const Value most =
      builder.reshape(pool(pixels, Combiner::Max, outputs + kTaps - 1, outputs), tiles);
  return builder.map(least, most, [&](Scalar low, Scalar high) {
    return (high > low * kWidestRange) | (high == kInfinity);
  });
}

Scalar divideExactly(Scalar multiple, int64_t divisor) {
  const int twos = std::countr_zero<uint64_t>(divisor);
  return multiple * APInt(32, divisor >> twos).multiplicativeInverse().getSExtValue() >> twos;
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
  // Products for each lane in a cycle. A tile's sides outgrow bytes.
  const double rate =
      (outputs == 1 ? DotInstruction::choose(target, elementOf(op), op.getInput(), op.getFilter())
                    : DotInstruction::choose(target, elementOf(op), 16))
          .rate;
  const double multiplying = tiles * weights / (target.lanes() * rate);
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
                     matrices.filter[product % matrices.size * kTaps + tap % kTaps]);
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

Value convolve(ConvOp op, const ToomCook& matrices, const std::optional<ChannelWeights>& channels) {
  graph::Builder builder(op.getLoc(), op.getOperation());
  const Extents shape = shapeOf(op.getType());
  const Type accumulator = elementOf(op);
  const int64_t outputs = matrices.outputs();
  const int64_t size = matrices.size;
  const Expr down = ceilDiv(shape[1], outputs);
  const Expr across = ceilDiv(shape[2], outputs);
  const auto transform = [&](Value image, ArrayRef<double> matrix, int64_t stride,
                             ValueRange direct = {}) -> Value {
    const int64_t rows = std::ssize(matrix) / size;
    return TileTransformOp::create(
        builder,
        tensorType({shape[0], down, across, rows, rows, shapeOf(image).back()}, elementOf(image)),
        image, direct, matrix, stride);
  };

  Value x =
      builder.convert(op.getInput(), accumulator.isInteger() ? builder.getI16Type() : accumulator);
  x = builder.pad(x, Extents(4), {0, down * outputs - shape[1], across * outputs - shape[2], 0});
  SmallVector<Value> direct;
  if (channels) direct = {findWideTiles(builder, op, *channels, x, outputs), x, op.getFilter()};
  x = builder.transpose(transform(x, matrices.input, outputs), {3, 4, 0, 1, 2, 5});
  x = builder.contract(x, transformFilter(builder, op.getFilter(), matrices), accumulator);
  x = builder.reshape(builder.transpose(x, {2, 3, 0, 4, 1, 5}),
                      {shape[0], down * size, across * size, shape[3]});
  x = builder.transpose(transform(x, matrices.output, size, direct), {0, 1, 3, 2, 4, 5});
  x = builder.reshape(x, {shape[0], down * outputs, across * outputs, shape[3]});
  if (accumulator.isInteger())
    x = builder.map(
        x, [&](Scalar sum) { return divideExactly(sum, matrices.scale * matrices.scale); });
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
      !(elementOf(op).isF32() || elementOf(op).isInteger(32))) {
    return;
  }
  // A margin, for what the model leaves out.
  double least = 0.85 * estimateCycles(op, 1, target);
  std::optional<ToomCook> best;
  // On floats, these points lose far fewer digits than 1 and 2 do.
  const bool whole = elementOf(op).isInteger();
  const double near = whole ? 1 : 0.625;
  const double far = whole ? 2 : 1.5;
  for (const ToomCook& candidate :
       {toomCook({0, near, -near, far, -far}, whole), toomCook({0, 1, -1}, whole)}) {
    const double cycles = estimateCycles(op, candidate.outputs(), target);
    if (cycles < least && keepsAccuracy(op, candidate))
      std::tie(least, best) = std::pair(cycles, candidate);
  }
  if (!best) return;
  std::optional<ChannelWeights> channels;
  // Training can leave a feature dead, with weights that are large only beside a dead channel's.
  const auto isTrusted = [&](double floor) {
    return channels.emplace(op, floor).trustedShare >= kLeastTrustedShare;
  };
  if (!whole && !isTrusted(0) && !isTrusted(1.0 / 16)) return;
  op.replaceAllUsesWith(convolve(op, *best, channels));
  op.erase();
}

}  // namespace heddle::cpu
