#include "compiler/operators/math/spectral.h"

#include <bit>
#include <numbers>

#include "compiler/operators/base/calls.h"
#include "compiler/operators/base/shapes.h"

namespace heddle::ops {

namespace {

constexpr int64_t kMaxWindow = 1 << 20;
constexpr int64_t kMaxBands = 1 << 12;

/// The first `count` columns of a type-II discrete cosine transform.
Value cosines(Builder& b, int64_t bands, int64_t count) {
  std::vector<float> matrix;
  for (int64_t band = 0; band < bands; ++band) {
    for (int64_t k = 0; k < count; ++k) {
      const double angle = std::numbers::pi * k * (static_cast<double>(band) + 0.5) / bands;
      matrix.push_back(static_cast<float>(std::sqrt(2.0 / bands) * std::cos(angle)));
    }
  }
  return b.constantOf<float>({bands, count}, b.getF32Type(), matrix);
}

}  // namespace

Result<Value> rfft2d(Context& c, const Tensor& input, const Tensor& sizes) {
  Builder& b = c.b;
  HEDDLE_TRY(input.expectRank(2, kMaxRank));
  HEDDLE_ASSIGN(const Integers lengths, sizes.constant());
  const auto isValid = [](int64_t n) { return n > 0 && n <= 1 << 24 && llvm::isPowerOf2_64(n); };
  if (lengths.size() != 2 || !llvm::all_of(lengths, isValid)) {
    return invalidArgument("it needs two lengths, which are powers of two up to 2^24");
  }
  Value x = input;
  const int64_t rows = rankOf(x) - 2;
  for (auto [i, length] : llvm::enumerate(lengths)) {
    const Expr kept = min(shapeOf(x)[rows + i], length);
    x = b.padAxis(b.sliceAxis(x, rows + i, 0, kept), rows + i, 0, length - kept);
  }
  x = b.fft(withUnitAxis(b, x, rankOf(x)), lengths[1] / 2 + 1);
  if (lengths[0] == 1) return x;
  auto swap = llvm::to_vector(llvm::seq<int64_t>(rankOf(x)));
  std::swap(swap[rows], swap[rows + 1]);
  return b.transpose(b.fft(b.transpose(x, swap), lengths[0]), swap);
}

Result<Value> hadamardRotation(Context& c, const Tensor& input, int64_t size) {
  Builder& b = c.b;
  if (size < 1 || !llvm::isPowerOf2_64(size)) return invalidArgument("its size is {}", size);
  const Extents shape = input.shape();
  HEDDLE_ASSIGN(Value x, c.reshape(input, {floorDiv(product(shape), size), size}));
  const Expr runs = shapeOf(x).front();

  // The matrix is a Kronecker product of small ones. Each round applies one to the last factor of
  // the index, and moves that factor to the front.
  constexpr int64_t kRadix = 32;
  for (int64_t left = size; left > 1; left /= kRadix) {
    const int64_t radix = std::min(left, kRadix);
    std::vector<float> matrix(radix * radix);
    for (auto [i, entry] : llvm::enumerate(matrix)) {
      entry = (llvm::popcount((i / radix) & (i % radix)) % 2 == 0 ? 1 : -1) / std::sqrt(radix);
    }
    x = b.contract(b.reshape(x, {runs, size / radix, radix}),
                   b.constantOf<float>({radix, radix}, b.getF32Type(), matrix), b.getF32Type());
    x = b.transpose(x, {0, 2, 1});
  }
  return b.reshape(x, shape);
}

Result<Value> spectrogram(Context& c, const Tensor& input, int64_t window, int64_t stride,
                          bool isSquared) {
  if (window < 2 || window > kMaxWindow || stride < 1 || stride > kMaxDimension) {
    return invalidArgument("it cannot have a window of {} and a stride of {}", window, stride);
  }
  HEDDLE_TRY(input.expectRank(2));
  const Expr samples = input.dim(0);
  const Expr channels = input.dim(1);
  const Expr frames = max(floorDiv(samples - window, stride) + 1, 0);
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(window)));

  std::vector<float> hann(window);
  for (int64_t i = 0; i < window; ++i) {
    hann[i] = static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * i / window));
  }
  Builder& b = c.b;
  const Value positions = b.map(counting(b, frames, 1, 3), counting(b, window, 2, 3),
                                [&](Scalar frame, Scalar tap) { return frame * stride + tap; });
  const Value framed = b.gather(withUnitAxis(b, b.transpose(input, {1, 0}), 1), positions, {2});
  const Value tapered = b.map(framed, b.constantOf<float>({window}, b.getF32Type(), hann),
                              [](Scalar x, Scalar weight) { return x * weight; });
  const int64_t bins = length / 2 + 1;
  const Value spectrum = b.fft(withUnitAxis(b, b.padAxis(tapered, 2, 0, length - window), 3), bins);
  const Value power = b.map(b.sliceAxis(spectrum, 3, 0, 1), b.sliceAxis(spectrum, 3, 1, 1),
                            [&](Scalar re, Scalar im) {
                              const Scalar squared = re * re + im * im;
                              return isSquared ? squared : squared.apply<mlir::math::SqrtOp>();
                            });
  return b.reshape(power, {channels, frames, bins});
}

Result<Value> mfcc(Context& c, const Tensor& input, const Tensor& sampleRate, double lowestHertz,
                   double highestHertz, int64_t bands, int64_t count) {
  const calls::MelOptions limits = {lowestHertz, highestHertz};
  if (limits.lowestHertz < 0 || limits.highestHertz <= limits.lowestHertz) {
    return invalidArgument("its frequency limits are not a range");
  }
  if (count < 1 || count > bands || bands > kMaxBands) {
    return invalidArgument("it cannot take {} coefficients from {} bands", count, bands);
  }
  HEDDLE_TRY(input.expectRank(3));
  HEDDLE_TRY(sampleRate.expectType(kInt32));
  HEDDLE_ASSIGN(const Value rate, c.reshape(sampleRate, Expr(1)));
  const Expr bins = input.dim(2);
  HEDDLE_TRY(c.require(bins - 2, "the spectrogram has fewer than 2 bins"));

  Builder& b = c.b;
  const mlir::Type f32 = b.getF32Type();
  const Value weights = createCall(b, calls::kMelWeights, CallInput(rate, kInt32),
                                   {{kFloat32, {bins, bands}}}, stored(limits))
                            .getResult(0);
  const Value magnitudes =
      b.map(input, [](Scalar power) { return power.apply<mlir::math::SqrtOp>(); });
  const Value logarithms = b.map(b.contract(magnitudes, weights, f32), [](Scalar energy) {
    constexpr float kFloor = 1e-12F;
    return maximum(energy, kFloor).apply<mlir::math::LogOp>();
  });
  return b.contract(logarithms, cosines(b, bands, count), f32);
}

}  // namespace heddle::ops
