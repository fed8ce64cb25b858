#include "api/llm/generation.h"

#include <algorithm>
#include <cmath>

namespace heddle::llm {

Result<Generation> Generation::create(const Model& model, GenerationSettings settings) {
  if (settings.maxTokens.value_or(0) < 0) {
    return invalidArgument("the most tokens to make cannot be {}", *settings.maxTokens);
  }
  const auto exists = [&](Token token) { return token >= 0 && token < model.vocabularySize(); };
  for (const auto& [token, bias] : settings.adjustments.bias) {
    if (!exists(token)) return invalidArgument("there is no token {} to bias", token);
  }
  for (const Token token : model.metadata().suppressed) {
    if (exists(token)) settings.adjustments.bias[token] = -INFINITY;
  }
  HEDDLE_ASSIGN(Sampler sampler,
                Sampler::create(settings.sampling, std::move(settings.adjustments), settings.seed));
  Generation generation(std::move(sampler));
  generation.maxTokens_ = settings.maxTokens;
  generation.topLogprobs_ = settings.topLogprobs;
  for (const Token token : settings.stopTokens) generation.stops_.push_back({token});
  for (const litertlm::Tokens& stop : model.metadata().stops) {
    if (!stop.numbers.empty() && !settings.ignoresFileStops)
      generation.stops_.push_back(stop.numbers);
  }
  return generation;
}

bool Generation::hasStopped() const {
  return std::ranges::any_of(stops_, [&](const std::vector<Token>& stop) {
    return stop.size() <= sampled_.size() &&
           std::ranges::equal(stop, std::span(sampled_).last(stop.size()));
  });
}

bool Generation::isOver(const Session& session) {
  if (finish_ == Finish::kNotYet && maxTokens_ == std::ssize(sampled_)) {
    finish_ = Finish::kMaxTokens;
  }
  if (finish_ == Finish::kNotYet &&
      std::ssize(session.tokens()) == session.model().contextLength()) {
    finish_ = Finish::kContextFull;
  }
  return finish_ != Finish::kNotYet;
}

Result<std::optional<Token>> Generation::next(Session& session, const Interrupt& interrupt) {
  if (isOver(session)) return std::nullopt;
  HEDDLE_ASSIGN(const std::span<const float> logits, session.logits(interrupt));
  HEDDLE_ASSIGN(const Token token, sampler_.sample(logits, session.tokens(), sampled_));
  if (topLogprobs_) logprobs_ = logprobsOf(logits, token, *topLogprobs_);
  sampled_.push_back(token);
  if (hasStopped()) {
    finish_ = Finish::kStopToken;
    return std::nullopt;
  }
  HEDDLE_TRY(session.append({&token, 1}));
  return token;
}

}  // namespace heddle::llm
