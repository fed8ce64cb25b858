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
  /// An independent session with the same tokens.
  Result<Session> fork() const;

 private:
  Status check(std::span<const Token> tokens, int64_t before) const;
  Status catchUp(const Interrupt& interrupt);
  void truncateCache(int64_t length);

  std::shared_ptr<Model> model_;
  std::shared_ptr<Decoder> decoder_;
  std::vector<Token> tokens_;
  std::optional<Cache> cache_;
  int64_t cached_ = 0;  ///< How many tokens the cache holds.
  std::vector<float> logits_;
  bool hasLogits_ = false;  ///< Whether they follow the last of `tokens_`.
};

}  // namespace heddle::llm
