#include "api/llm/session.h"

#include <algorithm>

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
  if (!hasLogits_) {
    HEDDLE_TRY(catchUp(interrupt));
    hasLogits_ = true;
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

Status Session::catchUp(const Interrupt& interrupt) {
  // The logits come from the step that takes the last token.
  truncateCache(std::ssize(tokens_) - 1);
  logits_.resize(model_->vocabularySize());
  while (cached_ < std::ssize(tokens_)) {
    if (interrupt && interrupt()) return {StatusCode::kCancelled, "interrupted"};
    if (!cache_) {
      HEDDLE_ASSIGN(cache_, decoder_->newCache());
    }
    const Result<int64_t> taken =
        decoder_->step(*cache_, cached_, tokens().subspan(cached_), logits_);
    if (taken.ok() && *taken != 0) {
      cached_ += *taken;
      continue;
    }
    truncateCache(0);
    HEDDLE_TRY(taken.status());
    HEDDLE_ASSIGN(decoder_, model_->widen());
  }
  return {};
}

void Session::truncateCache(int64_t length) {
  if (length != 0 && cache_ && cache_->truncate(cached_, length)) {
    cached_ = std::min(cached_, length);
    return;
  }
  cache_.reset();
  cached_ = 0;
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

Result<Session> Session::fork() const {
  Session other(model_);
  other.decoder_ = decoder_;
  other.tokens_ = tokens_;
  if (cache_) {
    HEDDLE_ASSIGN(other.cache_, cache_->copy(cached_));
  }
  other.cached_ = cached_;
  other.logits_ = logits_;
  other.hasLogits_ = hasLogits_;
  return other;
}

}  // namespace heddle::llm
