// Draws a token from logits.
#pragma once

#include <random>
#include <span>
#include <vector>

#include "api/llm/tensors.h"
#include "core/litertlm/metadata.h"

namespace heddle::llm {

using litertlm::SamplingSettings;

/// Applies the temperature, then top-k, then top-p. Of equal logits, the lower token ranks first.
/// The same seed and logits give the same tokens.
class Sampler {
 public:
  static Result<Sampler> create(const SamplingSettings& settings, uint64_t seed,
                                std::span<const Token> suppressed);

  /// Fails on NaN, and if no token is possible.
  Result<Token> sample(std::span<const float> logits);

 private:
  struct Candidate {
    float logit = 0;
    Token token = 0;
    float weight = 0;
  };

  explicit Sampler(uint64_t seed) : random_(seed) {}
  double keepNucleus(double total);

  SamplingSettings settings_;
  std::mt19937_64 random_;
  std::vector<Token> suppressed_;
  std::vector<float> logits_;
  std::vector<Candidate> candidates_;
};

}  // namespace heddle::llm
