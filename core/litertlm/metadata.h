// What a container says about its language model, from its two Protocol Buffers messages.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/litertlm/container.h"

namespace heddle::litertlm {

/// Tokens are given by their numbers, or as text that only the tokenizer can turn into numbers.
struct Tokens {
  std::vector<int32_t> numbers;
  std::string text;
};

/// What stands before and after one speaker's turn.
struct Affixes {
  std::string prefix;
  std::string suffix;
};

struct SamplingSettings {
  float temperature = 0;  ///< 0 picks the most likely token.
  int32_t topK = 0;       ///< 0 for no limit.
  float topP = 1;
};

struct Metadata {
  Tokens start;
  std::vector<Tokens> stops;
  std::vector<int32_t> suppressed;  ///< Never to be sampled.
  SamplingSettings sampling;
  std::string chatTemplate;  ///< In Jinja.
  /// By role: "system", "user" and "assistant". Files have these or a template.
  std::map<std::string, Affixes> affixes;

  int32_t maxTokens = 0;
  int32_t slidingWindow = 0;
  /// For each input that is a cache of keys or values, the axis of its positions.
  std::map<std::string, int32_t> timeAxes;

  /// What the container leaves out has the values above.
  static Result<Metadata> read(const Container& container);
};

}  // namespace heddle::litertlm
