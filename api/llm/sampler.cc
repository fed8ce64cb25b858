#include "api/llm/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace heddle::llm {
namespace {

constexpr size_t kBlock = 128;
/// Its exponential is 0 as a float.
constexpr double kLeastExponent = -200;

constexpr auto kRanksBefore = [](const auto& a, const auto& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
};

}  // namespace

Result<Sampler> Sampler::create(const SamplingSettings& settings, Adjustments adjustments,
                                uint64_t seed) {
  if (!std::isfinite(settings.temperature) || settings.temperature < 0) {
    return invalidArgument("the temperature must be 0 or more, not {}", settings.temperature);
  }
  if (settings.topK < 0) return invalidArgument("top-k must be 0 or more, not {}", settings.topK);
  if (!(settings.topP >= 0 && settings.topP <= 1)) {
    return invalidArgument("top-p must be from 0 to 1, not {}", settings.topP);
  }
  if (!(adjustments.minP >= 0 && adjustments.minP <= 1))
    return invalidArgument("min-p must be from 0 to 1, not {}", adjustments.minP);
  if (!std::isnormal(adjustments.repetitionPenalty) || adjustments.repetitionPenalty < 0) {
    return invalidArgument("the repetition penalty must be above 0, not {}",
                           adjustments.repetitionPenalty);
  }
  if (!std::isfinite(adjustments.frequencyPenalty) || !std::isfinite(adjustments.presencePenalty))
    return invalidArgument("the frequency and presence penalties must be finite");
  for (const auto& [token, bias] : adjustments.bias) {
    if (!(bias < INFINITY)) return invalidArgument("token {} cannot have the bias {}", token, bias);
  }
  Sampler sampler(seed);
  sampler.settings_ = settings;
  sampler.adjustments_ = std::move(adjustments);
  return sampler;
}

Logprobs logprobsOf(std::span<const float> logits, Token chosen, uint32_t count) {
  const float peak = std::ranges::max(logits);
  const auto belowPeak = [&](float logit) { return logit == peak ? 0 : logit - peak; };
  double total = 0;
  for (const float logit : logits) total += std::exp(belowPeak(logit));
  std::vector<Token> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto ranked = tokens.begin() + std::min<int64_t>(count, std::ssize(tokens));
  std::ranges::partial_sort(tokens, ranked, {},
                            [&](Token token) { return std::pair(-logits[token], token); });
  tokens.erase(ranked, tokens.end());
  tokens.insert(tokens.begin(), chosen);
  Logprobs logprobs;
  for (const Token token : tokens)
    logprobs.emplace_back(token, belowPeak(logits[token]) - std::log(total));
  return logprobs;
}

std::span<const float> Sampler::adjusted(std::span<const float> logits,
                                         std::span<const Token> history,
                                         std::span<const Token> drawn) {
  const auto& [bias, repetition, frequency, presence, minP] = adjustments_;
  if (bias.empty() && repetition == 1 && frequency == 0 && presence == 0) return logits;
  logits_.assign(logits.begin(), logits.end());
  for (const auto& [token, added] : bias)
    logits_[token] = added == -INFINITY ? added : logits_[token] + added;
  const auto forEachOnce = [&](std::span<const Token> tokens, auto change) {
    std::vector<bool> isSeen(logits.size());
    for (const Token token : tokens) {
      if (static_cast<size_t>(token) >= isSeen.size() || isSeen[token]) continue;
      isSeen[token] = true;
      change(logits_[token]);
    }
  };
  if (repetition != 1)
    forEachOnce(history, [&](float& x) { x = x > 0 ? x / repetition : x * repetition; });
  forEachOnce(drawn, [&](float& x) { x -= presence; });
  for (const Token token : drawn) logits_[token] -= frequency;
  return logits_;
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

Result<Token> Sampler::sample(std::span<const float> logits, std::span<const Token> history,
                              std::span<const Token> drawn) {
  logits = adjusted(logits, history, drawn);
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
  if (adjustments_.minP > 0) {
    std::erase_if(candidates_, [&](const Candidate& x) { return x.weight < adjustments_.minP; });
    total = 0;
    for (const Candidate& candidate : candidates_) total += candidate.weight;
  }

  // The standard's distributions differ between libraries; its engines do not.
  double rest = std::ldexp(random_() >> 11, -53) * total;
  for (const Candidate& candidate : candidates_) {
    rest -= candidate.weight;
    if (rest < 0) return candidate.token;
  }
  return best.token;
}

}  // namespace heddle::llm
