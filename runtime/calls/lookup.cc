// Calls that search, deduplicate and hash.
#include <farmhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/base/file.h"
#include "runtime/calls/call_table.h"

namespace heddle::runtime {
namespace {

class BinarySearch final : public ExternalCall {
 public:
  Status invoke(CallFrame& frame) override {
    const std::span<const int32_t> keys = frame.inputs()[1].as<int32_t>();
    HEDDLE_ASSIGN(const std::span<int32_t> positions, fixedOutput<int32_t>(frame, 0));
    std::ranges::transform(frame.inputs()[0].as<int32_t>(), positions.begin(), [&](int32_t wanted) {
      const auto found = std::ranges::lower_bound(keys, wanted);
      return found != keys.end() && *found == wanted ? found - keys.begin() : -1;
    });
    return {};
  }
};

class Unique final : public ExternalCall {
 public:
  Status invoke(CallFrame& frame) override {
    const int bits = bitsOf(frame.inputs()[0].type);
    return bits == 8    ? find<uint8_t>(frame)
           : bits == 16 ? find<uint16_t>(frame)
           : bits == 32 ? find<uint32_t>(frame)
                        : find<uint64_t>(frame);
  }

 private:
  template <typename Bits>
  Status find(CallFrame& frame) {
    const TensorView& input = frame.inputs()[0];
    constexpr size_t width = sizeof(Bits);
    const uint64_t negativeZero = input.type == ElementType::kFloat32 ? 0x80000000 : 0;
    const auto keyAt = [&, data = input.data](size_t i) -> uint64_t {
      Bits key = 0;
      std::memcpy(&key, data + i * width, width);
      return key == negativeZero ? 0 : key;
    };

    // Open addressing, at most half full. A cell holds a place among the distinct values.
    HEDDLE_ASSIGN(const std::span<int32_t> places, fixedOutput<int32_t>(frame, 1));
    const int bits = std::bit_width(places.size()) + 1;
    cells_.assign(size_t{1} << bits, -1);
    firsts_.clear();
    for (size_t i = 0; i < places.size(); ++i) {
      constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
      const uint64_t key = keyAt(i);
      size_t cell = key * kGoldenRatio >> (64 - bits);
      while (cells_[cell] >= 0 && keyAt(firsts_[cells_[cell]]) != key) {
        cell = (cell + 1) & (cells_.size() - 1);
      }
      if (cells_[cell] < 0) {
        cells_[cell] = static_cast<int32_t>(firsts_.size());
        firsts_.push_back(i);
      }
      places[i] = cells_[cell];
    }

    HEDDLE_ASSIGN(const TensorView values,
                  frame.allocateOutput(0, std::array{std::ssize(firsts_)}));
    for (size_t i = 0; i < firsts_.size(); ++i) {
      std::memcpy(values.data + i * width, input.data + firsts_[i] * width, width);
    }
    return {};
  }

  std::vector<int32_t> cells_;
  std::vector<size_t> firsts_;
};

class EmbeddingBags final : public ExternalCall {
 public:
  explicit EmbeddingBags(const calls::EmbeddingBagsOptions& options) : options_(options) {}

  Status invoke(CallFrame& frame) override {
    const std::span<const int32_t> ids = frame.inputs()[0].as<int32_t>();
    const std::span<const int32_t> bags = frame.inputs()[1].as<int32_t>();
    const std::span<const float> weights = frame.inputs()[2].as<float>();
    const TensorView& table = frame.inputs()[3];
    const int64_t width = table.shape[1];
    HEDDLE_ASSIGN(const std::span<float> output, fixedOutput<float>(frame, 0));
    std::ranges::fill(output, 0);

    float total = 0;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] < 0 || ids[i] >= table.shape[0]) {
        return invalidArgument("id {} is outside the table's {} rows", ids[i], table.shape[0]);
      }
      if (bags[i] < 0 || bags[i] >= frame.expectedShape(0)[0]) {
        return invalidArgument("index {} lies outside the dense shape", i);
      }
      const std::span<float> bag = output.subspan(bags[i] * width, width);
      const std::span<const float> row = table.as<float>().subspan(ids[i] * width, width);
      for (int64_t k = 0; k < width; ++k) bag[k] += row[k] * weights[i];

      // A bag is a run of neighbouring entries.
      const bool isMean = options_.combiner == calls::EmbeddingBagsOptions::kMean;
      total += isMean ? weights[i] : weights[i] * weights[i];
      if (i + 1 < ids.size() && bags[i + 1] == bags[i]) continue;
      if (options_.combiner != calls::EmbeddingBagsOptions::kSum) {
        const float divisor = isMean ? total : std::sqrt(total);
        for (float& sum : bag) sum /= divisor;
      }
      total = 0;
    }
    return {};
  }

 private:
  calls::EmbeddingBagsOptions options_;
};

/// For each seed, the sign of the weighted sum of the hashes of the seed followed by each item.
class HashSigns final : public ExternalCall {
 public:
  Status invoke(CallFrame& frame) override {
    const std::span<const float> seeds = frame.inputs()[0].as<float>();
    const TensorView& items = frame.inputs()[1];
    const std::span<const float> weights = frame.inputs()[2].as<float>();
    const size_t itemBytes = items.bytes / std::max<size_t>(weights.size(), 1);
    HEDDLE_ASSIGN(const std::span<int32_t> signs, fixedOutput<int32_t>(frame, 0));
    key_.resize(sizeof(float) + itemBytes);
    for (size_t s = 0; s < seeds.size(); ++s) {
      std::memcpy(key_.data(), &seeds[s], sizeof(float));
      double sum = 0;
      for (size_t i = 0; i < weights.size(); ++i) {
        std::copy_n(items.data + i * itemBytes, itemBytes, key_.begin() + sizeof(float));
        const uint64_t hash = util::Fingerprint64(textOf(key_));
        sum += weights[i] * static_cast<double>(static_cast<int64_t>(hash));
      }
      signs[s] = sum > 0 ? 1 : 0;
    }
    return {};
  }

 private:
  std::vector<std::byte> key_;
};

constexpr CallRow kLookupRows[] = {
    {calls::kBinarySearch, 2, 1, makeCall<BinarySearch>},
    {calls::kUnique, 1, 2, makeCall<Unique>},
    {calls::kEmbeddingBags, 4, 1, makeCall<EmbeddingBags, calls::EmbeddingBagsOptions>},
    {calls::kHashSigns, 3, 1, makeCall<HashSigns>},
};

}  // namespace

std::span<const CallRow> lookupCalls() { return kLookupRows; }

}  // namespace heddle::runtime
