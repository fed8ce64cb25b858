#include "api/llm/signatures.h"

#include <algorithm>
#include <map>

#include "core/base/text.h"

namespace heddle::llm {
namespace {

/// For a file that leaves them open: the exporter's defaults.
constexpr int64_t kDefaultContext = 4096;
constexpr int64_t kDefaultPrefillRows = 128;

/// One signature, with its inputs' open dimensions filled in.
struct Candidate {
  const Signature* signature = nullptr;
  const EntryPoint* entry = nullptr;
  std::map<std::string, TensorInfo> inputs;
  std::vector<Shape> shapes;  ///< By position.
  std::string unknownInput;
};

bool isMask(std::optional<Role> role) { return role == Role::kMask || role == Role::kLocalMask; }

Candidate examine(const Reflection& reflection, const Signature& signature, int64_t rows,
                  int64_t context) {
  Candidate candidate{&signature, &reflection.entries[signature.entry]};
  for (const TensorInfo& input : candidate.entry->inputs) candidate.shapes.push_back(input.shape);
  for (const auto& [name, position] : signature.inputs) {
    const TensorInfo& declared = candidate.entry->inputs[position];
    const std::optional<Role> role = roleOf(name);
    if (!role && !findPort(signature.outputs, name)) candidate.unknownInput = name;
    TensorInfo& input = candidate.inputs[name] = declared;
    const size_t rank = input.shape.size();
    if (input.shapeSignature.size() != rank) continue;
    // The first of several axes is the batch.
    for (size_t axis = rank > 1 ? 1 : 0; axis < rank; ++axis) {
      if (input.shapeSignature[axis] != kDynamicDim) continue;
      input.shape[axis] = !role || (isMask(role) && axis + 1 == rank) ? context : rows;
    }
    candidate.shapes[position] = input.shape;
  }
  return candidate;
}

int64_t stateElements(const Candidate& candidate) {
  int64_t total = 0;
  for (const auto& [name, input] : candidate.inputs) {
    const Result<int64_t> count = elementCount(input.shape);
    if (!roleOf(name) && count.ok()) total += *count;
  }
  return total;
}

bool sharesStates(const Candidate& prefill, const Candidate& decode) {
  return std::ranges::all_of(prefill.inputs, [&](const auto& input) {
    if (roleOf(input.first)) return true;
    const auto same = decode.inputs.find(input.first);
    return same != decode.inputs.end() && same->second.shape == input.second.shape;
  });
}

template <typename Holds>
std::optional<size_t> onlyAxis(size_t rank, Holds holds) {
  std::optional<size_t> found;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (!holds(axis)) continue;
    if (found) return std::nullopt;
    found = axis;
  }
  return found;
}

/// Nothing if it is in doubt, which is slower but safe.
std::optional<size_t> findTimeAxis(const std::string& name, const TensorInfo& state,
                                   const SubgraphInfo& decode, const litertlm::Metadata& metadata,
                                   int64_t maskWidth) {
  const size_t rank = state.shape.size();
  if (const auto given = metadata.timeAxes.find(name); given != metadata.timeAxes.end()) {
    return onlyAxis(rank, [&](size_t axis) { return std::cmp_equal(axis, given->second); });
  }
  const auto startsName = [&](const char* prefix) { return name.starts_with(prefix); };
  if (std::ranges::none_of(std::array{"kv_cache_k_", "kv_cache_v_", "k_cache_", "v_cache_"},
                           startsName)) {
    return std::nullopt;
  }
  for (const OperatorInfo& op : decode.operators) {
    if (op.name != "DYNAMIC_UPDATE_SLICE" || op.inputs.size() < 2 || op.inputs[0] != state.index ||
        static_cast<size_t>(op.inputs[1]) >= decode.tensors.size()) {
      continue;
    }
    const Shape& row = decode.tensors[op.inputs[1]].shape;
    if (row.size() != rank) continue;
    return onlyAxis(rank, [&](size_t axis) { return row[axis] != state.shape[axis]; });
  }
  return onlyAxis(rank, [&](size_t axis) { return state.shape[axis] == maskWidth; });
}

}  // namespace

