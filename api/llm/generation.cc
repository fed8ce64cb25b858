#include "api/llm/generation.h"

#include <algorithm>

namespace heddle::llm {

Result<Generation> Generation::create(const Model& model, GenerationSettings settings) {
  if (settings.maxTokens.value_or(0) < 0) {
    return invalidArgument("the most tokens to make cannot be {}", *settings.maxTokens);
  }
  HEDDLE_ASSIGN(Sampler sampler,
                Sampler::create(settings.sampling, settings.seed, model.metadata().suppressed));
  Generation generation(std::move(sampler));
  generation.maxTokens_ = settings.maxTokens;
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
  HEDDLE_ASSIGN(const Token token, sampler_.sample(logits));
  sampled_.push_back(token);
  if (hasStopped()) {
    finish_ = Finish::kStopToken;
    return std::nullopt;
  }
  HEDDLE_TRY(session.append({&token, 1}));
  return token;
}

}  // namespace heddle::llm
