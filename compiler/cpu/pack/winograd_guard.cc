#include "compiler/cpu/pack/winograd_guard.h"

#include "compiler/constants/per_device.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

// A tile's rounding errors follow its largest input. That may be this many times a window's own.
constexpr double kWidestRange = 32;
// How far one feature's shares of the channels' largest weights may lie apart.
constexpr double kWidestShares = 64;
// With fewer channels to speak for every feature, most tiles would be convolved directly.
constexpr double kLeastTrustedShare = 0.25;

Scalar magnitude(Scalar x) { return x.apply<math::AbsFOp>(); }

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

}  // namespace

std::optional<WinogradGuard> WinogradGuard::of(graph::Builder& builder, Value filter) {
  bool loses = false;
  evaluatePerDevice(filter, [&](const HostTensor& weights, ArrayRef<size_t>) {
    loses |= hasExactFeature(weights.reals(), weights.type.getShape().back());
  });
  if (loses) return std::nullopt;
  // Training can leave a feature dead, with weights that are large only beside a dead channel's.
  for (const double floor : {0.0, 1.0 / 16}) {
    if (WinogradGuard guard(builder, filter, floor); guard.trustedShare_ >= kLeastTrustedShare)
      return guard;
  }
  return std::nullopt;
}

WinogradGuard::WinogradGuard(graph::Builder& builder, Value filter, double floor) {
  // With at least this weight, a channel is tested for overflow even if it has none.
  constexpr double kLeastWeight = 0x1p-30;
  const Value pairs = builder.reduce(builder.map(filter, magnitude), Combiner::Max, {0, 1});
  largest_ = builder.reduce(pairs, Combiner::Max, {3});
  largest_ = builder.map(largest_, builder.reduce(largest_, Combiner::Max, {2}),
                         [&](Scalar weight, Scalar most) {
                           return maximum(maximum(weight, most * floor), kLeastWeight);
                         });
  const Value shares = builder.map(pairs, largest_, std::divides<Scalar>());
  trust_ = builder.map(shares, builder.reduce(shares, Combiner::Max, {2}),
                       [](Scalar share, Scalar most) {
                         const Scalar raised = share * kWidestShares;
                         return select(raised < most, raised / most, share.like(1));
                       });
  trust_ = builder.reduce(trust_, Combiner::Min, {3});
  evaluatePerDevice(trust_, [&](const HostTensor& tensor, ArrayRef<size_t>) {
    const auto values = tensor.reals();
    trustedShare_ = std::min(trustedShare_, 1.0 * llvm::count(values, 1) / values.size());
  });
}

Value WinogradGuard::findWideTiles(graph::Builder& builder, Value padded, const Extents& result,
                                   const Tiles& tiles) const {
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
  const Value pixels = largestTerms(largest_);
  const Value trusted =
      trustedShare_ == 1 ? pixels
                         : largestTerms(builder.map(largest_, trust_, std::multiplies<Scalar>()));

  const auto [height, width] = tiles.outputs;
  const Extents flags = {result[0], ceilDiv(result[1], height), ceilDiv(result[2], width), 1};
  const auto pool = [&](Value x, Combiner combiner, std::array<int64_t, 2> window,
                        std::array<int64_t, 2> strides) {
    return builder.pool(x, combiner, {1, window[0], window[1], 1}, {1, strides[0], strides[1], 1},
                        {1, 1, 1, 1});
  };
  // A long window is judged by its middle, so that no one outlier stands for all of a tile's.
  const int64_t middle = width == 1 ? std::min(tiles.window[0], height - 1) : tiles.window[0];
  // The windows by which the last tiles overhang the result do not count.
  const Extents inside = {result[0], result[1] + middle - 1, result[2] + tiles.window[1] - 1, 1};
  Value windows = pool(builder.slice(trusted, {0, (tiles.window[0] - middle) / 2, 0, 0}, inside),
                       Combiner::Max, {middle, tiles.window[1]}, {1, 1});
  windows = builder.pad(builder.reshape(windows, {result[0], result[1], result[2], 1}), Extents(4),
                        {0, flags[1] * height - result[1], flags[2] * width - result[2], 0},
                        identityOf(Combiner::Min, elementOf(padded)));
  const Value least =
      builder.reshape(pool(windows, Combiner::Min, tiles.outputs, tiles.outputs), flags);
  const Value most =
      builder.reshape(pool(pixels, Combiner::Max, tiles.inputs, tiles.outputs), flags);
  return builder.map(least, most, [&](Scalar low, Scalar high) {
    return (high > low * kWidestRange) | (high == kInfinity);
  });
}

}  // namespace heddle::cpu
