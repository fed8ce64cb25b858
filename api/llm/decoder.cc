#include "api/llm/decoder.h"

#include <unistd.h>

#include <algorithm>
#include "core/base/align.h"

namespace heddle::llm {
namespace {

/// Each step reads all the weights. This many rows of arithmetic take about as long as that.
constexpr double kRowsPerPass = 4;

}  // namespace

Result<std::shared_ptr<Decoder>> Decoder::create(std::unique_ptr<heddle::Session> session,
                                                 const Parts& parts) {
  auto self = std::make_shared<Decoder>();
  self->session_ = std::move(session);
  self->embedders_ = parts.embedders;
  self->ringSlots_ = self->contextLength_ = parts.signatures.contextLength;
  const std::vector<Signature>& all = self->session_->module().reflection().signatures;
  for (const std::string& key : parts.signatures.keys) {
    const auto signature = std::ranges::find(all, key, &Signature::key);
    if (signature == all.end()) return invalidArgument("the module has no signature '{}'", key);
    const std::string where = fmt::format("'{}'", key);
    HEDDLE_TRY(allocate(*self->session_, signature->entry).within(where));
    if (self->graphs_.empty()) {
      HEDDLE_TRY(self->layOutStates(*signature, parts.signatures).within(where));
    }
    HEDDLE_TRY(self->addGraph(*signature, parts).within(where));
  }
  return self;
}

Status Decoder::layOutStates(const Signature& decode, const Signatures& signatures) {
  size_t end = 0;
  for (const DeclaredState& declared : signatures.states) {
    const SignaturePort* port = findPort(decode.inputs, declared.name);
    if (port == nullptr) return invalidArgument("the module has no input '{}'", declared.name);
    const runtime::TensorView state = session_->input(decode.entry, port->position);
    StateLayout layout{alignUp(end, sysconf(_SC_PAGESIZE)), state.bytes};
    end = layout.offset + layout.bytes;
    const bool isNarrowed = state.type != declared.type;
    hasNarrowCaches_ |= isNarrowed;
    if (declared.timeAxis && state.bytes != 0 && bitsOf(state.type) >= 8) {
      const size_t axis = isNarrowed ? state.shape.size() - 2 : *declared.timeAxis;
      HEDDLE_ASSIGN(layout.rowBytes, byteSize(state.type, state.shape.subspan(axis + 1)));
      layout.slots = state.shape[axis];
      layout.isNarrowed = isNarrowed;
      ringSlots_ = std::min(ringSlots_, layout.slots);
    }
    mayPad_ &= layout.slots >= contextLength_;
    layouts_.push_back(layout);
  }
  return {};
}

Status Decoder::addGraph(const Signature& signature, const Parts& parts) {
  Graph graph{signature.key, signature.entry};
  const bool isDecode = graphs_.empty();
  bool readsTokens = false;
  for (const auto& [name, position] : signature.inputs) {
    const std::optional<Role> role = roleOf(name);
    readsTokens |= role == Role::kTokens || role == Role::kEmbeddings;
    if (role == Role::kPositions) graph.rows = integersIn(session_->input(graph.entry, position));
  }
  if (!readsTokens || graph.rows == 0 || (isDecode && graph.rows != 1)) {
    return unsupported("it must take tokens or embeddings, and {}",
                       isDecode ? "one position" : "their positions");
  }
  // Its tokens would overwrite each other.
  if (!isDecode && graph.rows > ringSlots_) return {};
  for (const auto& [name, position] : signature.inputs) {
    if (const std::optional<Role> role = roleOf(name)) {
      HEDDLE_TRY(addInput(graph, *role, session_->input(graph.entry, position), parts)
                     .within(fmt::format("input '{}'", name)));
    }
  }

  for (size_t state = 0; state < layouts_.size(); ++state) {
    const std::string& name = parts.signatures.states[state].name;
    const SignaturePort* input = findPort(signature.inputs, name);
    const SignaturePort* output = findPort(signature.outputs, name);
    const size_t bytes = layouts_[state].bytes;
    if (!input || !output || session_->input(graph.entry, input->position).bytes != bytes ||
        session_->output(graph.entry, output->position).bytes != bytes) {
      return unsupported("it must take and give the state '{}' in one size", name);
    }
    graph.stateInputs.push_back({state, input->position});
    graph.stateOutputs.push_back({state, output->position});
  }

  if (isDecode) {
    const SignaturePort* port = findPort(signature.outputs, "logits");
    if (port == nullptr) return invalidArgument("it has no output 'logits'");
    const runtime::TensorView logits = session_->output(graph.entry, port->position);
    logitsPosition_ = port->position;
    vocabularySize_ = logits.as<float>().size();
    if (logits.type != ElementType::kFloat32 || logits.shape.empty() || vocabularySize_ == 0 ||
        logits.shape.back() != vocabularySize_) {
      return unsupported("its logits are {}{}, not one row of float32", nameOf(logits.type),
                         formatShape(logits.shape));
    }
  }
  graphs_.push_back(std::move(graph));
  return {};
}

Status Decoder::addInput(Graph& graph, Role role, const runtime::TensorView& input,
                         const Parts& parts) {
  const auto expect = [&](bool holds, std::string_view what) {
    if (holds) return Status();
    return unsupported("it is {}{}, not {}", nameOf(input.type), formatShape(input.shape), what);
  };
  graph.inputs.emplace_back(role, input);
  switch (role) {
    case Role::kTokens:
    case Role::kPositions:
      return expect(integersIn(input) == graph.rows, "one integer for each position");
    case Role::kRange:
      return expect(integersIn(input) >= 3, "three integers or more");
    case Role::kEmbeddings:
    case Role::kPerLayerEmbeddings:
      if (!embedders_.contains(role)) return invalidArgument("the file has no embedder for it");
      return embedders_[role]->check(input, graph.rows);
    case Role::kMask:
    case Role::kLocalMask:
      break;
  }
  const bool isLocal = role == Role::kLocalMask;
  if (isLocal && parts.slidingWindow <= 0) {
    return invalidArgument("the file does not say how wide the sliding window is");
  }
  HEDDLE_ASSIGN(Mask mask,
                Mask::create(input, graph.rows, isLocal ? parts.slidingWindow : contextLength_,
                             isLocal ? ringSlots_ : contextLength_, contextLength_));
  graph.masks.push_back(std::move(mask));
  return {};
}

Decoder::Graph& Decoder::cheapestGraph(int64_t start, int64_t count) {
  Graph* best = &graphs_.front();
  double leastCost = 1;
  for (Graph& graph : graphs_) {
    // A write that would pass the cache's end is moved back, over earlier rows.
    if (count == 0 || start + graph.rows > contextLength_ || (graph.rows > count && !mayPad_)) {
      continue;
    }
    const double cost = (1 + graph.rows / kRowsPerPass) / std::min(graph.rows, count);
    if (cost < leastCost) {
      leastCost = cost;
      best = &graph;
    }
  }
  return *best;
}

Status Decoder::fillInputs(Graph& graph, int64_t start, std::span<const Token> tokens) {
  const int64_t count = tokens.size();
  for (const auto& [role, input] : graph.inputs) {
    if (role == Role::kTokens) {
      for (int64_t i = 0; i < graph.rows; ++i) store(input, i, i < count ? tokens[i] : 0);
    } else if (role == Role::kPositions) {
      for (int64_t i = 0; i < graph.rows; ++i) store(input, i, start + i);
    } else if (role == Role::kRange) {
      std::ranges::fill(input.as<std::byte>(), std::byte{});
      for (int64_t i = 0; i < 3; ++i) store(input, i, i == 0 ? start : start + count);
    } else if (role == Role::kEmbeddings || role == Role::kPerLayerEmbeddings) {
      HEDDLE_TRY(embedders_[role]->lookUp(tokens, input));
    }
  }
  for (Mask& mask : graph.masks) mask.update(start, count);
  return {};
}

void Decoder::bind(Graph& graph, const Cache& cache) {
  if (std::exchange(graph.boundCache, cache.state(0).data()) == cache.state(0).data()) return;
  for (const auto& [state, position] : graph.stateInputs) {
    session_->bindInput(graph.entry, position, cache.state(state));
  }
  for (const auto& [state, position] : graph.stateOutputs) {
    session_->bindOutput(graph.entry, position, cache.state(state));
  }
}

Result<int64_t> Decoder::step(Cache& cache, int64_t start, std::span<const Token> tokens,
                              std::span<float> logits) {
  const std::lock_guard lock(mutex_);
  const int64_t beforeLast = std::ssize(tokens) - 1;
  Graph& graph = cheapestGraph(start, beforeLast);
  const int64_t count = std::clamp<int64_t>(beforeLast, 1, graph.rows);
  HEDDLE_TRY(session_->environment().traced(graph.key, [&]() -> Status {
    HEDDLE_TRY(fillInputs(graph, start, tokens.first(count)));
    bind(graph, cache);
    return session_->invoke(graph.entry);
  }));
  // The logits would not tell: quantizing an activation turns a NaN into a number.
  if (cache.overflows(start, start + graph.rows)) return 0;
  cache.truncate(start + graph.rows, start + count);
  if (beforeLast == 0) {
    std::ranges::copy(session_->output(graph.entry, logitsPosition_).as<float>(), logits.begin());
  }
  return count;
}

}  // namespace heddle::llm
