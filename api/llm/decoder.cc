#include "api/llm/decoder.h"

#include <unistd.h>

#include <algorithm>

#include "core/base/align.h"
#include "core/request/batch_names.h"

namespace heddle::llm {
namespace {

/// Each step reads all the weights. This many rows of arithmetic take about as long as that.
constexpr double kRowsPerPass = 4;

}  // namespace

Result<std::shared_ptr<Decoder>> Decoder::create(std::unique_ptr<heddle::Session> session,
                                                 const Parts& parts) {
  auto self = std::make_shared<Decoder>();
  self->session_ = std::move(session);
  self->pool_ =
      std::make_unique<runtime::ThreadPool>(self->session_->environment().world->threadCount());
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
    HEDDLE_TRY(self->addGraph(*signature, parts, 0).within(where));
  }
  for (const int64_t sequences : parts.batches) {
    const std::string key = batchKey(parts.signatures.keys.front(), sequences);
    const auto signature = std::ranges::find(all, key, &Signature::key);
    // Its sequences then take turns: the module was compiled beforehand, or has no batched form.
    if (signature == all.end()) break;
    HEDDLE_TRY(allocate(*self->session_, signature->entry));
    HEDDLE_TRY(self->addGraph(*signature, parts, sequences).within(fmt::format("'{}'", key)));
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
    // On a mesh, a new first axis counts the local devices, of which there may be none.
    const size_t added = session_->environment().mesh ? 1 : 0;
    if (declared.timeAxis && std::ranges::count(state.shape.subspan(added), 0) == 0 &&
        bitsOf(state.type) >= 8) {
      const size_t axis = added + (isNarrowed ? declared.rank - 2 : *declared.timeAxis);
      HEDDLE_ASSIGN(layout.rowBytes, byteSize(state.type, state.shape.subspan(axis + 1)));
      if (state.shape.size() > added + declared.rank) layout.block = state.shape.back();
      layout.rowBytes /= layout.block;
      layout.slots = state.shape[axis] * layout.block;
      layout.isNarrowed = isNarrowed;
      ringSlots_ = std::min(ringSlots_, layout.slots);
    }
    mayPad_ &= layout.slots >= contextLength_;
    layouts_.push_back(layout);
  }
  return {};
}

Status Decoder::addGraph(const Signature& signature, const Parts& parts, int64_t sequences) {
  Graph graph{signature.key, signature.entry};
  const int64_t slots = std::max<int64_t>(sequences, 1);
  const bool isDecode = graphs_.empty() || sequences != 0;
  bool readsTokens = false;
  for (const auto& [name, position] : signature.inputs) {
    const std::optional<Role> role = roleOf(singleName(name));
    readsTokens |= role == Role::kTokens || role == Role::kEmbeddings;
    if (role == Role::kPositions) graph.rows = integersIn(session_->input(graph.entry, position));
  }
  if (!readsTokens || graph.rows == 0 || (isDecode && graph.rows != 1)) {
    return unsupported("it must take tokens or embeddings, and {}",
                       isDecode ? "one position" : "their positions");
  }
  // Its tokens would overwrite each other.
  if (!isDecode && graph.rows > ringSlots_) return {};
  while (std::ssize(graph.slots) < slots) HEDDLE_TRY(addSlot(graph, signature, parts, sequences));

  if (isDecode) {
    const SignaturePort* port = findPort(signature.outputs, "logits");
    if (port == nullptr) return invalidArgument("it has no output 'logits'");
    const runtime::TensorView logits = session_->output(graph.entry, port->position);
    graph.logitsPosition = port->position;
    vocabularySize_ = logits.as<float>().size() / slots;
    if (logits.type != ElementType::kFloat32 || logits.shape.empty() || vocabularySize_ == 0 ||
        logits.shape.back() != vocabularySize_) {
      return unsupported("its logits are {}{}, not one row of float32", nameOf(logits.type),
                         formatShape(logits.shape));
    }
  }
  (sequences == 0 ? graphs_ : batches_).push_back(std::move(graph));
  return {};
}

