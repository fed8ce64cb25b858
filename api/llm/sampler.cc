#include "api/llm/sampler.h"

#include <algorithm>
#include <cmath>

namespace heddle::llm {
namespace {

constexpr size_t kBlock = 128;
/// Its exponential is 0 as a float.
constexpr double kLeastExponent = -200;

constexpr auto kRanksBefore = [](const auto& a, const auto& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
};

}  // namespace

Result<Sampler> Sampler::create(const SamplingSettings& settings, uint64_t seed,
                                std::span<const Token> suppressed) {
  if (!std::isfinite(settings.temperature) || settings.temperature < 0) {
    return invalidArgument("the temperature must be 0 or more, not {}", settings.temperature);
  }
  if (settings.topK < 0) return invalidArgument("top-k must be 0 or more, not {}", settings.topK);
  if (!(settings.topP >= 0 && settings.topP <= 1)) {
    return invalidArgument("top-p must be from 0 to 1, not {}", settings.topP);
  }
  Sampler sampler(seed);
  sampler.settings_ = settings;
  sampler.suppressed_.assign(suppressed.begin(), suppressed.end());
  return sampler;
}

/// Keeps the fewest best candidates whose weights reach top-p, and gives their sum.
double Sampler::keepNucleus(double total) {
  double sum = 0;
  // The nucleus is mostly a few tokens, so they are ranked a batch at a time.
  for (size_t kept = 0, ranked = 0; kept < candidates_.size(); ++kept) {
    if (kept == ranked) {
      ranked = std::min(candidates_.size(), 8 * ranked + 64);
      std::partial_sort(candidates_.begin() + kept, candidates_.begin() + ranked, candidates_.end(),
                        kRanksBefore);
    }
    sum += candidates_[kept].weight;
    if (sum >= settings_.topP * total) candidates_.resize(kept + 1);
  }
  return sum;
}

Result<Token> Sampler::sample(std::span<const float> logits) {
  if (!suppressed_.empty()) {
    logits_.assign(logits.begin(), logits.end());
    for (const Token token : suppressed_) {
      if (static_cast<size_t>(token) < logits_.size()) logits_[token] = -INFINITY;
    }
    logits = logits_;
  }
  Candidate best{-INFINITY};
  for (size_t first = 0; first < logits.size(); first += kBlock) {
    const size_t end = std::min(first + kBlock, logits.size());
    // This loop runs on vectors, and spares most blocks the next.
    unsigned beaten = 0;
    for (size_t token = first; token < end; ++token) beaten += logits[token] <= best.logit ? 1 : 0;
    if (beaten == end - first) continue;
    for (size_t token = first; token < end; ++token) {
      if (logits[token] <= best.logit) continue;
      if (std::isnan(logits[token])) return invalidArgument("the model's logits are not numbers");
      best = {logits[token], static_cast<Token>(token)};
    }
  }
  if (best.logit == -INFINITY) return invalidArgument("the model's logits allow no token");
  if (settings_.temperature == 0 || best.logit == INFINITY) return best.token;

  candidates_.resize(logits.size());
  for (size_t token = 0; token < logits.size(); ++token) {
    candidates_[token] = {logits[token], static_cast<Token>(token)};
  }
  if (settings_.topK != 0 && settings_.topK < std::ssize(candidates_)) {
    std::ranges::partial_sort(candidates_, candidates_.begin() + settings_.topK, kRanksBefore);
    candidates_.resize(settings_.topK);
  }
  double total = 0;
  for (Candidate& candidate : candidates_) {
    const double exponent = (candidate.logit - best.logit) / settings_.temperature;
    candidate.weight = std::exp(static_cast<float>(std::max(exponent, kLeastExponent)));
    total += candidate.weight;
  }
  if (settings_.topP < 1) total = keepNucleus(total);

  // The standard's distributions differ between libraries; its engines do not.
  double rest = std::ldexp(random_() >> 11, -53) * total;
  for (const Candidate& candidate : candidates_) {
    rest -= candidate.weight;
    if (rest < 0) return candidate.token;
  }
  return best.token;
}

}  // namespace heddle::llm
