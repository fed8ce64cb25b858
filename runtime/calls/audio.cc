// The mel filter bank of Mfcc. It depends on the sample rate, which is data.
#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "runtime/calls/call_table.h"

namespace heddle::runtime {
namespace {

double melOf(double hertz) { return 1127 * std::log1p(hertz / 700); }

class MelWeights final : public ExternalCall {
 public:
  explicit MelWeights(const calls::MelOptions& options) : options_(options) {}

  Status invoke(CallFrame& frame) override {
    const int32_t rate = frame.inputs()[0].as<int32_t>()[0];
    const int64_t bins = frame.expectedShape(0)[0];
    if (rate <= 0 || options_.highestHertz / binHertz(rate, bins) >= static_cast<double>(bins)) {
      return invalidArgument("a sample rate of {} does not reach {} Hz", rate,
                             options_.highestHertz);
    }
    HEDDLE_ASSIGN(const std::span<float> output, fixedOutput<float>(frame, 0));
    if (rate != rate_ || output.size() != weights_.size()) {
      design(rate, bins, frame.expectedShape(0)[1]);
    }
    std::ranges::copy(weights_, output.begin());
    return {};
  }

 private:
  static double binHertz(int32_t rate, int64_t bins) {
    return 0.5 * rate / static_cast<double>(bins - 1);
  }

  /// The bands are triangles, evenly spaced in mels, each reaching to its neighbours' peaks.
  void design(int32_t rate, int64_t bins, int64_t bands) {
    rate_ = rate;
    weights_.assign(bins * bands, 0);
    const double step = binHertz(rate, bins);
    const double lowest = melOf(options_.lowestHertz);
    const double spacing = (melOf(options_.highestHertz) - lowest) / static_cast<double>(bands + 1);
    const auto last = static_cast<int64_t>(options_.highestHertz / step);
    for (auto bin = static_cast<int64_t>(1.5 + options_.lowestHertz / step); bin <= last; ++bin) {
      const double place = (melOf(static_cast<double>(bin) * step) - lowest) / spacing;
      for (int64_t band = 0; band < bands; ++band) {
        const double distance = std::abs(place - static_cast<double>(band + 1));
        weights_[bin * bands + band] = static_cast<float>(std::max(1 - distance, 0.0));
      }
    }
  }

  calls::MelOptions options_;
  int32_t rate_ = 0;
  std::vector<float> weights_;
};

/// For lengths that depend on data. Constant ones are compiled.
class RealFft2d final : public ExternalCall {
 public:
  Status invoke(CallFrame& frame) override {
    const TensorView& input = frame.inputs()[0];
    const std::span<const int32_t> lengths = frame.inputs()[1].as<int32_t>();
    const auto isValid = [](uint32_t n) { return std::has_single_bit(n) && n <= 1 << 24; };
    if (input.shape.size() < 2 || lengths.size() != 2 || !std::ranges::all_of(lengths, isValid)) {
      return invalidArgument("it needs two lengths, which are powers of two up to 2^24");
    }
    const int64_t rows = input.shape.end()[-2];
    const int64_t columns = input.shape.back();
    const int64_t bins = lengths[1] / 2 + 1;
    Shape shape(input.shape.begin(), input.shape.end() - 2);
    shape.insert(shape.end(), {lengths[0], bins});
    HEDDLE_ASSIGN(const TensorView output, frame.allocateOutput(0, shape));
    const std::span spectra = output.as<std::complex<float>>();
    for (int64_t image = 0; image * lengths[0] * bins < std::ssize(spectra); ++image) {
      std::complex<float>* spectrum = &spectra[image * lengths[0] * bins];
      for (int64_t row = 0; row < lengths[0]; ++row) {
        line_.assign(lengths[1], 0);
        if (row < rows) {
          std::copy_n(input.as<float>().begin() + (image * rows + row) * columns,
                      std::min<int64_t>(columns, lengths[1]), line_.begin());
          transform();
        }
        std::copy_n(line_.begin(), bins, spectrum + row * bins);
      }
      line_.resize(lengths[0]);
      for (int64_t bin = 0; bin < bins; ++bin) {
        for (int64_t row = 0; row < lengths[0]; ++row) line_[row] = spectrum[row * bins + bin];
        transform();
        for (int64_t row = 0; row < lengths[0]; ++row) spectrum[row * bins + bin] = line_[row];
      }
    }
    return {};
  }

 private:
  /// Stockham's form, which needs no reordering.
  void transform() {
    const size_t half = line_.size() / 2;
    if (roots_.size() < half) {
      roots_.resize(half);
      for (size_t k = 0; k < half; ++k) roots_[k] = std::polar(1.0, -std::numbers::pi * k / half);
    }
    spare_.resize(line_.size());
    for (size_t stride = 1; stride <= half; stride *= 2) {
      for (size_t i = 0; i < half; ++i) {
        const size_t start = i & ~(stride - 1);
        spare_[i + start] = line_[i] + line_[i + half];
        spare_[i + start + stride] =
            (line_[i] - line_[i + half]) * roots_[start * (roots_.size() / half)];
      }
      std::swap(line_, spare_);
    }
  }

  std::vector<std::complex<double>> line_, spare_, roots_;
};

constexpr CallRow kAudioRows[] = {
    {calls::kRealFft2d, 2, 1, makeCall<RealFft2d>},
    {calls::kMelWeights, 1, 1, makeCall<MelWeights, calls::MelOptions>}};

}  // namespace

std::span<const CallRow> audioCalls() { return kAudioRows; }

}  // namespace heddle::runtime
