// Draws a token from logits.
#pragma once

#include <map>
#include <random>
#include <span>
#include <vector>

#include "api/llm/tensors.h"
#include "core/litertlm/metadata.h"

namespace heddle::llm {

using litertlm::SamplingSettings;

/// What a caller may ask of sampling beyond what a file can.
struct Adjustments {
  std::map<Token, float> bias;
  /// Divides the positive logits of the tokens so far, and multiplies their negative ones.
  float repetitionPenalty = 1;
  /// Subtracted for each time that a token has been drawn, and once if it has been at all.
  float frequencyPenalty = 0;
  float presencePenalty = 0;
  float minP = 0;  ///< As a share of the best token's probability.
};

using Logprobs = std::vector<std::pair<Token, float>>;
/// The logarithm of `chosen`'s probability, and then those of the `count` likeliest tokens.
Logprobs logprobsOf(std::span<const float> logits, Token chosen, uint32_t count);

/// Applies the bias, the penalties, the temperature, top-k, top-p and min-p, in that order. Of
/// equal logits, the lower token ranks first. The same seed and logits give the same tokens.
class Sampler {
 public:
  static Result<Sampler> create(const SamplingSettings& settings, Adjustments adjustments,
                                uint64_t seed);

  /// Fails on NaN, and if no token is possible. `history` has the prompt too.
  Result<Token> sample(std::span<const float> logits, std::span<const Token> history,
                       std::span<const Token> drawn);

 private:
  struct Candidate {
    float logit = 0;
    Token token = 0;
    float weight = 0;
  };

  explicit Sampler(uint64_t seed) : random_(seed) {}
  std::span<const float> adjusted(std::span<const float> logits, std::span<const Token> history,
                                  std::span<const Token> drawn);
  double keepNucleus(double total);

  SamplingSettings settings_;
  std::mt19937_64 random_;
  Adjustments adjustments_;
  std::vector<float> logits_;
  std::vector<Candidate> candidates_;
};

}  // namespace heddle::llm
