// Counter-based random numbers. Given seeds, they are those of the reference kernels.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "core/base/align.h"
#include "runtime/calls/call_table.h"

namespace heddle::runtime {
namespace {

using Words = std::array<uint32_t, 4>;

uint32_t highOf(uint64_t value) { return value >> 32; }
uint32_t lowOf(uint64_t value) { return value; }

/// Philox 4x32 with 10 rounds.
Words philox(uint64_t key, uint64_t counter, uint64_t stream) {
  Words state = {lowOf(counter), highOf(counter), lowOf(stream), highOf(stream)};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xd2511f53} * state[0];
    const uint64_t second = uint64_t{0xcd9e8d57} * state[2];
    state = {highOf(second) ^ state[1] ^ (lowOf(key) + round * 0x9e3779b9), lowOf(second),
             highOf(first) ^ state[3] ^ (highOf(key) + round * 0xbb67ae85), lowOf(first)};
  }
  return state;
}

/// Threefry 2x32 with 20 rounds.
std::array<uint32_t, 2> threefry(uint64_t key, uint64_t counter, uint64_t /*stream*/) {
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::array schedule = {lowOf(key), highOf(key), lowOf(key) ^ highOf(key) ^ 0x1bd11bda};
  uint32_t a = lowOf(counter) + schedule[0];
  uint32_t b = highOf(counter) + schedule[1];
  for (uint32_t round = 1; round <= 20; ++round) {
    a += b;
    b = std::rotl(b, kRotations[(round - 1) % 8]) ^ a;
    if (round % 4 != 0) continue;
    a += schedule[round / 4 % 3];
    b += schedule[(round / 4 + 1) % 3] + round / 4;
  }
  return {a, b};
}

/// The state is a key, a counter and perhaps a stream, which is otherwise the key again.
template <auto kGenerate>
class RandomBits final : public ExternalCall {
 public:
  Status invoke(CallFrame& frame) override {
    HEDDLE_ASSIGN(const std::span<uint64_t> state, fixedOutput<uint64_t>(frame, 0));
    HEDDLE_ASSIGN(const std::span<uint32_t> bits, fixedOutput<uint32_t>(frame, 1));
    std::ranges::copy(frame.inputs()[0].as<uint64_t>(), state.begin());
    for (auto next = bits.begin(); next != bits.end();) {
      const auto words = kGenerate(state[0], state[1]++, state[state.size() > 2 ? 2 : 0]);
      next = std::copy_n(words.begin(), std::min(std::ssize(words), bits.end() - next), next);
    }
    return {};
  }
};

class SeededCall : public ExternalCall {
 public:
  SeededCall(const calls::RandomOptions& options, const CallContext& context)
      : options_(options),
        entropy_(context.shared->entropy != 0 ? context.shared->entropy++ : systemEntropy()) {
    restart();
  }

  /// The reference kernels start the sequence again whenever tensors are allocated anew.
  Status prepare(CallFrame& frame) override {
    restart();
    return {};
  }
  void reset() override { restart(); }

 protected:
  Words wordsAt(uint64_t counter) const { return philox(seeds_.seed, counter, seeds_.stream); }

  uint64_t counter_ = 0;

 private:
  void restart() {
    counter_ = 0;
    seeds_ = options_;
    if (seeds_.seed != 0 || seeds_.stream != 0) return;
    seeds_ = {entropy_, ++restarts_};
  }

  static uint64_t systemEntropy() {
    std::random_device system;
    return std::uniform_int_distribution<uint64_t>()(system);
  }

  calls::RandomOptions options_;
  calls::RandomOptions seeds_ = {};
  uint64_t entropy_;
  uint64_t restarts_ = 0;
};

/// In [0, 1), from the low 23 bits.
float unitFloat(uint32_t word) { return static_cast<float>(word & 0x7fffff) * 0x1p-23F; }

std::array<float, 2> uniformPair(uint32_t first, uint32_t second) {
  return {unitFloat(first), unitFloat(second)};
}

/// The Box-Muller transform.
std::array<float, 2> normalPair(uint32_t first, uint32_t second) {
  const float radius = std::sqrt(-2 * std::log(std::max(unitFloat(first), 1e-7F)));
  const auto angle = static_cast<float>(2 * std::numbers::pi * unitFloat(second));
  return {radius * std::sin(angle), radius * std::cos(angle)};
}

template <auto kPair>
class RandomFloats final : public SeededCall {
 public:
  using SeededCall::SeededCall;

  Status invoke(CallFrame& frame) override {
    HEDDLE_ASSIGN(const std::span<float> output, fixedOutput<float>(frame, 0));
    Words words = {};
    for (size_t i = 0; i < output.size(); i += 2) {
      if (i % 4 == 0) words = wordsAt(counter_++);
      const std::array<float, 2> pair = kPair(words[i % 4], words[i % 4 + 1]);
      std::copy_n(pair.begin(), std::min(pair.size(), output.size() - i), &output[i]);
    }
    return {};
  }
};

class Multinomial final : public SeededCall {
 public:
  using SeededCall::SeededCall;

  Status invoke(CallFrame& frame) override {
    const TensorView& logits = frame.inputs()[0];
    const int64_t rows = logits.shape[0];
    const int64_t classes = logits.shape[1];
    const int64_t samples = frame.expectedShape(0)[1];
    HEDDLE_ASSIGN(const std::span<int64_t> output, fixedOutput<int64_t>(frame, 0));
    for (int64_t row = 0; row < rows; ++row) {
      accumulate(logits.as<float>().subspan(row * classes, classes));
      for (int64_t i = row * samples; i < (row + 1) * samples; ++i) {
        const Words words = wordsAt(counter_ + i / 2);
        const uint64_t mantissa = uint64_t{words[i % 2 * 2] & 0xfffff} << 32 | words[i % 2 * 2 + 1];
        const double drawn = static_cast<double>(mantissa) * 0x1p-52 * totals_.back();
        output[i] = std::ranges::upper_bound(totals_, drawn) - totals_.begin();
      }
    }
    // TensorFlow sets aside this much of the sequence, far more than it uses.
    constexpr uint64_t kCountersPerSample = 512;
    counter_ += rows * alignUp(samples, 4) * kCountersPerSample;
    return {};
  }

 private:
  /// Logits that are not finite get no weight.
  void accumulate(std::span<const float> logits) {
    double largest = std::numeric_limits<float>::lowest();
    for (float logit : logits) {
      if (std::isfinite(logit)) largest = std::max<double>(largest, logit);
    }
    totals_.clear();
    double total = 0;
    for (float logit : logits) {
      if (std::isfinite(logit)) total += std::exp(logit - largest);
      totals_.push_back(total);
    }
  }

  std::vector<double> totals_;
};

constexpr CallRow kRandomRows[] = {
    {calls::kRandomUniform, 0, 1, makeCall<RandomFloats<uniformPair>, calls::RandomOptions>},
    {calls::kRandomNormal, 0, 1, makeCall<RandomFloats<normalPair>, calls::RandomOptions>},
    {calls::kMultinomial, 1, 1, makeCall<Multinomial, calls::RandomOptions>},
    {calls::kPhiloxBits, 1, 2, makeCall<RandomBits<philox>>},
    {calls::kThreefryBits, 1, 2, makeCall<RandomBits<threefry>>},
};

}  // namespace

std::span<const CallRow> randomCalls() { return kRandomRows; }

}  // namespace heddle::runtime
