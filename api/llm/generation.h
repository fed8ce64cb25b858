// The token loop: sample, append, and stop where the model or the caller says.
#pragma once

#include <optional>
#include <vector>

#include "api/llm/sampler.h"
#include "api/llm/session.h"

namespace heddle::llm {

struct GenerationSettings {
  SamplingSettings sampling;
  uint64_t seed = 0;
  std::optional<int64_t> maxTokens;
  std::vector<Token> stopTokens;  ///< Beside those whose numbers the file gives.
  bool ignoresFileStops = false;
  Adjustments adjustments;
  /// If set, each token comes with its log probability, and those of this many of the likeliest.
  std::optional<uint32_t> topLogprobs;
};

/// The C API has these values.
enum class Finish : uint8_t { kNotYet = 0, kStopToken = 1, kMaxTokens = 2, kContextFull = 3 };

class Generation {
 public:
  static Result<Generation> create(const Model& model, GenerationSettings settings);

  /// Appends a token to `session` and gives it, or gives nothing once it has finished. A stop token
  /// is neither appended nor given. If the file stops at a sequence, that is true of its last
  /// token.
  Result<std::optional<Token>> next(Session& session, const Interrupt& interrupt = nullptr);
  /// Of the last token, from the logits as the model gave them.
  const Logprobs& logprobs() const { return logprobs_; }
  Finish finish() const { return finish_; }
  /// Whether it has finished, or `session` has reached a limit, which then finishes it.
  bool isOver(const Session& session);

 private:
  explicit Generation(Sampler sampler) : sampler_(std::move(sampler)) {}
  bool hasStopped() const;

  Sampler sampler_;
  std::optional<int64_t> maxTokens_;
  std::optional<uint32_t> topLogprobs_;
  Logprobs logprobs_;
  std::vector<std::vector<Token>> stops_;
  std::vector<Token> sampled_;
  Finish finish_ = Finish::kNotYet;
};

}  // namespace heddle::llm
