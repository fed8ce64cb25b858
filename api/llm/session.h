// One sequence of tokens, and the cache that goes with it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "api/llm/model.h"

namespace heddle::llm {

/// Asked before each step. If it gives true, the work ends with kCancelled.
using Interrupt = std::function<bool()>;

/// For one thread at a time. The cache may lag behind the tokens, and catches up when logits are
/// wanted. So does one that a rewind or a failure has emptied.
class Session {
 public:
  explicit Session(std::shared_ptr<Model> model);
  Session(Session&&) = default;
  Session& operator=(Session&&) = default;

  const Model& model() const { return *model_; }
  std::span<const Token> tokens() const { return tokens_; }

  /// Computes nothing. Fails, and adds none, if a token is not the model's or they do not fit.
  Status append(std::span<const Token> tokens);
  /// Those that follow the last token. They last until the session changes.
  Result<std::span<const float>> logits(const Interrupt& interrupt = nullptr);
  /// Both of the above. After a failure, the session has the tokens that it had before.
  Result<std::span<const float>> feed(std::span<const Token> tokens,
                                      const Interrupt& interrupt = nullptr);

  /// Keeps the first `length` tokens.
  Status rewind(int64_t length);
  /// Makes `tokens` the session's, and keeps the work done for those that both begin with.
  Status assign(std::span<const Token> tokens);
  /// An independent session with the same tokens, or with the first `length` of them.
  Result<Session> fork(int64_t length = INT64_MAX) const;

  // For a scheduler, which makes many sessions catch up together.

  bool hasLogits() const { return hasLogits_; }
  /// How many tokens the cache holds.
  int64_t cached() const { return cached_; }
  /// Whether the next step is one that no other session can share.
  bool needsPrefill() const { return !hasLogits_ && nextStep().graph != 0; }
  /// Takes one step for each: a prefill for one session, or a token for any that need none. They
  /// are of one model, have tokens, and lack logits. A failure empties their caches.
  static Status advance(std::span<Session* const> sessions);
  /// How many of `prompt`'s tokens the cache holds, with the very bits that a new session would
  /// get.
  int64_t reusableFor(std::span<const Token> prompt) const;

 private:
  Decoder::Step nextStep() const;
  Result<Decoder::Work> startStep();
  Status endStep(const Decoder::Work& work);
  Status check(std::span<const Token> tokens, int64_t before) const;
  void truncateCache(int64_t length);

  std::shared_ptr<Model> model_;
  std::shared_ptr<Decoder> decoder_;
  std::vector<Token> tokens_;
  std::optional<Cache> cache_;
  int64_t cached_ = 0;
  std::vector<Decoder::Step> steps_;  ///< That filled the cache, but for any that a rewind cut.
  /// How many tokens are known to overflow a narrow cache; 0 if `decoder_` is the model's first.
  int64_t overflowEnd_ = 0;
  std::vector<float> logits_;
  bool hasLogits_ = false;  ///< Whether they follow the last of `tokens_`.
};

}  // namespace heddle::llm
