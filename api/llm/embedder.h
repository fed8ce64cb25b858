// A graph of its own that looks up tokens' embeddings.
#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "api/llm/tensors.h"

namespace heddle::llm {

/// Threads may share one.
class Embedder {
 public:
  /// Uses the entry point that takes one token.
  static Result<std::shared_ptr<Embedder>> create(std::unique_ptr<heddle::Session> session);

  /// Fails unless `table` has a row of the embedder's type and size for each of `rows` tokens.
  Status check(const runtime::TensorView& table, int64_t rows) const;
  /// Fills the first rows of `table`, and clears the others.
  Status lookUp(std::span<const Token> tokens, const runtime::TensorView& table);

 private:
  std::unique_ptr<heddle::Session> session_;
  size_t entry_ = 0;
  mutable std::mutex mutex_;
};

}  // namespace heddle::llm