Status Decoder::addSlot(Graph& graph, const Signature& signature, const Parts& parts,
                        int64_t sequences) {
  const int64_t index = graph.slots.size();
  Slot& slot = graph.slots.emplace_back();
  for (const auto& [name, position] : signature.inputs) {
    const std::string_view single = singleName(name);
    const std::optional<Role> role = roleOf(single);
    if (!role || (name != single && name != portName(single, index))) continue;
    runtime::TensorView input = session_->input(graph.entry, position);
    if (sequences != 0 && name == single) {
      const size_t bytes = input.bytes / sequences;
      input = {input.type, input.shape.subspan(1), input.data + index * bytes, bytes};
    }
    HEDDLE_TRY(
        addInput(slot, graph.rows, *role, input, parts).within(fmt::format("input '{}'", name)));
  }

  for (size_t state = 0; state < layouts_.size(); ++state) {
    std::string name = parts.signatures.states[state].name;
    if (sequences != 0) name = portName(name, index);
    const SignaturePort* input = findPort(signature.inputs, name);
    const SignaturePort* output = findPort(signature.outputs, name);
    const size_t bytes = layouts_[state].bytes;
    if (!input || !output || session_->input(graph.entry, input->position).bytes != bytes ||
        session_->output(graph.entry, output->position).bytes != bytes) {
      return unsupported("it must take and give the state '{}' in one size", name);
    }
    slot.stateInputs.push_back({state, input->position});
    slot.stateOutputs.push_back({state, output->position});
  }
  return {};
}

Status Decoder::addInput(Slot& slot, int64_t rows, Role role, const runtime::TensorView& input,
                         const Parts& parts) {
  const auto expect = [&](bool holds, std::string_view what) {
    if (holds) return Status();
    return unsupported("it is {}{}, not {}", nameOf(input.type), formatShape(input.shape), what);
  };
  slot.inputs.emplace_back(role, input);
  switch (role) {
    case Role::kTokens:
    case Role::kPositions:
      return expect(integersIn(input) == rows, "one integer for each position");
    case Role::kRange:
      return expect(integersIn(input) >= 3, "three integers or more");
    case Role::kEmbeddings:
    case Role::kPerLayerEmbeddings:
      if (!embedders_.contains(role)) return invalidArgument("the file has no embedder for it");
      return embedders_[role]->check(input, rows);
    case Role::kMask:
    case Role::kLocalMask:
      break;
  }
  const bool isLocal = role == Role::kLocalMask;
  if (isLocal && parts.slidingWindow <= 0) {
    return invalidArgument("the file does not say how wide the sliding window is");
  }
  HEDDLE_ASSIGN(Mask mask, Mask::create(input, rows, isLocal ? parts.slidingWindow : contextLength_,
                                        isLocal ? ringSlots_ : contextLength_, contextLength_));
  slot.masks.push_back(std::move(mask));
  return {};
}

/// Only the kernels of one CPU promise it.
bool Decoder::isRowInvariant() const {
  const Environment& environment = session_->environment();
  return environment.device->driver() == "cpu" && !environment.mesh &&
         !session_->model().isModule();
}

bool Decoder::isGroupingInvariant() const {
  // The compiler narrows a cache only if every graph just writes rows to it and attends to them.
  return isRowInvariant() && std::ranges::all_of(layouts_, &StateLayout::isNarrowed);
}

Decoder::Step Decoder::plan(int64_t start, int64_t length) const {
  const int64_t count = length - 1 - start;
  Step best = {0, start, start + 1};
  double leastCost = 1;
  for (size_t graph = 1; graph < graphs_.size(); ++graph) {
    const int64_t rows = graphs_[graph].rows;
    // A write that would pass the cache's end is moved back, over earlier rows.
    if (count == 0 || start + rows > contextLength_ || (rows > count && !mayPad_)) continue;
    const double cost = (1 + rows / kRowsPerPass) / std::min(rows, count);
    if (cost < leastCost) {
      leastCost = cost;
      best = {graph, start, start + std::min(rows, count)};
    }
  }
  return best;
}

Status Decoder::fillInputs(Slot& slot, int64_t rows, int64_t start, std::span<const Token> tokens) {
  const int64_t count = tokens.size();
  for (const auto& [role, input] : slot.inputs) {
    if (role == Role::kTokens) {
      for (int64_t i = 0; i < rows; ++i) store(input, i, i < count ? tokens[i] : 0);
    } else if (role == Role::kPositions) {
      for (int64_t i = 0; i < rows; ++i) store(input, i, start + i);
    } else if (role == Role::kRange) {
      std::ranges::fill(input.as<std::byte>(), std::byte{});
      for (int64_t i = 0; i < 3; ++i) store(input, i, i == 0 ? start : start + count);
    } else if (role == Role::kEmbeddings || role == Role::kPerLayerEmbeddings) {
      HEDDLE_TRY(embedders_[role]->lookUp(tokens, input));
    }
  }
  for (Mask& mask : slot.masks) mask.update(start, count);
  return {};
}

