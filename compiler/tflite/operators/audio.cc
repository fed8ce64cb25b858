// The front end of speech models: spectrograms and mel-frequency cepstral coefficients.
#include <bit>
#include <numbers>

#include "compiler/tflite/calls.h"
#include "compiler/tflite/custom_options.h"
#include "compiler/tflite/movement.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

namespace {

constexpr int64_t kMaxWindow = 1 << 20;
constexpr int64_t kMaxBands = 1 << 12;

/// [samples, channels] gives [channels, frames, bins].
Status importSpectrogram(Node& node) {
  HEDDLE_ASSIGN(const flexbuffers::Map options, namedOptions(node));
  const int64_t window = options["window_size"].AsInt64();
  const int64_t stride = options["stride"].AsInt64();
  const bool isSquared = options["magnitude_squared"].AsBool();
  if (window < 2 || window > kMaxWindow || stride < 1 || stride > kMaxDimension) {
    return invalidArgument("it cannot have a window of {} and a stride of {}", window, stride);
  }
  HEDDLE_TRY(node.expectRank(0, 2));
  const Expr samples = node.input(0).dim(0);
  const Expr channels = node.input(0).dim(1);
  const Expr frames = max(floorDiv(samples - window, stride) + 1, 0);
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(window)));

  std::vector<float> hann(window);
  for (int64_t i = 0; i < window; ++i) {
    hann[i] = static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * i / window));
  }
  Builder& b = node.b;
  const Value positions = b.map(counting(b, frames, 1, 3), counting(b, window, 2, 3),
                                [&](Scalar frame, Scalar tap) { return frame * stride + tap; });
  const Value framed =
      b.gather(withUnitAxis(b, b.transpose(node.input(0), {1, 0}), 1), positions, {2});
  const Value tapered = b.map(framed, b.constantOf<float>({window}, b.getF32Type(), hann),
                              [](Scalar x, Scalar weight) { return x * weight; });
  const int64_t bins = length / 2 + 1;
  const Value spectrum = b.fft(withUnitAxis(b, b.padAxis(tapered, 2, 0, length - window), 3), bins);
  const Value power = b.map(b.sliceAxis(spectrum, 3, 0, 1), b.sliceAxis(spectrum, 3, 1, 1),
                            [&](Scalar re, Scalar im) {
                              const Scalar squared = re * re + im * im;
                              return isSquared ? squared : squared.apply<mlir::math::SqrtOp>();
                            });
  return node.setOutput(b.reshape(power, {channels, frames, bins}));
}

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

Status importMfcc(Node& node) {
  HEDDLE_ASSIGN(const flexbuffers::Map options, namedOptions(node));
  // LiteRT reads the limits as whole numbers.
  const calls::MelOptions limits = {
      static_cast<double>(options["lower_frequency_limit"].AsInt64()),
      static_cast<double>(options["upper_frequency_limit"].AsInt64())};
  const int64_t bands = options["filterbank_channel_count"].AsInt64();
  const int64_t count = options["dct_coefficient_count"].AsInt64();
  if (limits.lowestHertz < 0 || limits.highestHertz <= limits.lowestHertz) {
    return invalidArgument("its frequency limits are not a range");
  }
  if (count < 1 || count > bands || bands > kMaxBands) {
    return invalidArgument("it cannot take {} coefficients from {} bands", count, bands);
  }
  HEDDLE_TRY(node.expectRank(0, 3));
  HEDDLE_TRY(node.expectType(1, kInt32));
  HEDDLE_ASSIGN(const Value rate, node.reshape(node.input(1), Expr(1)));
  const Expr bins = node.input(0).dim(2);
  HEDDLE_TRY(node.require(bins - 2, "the spectrogram has fewer than 2 bins"));

  Builder& b = node.b;
  const mlir::Type f32 = b.getF32Type();
  const Value weights = createCall(b, calls::kMelWeights, CallInput(rate, kInt32),
                                   {{kFloat32, {bins, bands}}}, stored(limits))
                            .getResult(0);
  const Value magnitudes =
      b.map(node.input(0), [](Scalar power) { return power.apply<mlir::math::SqrtOp>(); });
  const Value logarithms = b.map(b.contract(magnitudes, weights, f32), [](Scalar energy) {
    constexpr float kFloor = 1e-12F;
    return maximum(energy, kFloor).apply<mlir::math::LogOp>();
  });
  return node.setOutput(b.contract(logarithms, cosines(b, bands, count), f32));
}

constexpr OperatorRow kAudioRows[] = {
    {"AudioSpectrogram", importSpectrogram, 1, kFloat32},
    {"Mfcc", importMfcc, 2, kFloat32},
};

}  // namespace

OperatorRows audioOperators() { return kAudioRows; }

}  // namespace heddle::import
