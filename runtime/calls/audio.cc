// The mel filter bank of Mfcc. It depends on the sample rate, which is data.
#include <algorithm>
#include <cmath>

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

constexpr CallRow kAudioRows[] = {
    {calls::kMelWeights, 1, 1, makeCall<MelWeights, calls::MelOptions>}};

}  // namespace

std::span<const CallRow> audioCalls() { return kAudioRows; }

}  // namespace heddle::runtime