void Decoder::bind(const Graph& graph, Slot& slot, const Cache& cache) {
  if (std::exchange(slot.boundCache, cache.state(0).data()) == cache.state(0).data()) return;
  for (const auto& [state, position] : slot.stateInputs) {
    session_->bindInput(graph.entry, position, cache.state(state));
  }
  for (const auto& [state, position] : slot.stateOutputs) {
    session_->bindOutput(graph.entry, position, cache.state(state));
  }
}

Status Decoder::run(std::span<Work> batch) {
  const std::lock_guard lock(mutex_);
  return batch.front().step.graph == 0 ? decode(batch) : prefill(batch.front());
}

Status Decoder::prefill(Work& work) {
  const auto [index, start, end] = work.step;
  const int64_t written = start + graphs_[index].rows;
  HEDDLE_TRY(invoke(graphs_[index], {&work, 1}));
  work.cache->truncate(written, end);
  if (!work.hasOverflowed || written == end) return {};
  // It may have been the padding, which must not decide how the tokens are computed.
  work.cache->truncate(end, start);
  Work single = {work.cache};
  for (int64_t at = start; at < end && !single.hasOverflowed; ++at) {
    single = {work.cache, {0, at, at + 1}, work.tokens.subspan(at - start, 1)};
    HEDDLE_TRY(decode({&single, 1}));
  }
  work.hasOverflowed = single.hasOverflowed;
  return {};
}

Status Decoder::decode(std::span<Work> batch) {
  while (!batch.empty()) {
    Graph* graph = &graphs_.front();
    for (Graph& wider : batches_) {
      // Where sums may depend on the number of rows, that number is always the same.
      if (graph->slots.size() < batch.size() || !isRowInvariant()) graph = &wider;
    }
    const size_t count = std::min(batch.size(), graph->slots.size());
    HEDDLE_TRY(invoke(*graph, batch.first(count)));
    batch = batch.subspan(count);
  }
  return {};
}

Status Decoder::invoke(Graph& graph, std::span<Work> batch) {
  while (batch.size() + spares_.size() < graph.slots.size()) {
    HEDDLE_ASSIGN(Cache spare, newCache());
    spares_.push_back(std::move(spare));
  }
  HEDDLE_TRY(session_->environment().traced(graph.key, [&]() -> Status {
    static constexpr Token kPadding[] = {0};
    for (size_t i = 0; i < graph.slots.size(); ++i) {
      const Work work =
          i < batch.size() ? batch[i] : Work{&spares_[i - batch.size()], {}, kPadding};
      HEDDLE_TRY(fillInputs(graph.slots[i], graph.rows, work.step.start, work.tokens));
      bind(graph, graph.slots[i], *work.cache);
    }
    return session_->invoke(graph.entry);
  }));
  if (hasNarrowCaches_) HEDDLE_TRY(findOverflows(batch, graph.rows));
  for (size_t i = 0; i < batch.size(); ++i) {
    const Work& work = batch[i];
    if (work.logits.empty()) continue;
    const auto logits = session_->output(graph.entry, graph.logitsPosition).as<float>();
    std::ranges::copy(logits.subspan(i * vocabularySize_, vocabularySize_), work.logits.begin());
  }
  return {};
}

/// The logits would not tell: quantizing an activation turns a NaN into a number.
Status Decoder::findOverflows(std::span<Work> batch, int64_t rows) {
  // The weights have pushed what was written out of the CPU's caches.
  constexpr int64_t kNanosForState = 1000;
  const int64_t states = std::ssize(layouts_);
  std::vector<std::atomic<bool>> found(batch.size());
  const int64_t units = std::ssize(batch) * states;
  pool_->parallelFor(units, units * kNanosForState, [&](int64_t begin, int64_t end, int) {
    for (int64_t unit = begin; unit < end; ++unit) {
      const Work& work = batch[unit / states];
      if (work.cache->overflows(unit % states, work.step.start, work.step.start + rows))
        found[unit / states] = true;
    }
  });
  std::vector<std::string> answers = {std::string(found.begin(), found.end())};
  if (runtime::World& world = *session_->environment().world; world.rankCount() > 1) {
    HEDDLE_ASSIGN(answers, world.allGather(answers.front()));
  }
  for (size_t i = 0; i < batch.size(); ++i) {
    batch[i].hasOverflowed = std::ranges::any_of(
        answers, [&](const std::string& answer) { return i < answer.size() && answer[i] != 0; });
  }
  return {};
}

}  // namespace heddle::llm
