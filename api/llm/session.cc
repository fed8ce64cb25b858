#include "api/llm/session.h"

#include <algorithm>
#include <array>

namespace heddle::llm {

Session::Session(std::shared_ptr<Model> model)
    : model_(std::move(model)), decoder_(model_->decoder()) {}

Status Session::check(std::span<const Token> tokens, int64_t before) const {
  const int64_t total = before + std::ssize(tokens);
  if (total > model_->contextLength()) {
    return invalidArgument(
        "the prompt has {} tokens{}, but the model's context holds {}", total,
        before == 0 ? "" : fmt::format(" ({} in the session and {} new)", before, tokens.size()),
        model_->contextLength());
  }
  for (const Token token : tokens) {
    if (token < 0 || token >= model_->vocabularySize()) {
      return invalidArgument("there is no token {}: the model has {}", token,
                             model_->vocabularySize());
    }
  }
  return {};
}

Status Session::append(std::span<const Token> tokens) {
  HEDDLE_TRY(check(tokens, tokens_.size()));
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  hasLogits_ &= tokens.empty();
  return {};
}

Result<std::span<const float>> Session::logits(const Interrupt& interrupt) {
  if (tokens_.empty()) return invalidArgument("there are no logits before the first token");
  while (!hasLogits_) {
    if (interrupt && interrupt()) return Status(StatusCode::kCancelled, "interrupted");
    HEDDLE_TRY(advance(std::array{this}));
  }
  return std::span<const float>(logits_);
}

Result<std::span<const float>> Session::feed(std::span<const Token> tokens,
                                             const Interrupt& interrupt) {
  const int64_t before = tokens_.size();
  HEDDLE_TRY(append(tokens));
  Result<std::span<const float>> result = logits(interrupt);
  if (!result.ok()) HEDDLE_TRY(rewind(before));
  return result;
}

Decoder::Step Session::nextStep() const {
  return decoder_->plan(std::min(cached_, std::ssize(tokens_) - 1), tokens_.size());
}

Result<Decoder::Work> Session::startStep() {
  if (!cache_) {
    HEDDLE_ASSIGN(cache_, decoder_->newCache());
  }
  const Decoder::Step step = nextStep();
  Decoder::Work work = {&*cache_, step, tokens().subspan(step.start, step.end - step.start)};
  if (step.end == std::ssize(tokens_)) {
    logits_.resize(model_->vocabularySize());
    work.logits = logits_;
  }
  return work;
}

Status Session::endStep(const Decoder::Work& work) {
  if (work.hasOverflowed) {
    truncateCache(0);
    HEDDLE_ASSIGN(decoder_, model_->widen());
    overflowEnd_ = work.step.end;
    return {};
  }
  steps_.push_back(work.step);
  cached_ = work.step.end;
  hasLogits_ = !work.logits.empty();
  return {};
}

Status Session::advance(std::span<Session* const> sessions) {
  // The logits come from the step that takes the last token.
  for (Session* session : sessions) {
    if (session->cached_ == std::ssize(session->tokens_)) {
      session->truncateCache(session->cached_ - 1);
    }
  }
  const auto advanceAlike = [](std::span<Session* const> alike) -> Status {
    if (alike.empty()) return {};
    std::vector<Decoder::Work> batch;
    for (Session* session : alike) {
      HEDDLE_ASSIGN(batch.emplace_back(), session->startStep());
    }
    HEDDLE_TRY(alike.front()->decoder_->run(batch));
    for (size_t i = 0; i < alike.size(); ++i) HEDDLE_TRY(alike[i]->endStep(batch[i]));
    return {};
  };
  std::vector<Session*> narrow;
  std::vector<Session*> wide;
  for (Session* session : sessions) (session->overflowEnd_ == 0 ? narrow : wide).push_back(session);
  Status status = advanceAlike(narrow);
  if (status.ok()) status = advanceAlike(wide);
  if (!status.ok()) {
    for (Session* session : sessions) session->truncateCache(0);
  }
  return status;
}

void Session::truncateCache(int64_t length) {
  // Only its own tokens decide whether a sequence's cache is wide.
  if (length < overflowEnd_) {
    decoder_ = model_->decoder();
    overflowEnd_ = length = 0;
  }
  if (length != 0 && cache_ && cache_->truncate(cached_, length)) {
    cached_ = std::min(cached_, length);
  } else {
    cache_.reset();
    cached_ = 0;
  }
  while (!steps_.empty() && steps_.back().end > cached_) steps_.pop_back();
}

int64_t Session::reusableFor(std::span<const Token> prompt) const {
  const int64_t common = std::ranges::mismatch(prompt, tokens_).in1 - prompt.begin();
  const int64_t most = std::min({common, cached_, std::ssize(prompt) - 1});
  int64_t length = decoder_->isGroupingInvariant() ? most : 0;
  for (const Decoder::Step& step : steps_) {
    if (step.end > most || length == most || step != decoder_->plan(length, prompt.size())) break;
    length = step.end;
  }
  const bool isKept = length > 0 && length >= overflowEnd_ && cache_->canTruncate(cached_, length);
  return isKept ? length : 0;
}

Status Session::rewind(int64_t length) {
  if (length < 0 || length > std::ssize(tokens_)) {
    return invalidArgument("cannot rewind to {} tokens: the session has {}", length,
                           tokens_.size());
  }
  hasLogits_ &= length == std::ssize(tokens_);
  tokens_.resize(length);
  truncateCache(length);
  return {};
}

Status Session::assign(std::span<const Token> tokens) {
  HEDDLE_TRY(check(tokens, 0));
  const int64_t common = std::ranges::mismatch(tokens, tokens_).in1 - tokens.begin();
  HEDDLE_TRY(rewind(common));
  return append(tokens.subspan(common));
}

Result<Session> Session::fork(int64_t length) const {
  length = std::min(length, std::ssize(tokens_));
  Session other(model_);
  other.decoder_ = decoder_;
  other.overflowEnd_ = overflowEnd_;
  other.tokens_ = tokens_;
  other.steps_ = steps_;
  if (cache_ && cache_->canTruncate(cached_, length)) {
    other.cached_ = std::min(cached_, length);
    HEDDLE_ASSIGN(other.cache_, cache_->copy(cached_, other.cached_));
  }
  other.logits_ = logits_;
  other.hasLogits_ = hasLogits_;
  HEDDLE_TRY(other.rewind(length));
  return other;
}

}  // namespace heddle::llm
