// The exporters' conventions: which signatures run a language model, and what their inputs mean.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/loader/model.h"
#include "core/litertlm/metadata.h"

namespace heddle::llm {

enum class Role : uint8_t {
  kTokens,
  kPositions,
  kMask,
  kLocalMask,  ///< For the layers that see only a sliding window.
  kEmbeddings,
  kPerLayerEmbeddings,
  kRange,  ///< The first position of a step, and twice its end.
};

std::optional<Role> roleOf(std::string_view input);
/// Null if there is none of that name.
const SignaturePort* findPort(const std::vector<SignaturePort>& ports, std::string_view name);

/// An input of `decode` that is also its output: a cache, or a recurrent layer's state.
struct DeclaredState {
  std::string name;
  ElementType type{};
  /// The axis on which position p has row p, modulo the axis's extent.
  std::optional<size_t> timeAxis;
  size_t rank = 0;
};

struct Signatures {
  /// `decode`, and then the prefill signatures that share its states.
  std::vector<std::string> keys;
  std::vector<DeclaredState> states;
  int64_t contextLength = 0;
  /// By entry point, the inputs' shapes with sizes for the dimensions that the file leaves open.
  std::map<size_t, std::vector<Shape>> shapes;
  /// The float32 states that have a row for every position.
  std::vector<std::string> caches;

  static Result<Signatures> find(const loader::Model& model, const litertlm::Metadata& metadata);
};

}  // namespace heddle::llm