std::optional<Role> roleOf(std::string_view input) {
  using enum Role;
  static constexpr std::pair<std::string_view, Role> kNames[] = {
      {"tokens", kTokens},
      {"token_ids", kTokens},
      {"input_pos", kPositions},
      {"positions", kPositions},
      {"mask", kMask},
      {"attn_mask", kMask},
      {"local_mask", kLocalMask},
      {"attn_mask_local", kLocalMask},
      {"local_attn_mask", kLocalMask},
      {"embeddings", kEmbeddings},
      {"per_layer_embeddings", kPerLayerEmbeddings},
      {"param_tensor", kRange}};
  for (const auto& [name, role] : kNames) {
    if (name == input) return role;
  }
  return std::nullopt;
}

const SignaturePort* findPort(const std::vector<SignaturePort>& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &SignaturePort::name);
  return found == ports.end() ? nullptr : &*found;
}

Result<Signatures> Signatures::find(const loader::Model& model,
                                    const litertlm::Metadata& metadata) {
  const Reflection& reflection = model.reflection();
  const int64_t openContext = metadata.maxTokens > 0 ? metadata.maxTokens : kDefaultContext;
  // A file may have signatures for several cache lengths, for images, and for adapters.
  const auto rank = [](const Candidate& candidate) {
    return std::pair(candidate.unknownInput.empty(), stateElements(candidate));
  };
  std::optional<Candidate> decode;
  for (const Signature& signature : reflection.signatures) {
    if (!signature.key.starts_with("decode")) continue;
    Candidate candidate = examine(reflection, signature, 1, openContext);
    if (!decode || rank(candidate) > rank(*decode)) decode = std::move(candidate);
  }
  if (!decode) {
    const auto quoted = [](const Signature& other) { return fmt::format("'{}'", other.key); };
    return invalidArgument(
        "not a language model: it needs the signature 'decode', and has {}",
        reflection.signatures.empty() ? "none" : joined(reflection.signatures, ", ", quoted));
  }
  if (!decode->unknownInput.empty()) {
    return unsupported("'{}' has the input '{}', which is neither a known one nor also an output",
                       decode->signature->key, decode->unknownInput);
  }

  Signatures found{.keys = {decode->signature->key},
                   .shapes = {{decode->signature->entry, decode->shapes}}};
  for (const Signature& signature : reflection.signatures) {
    if (!signature.key.starts_with("prefill")) continue;
    const Candidate prefill =
        examine(reflection, signature, std::min(kDefaultPrefillRows, openContext), openContext);
    if (!prefill.unknownInput.empty() || !sharesStates(prefill, *decode)) continue;
    found.keys.push_back(signature.key);
    found.shapes.emplace(signature.entry, prefill.shapes);
  }

  int64_t maskWidth = 0;
  for (const auto& [name, input] : decode->inputs) {
    if (roleOf(name) == Role::kMask && !input.shape.empty()) maskWidth = input.shape.back();
  }
  int64_t longestCache = 0;
  int64_t longestAxis = 0;
  for (const auto& [name, input] : decode->inputs) {
    if (roleOf(name)) continue;
    const std::optional<size_t> axis =
        findTimeAxis(name, input, model.subgraphs()[decode->entry->subgraph], metadata, maskWidth);
    found.states.push_back({name, input.type, axis, input.shape.size()});
    if (axis) longestCache = std::max(longestCache, input.shape[*axis]);
    for (const int64_t extent : input.shape) longestAxis = std::max(longestAxis, extent);
  }
  if (found.states.empty()) {
    return invalidArgument("'{}' has no cache: no input is also an output", found.keys.front());
  }
  for (const int64_t length : {maskWidth, longestCache, int64_t{metadata.maxTokens}, longestAxis}) {
    if (found.contextLength <= 0) found.contextLength = length;
  }
  for (const auto& [name, type, axis, dimensions] : found.states) {
    if (axis && type == ElementType::kFloat32 &&
        decode->inputs[name].shape[*axis] >= found.contextLength) {
      found.caches.push_back(name);
    }
  }
  return found;
}

}  // namespace heddle::llm
