#include "api/tensor/internal/trace.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "api/tensor/internal/chain_rule.h"

namespace heddle::tensor::internal {
namespace {

using flat::Op;

thread_local Trace* currentTrace = nullptr;
thread_local bool isPaused = false;
std::atomic<uint64_t> traceCount = 0;

/// The tapes that are recording, on all threads.
struct Tapes {
  struct Entry {
    std::thread::id owner = std::this_thread::get_id();
    bool hasMissedWork = false;
  };

  /// Never destroyed, since daemon threads may outlive static objects.
  static Tapes& all() {
    static auto* const tapes = new Tapes;
    return *tapes;
  }

  /// Tells the tape of `x`, if that is another thread's, of a use that it does not see.
  static void noteUse(const Tensor& x) {
    const uint64_t id = stateOf(x).link.trace;
    if (id == 0 || isPaused) return;
    const std::lock_guard lock(all().mutex);
    const auto tape = all().byId.find(id);
    if (tape != all().byId.end() && tape->second.owner != std::this_thread::get_id())
      tape->second.hasMissedWork = true;
  }

  std::mutex mutex;
  std::map<uint64_t, Entry> byId;
};

/// The first node of the statement that ends at `last`: its region's opener, or `last` itself.
size_t statementStart(const flat::Function& function, size_t last) {
  int depth = 0;
  for (size_t index = last;; --index) {
    if (function.nodes[index].op == Op::kEnd) ++depth;
    if (function.nodes[index].begins()) --depth;
    if (depth <= 0) return index;
  }
}

bool stopsGradients(const flat::Node& node) {
  return node.op == Op::kIdentity && node.lists[0][0] == 0;
}

}  // namespace

Trace::Pause::Pause()
    : paused_(std::exchange(currentTrace, nullptr)), wasPaused_(std::exchange(isPaused, true)) {}

Trace::Pause::~Pause() {
  currentTrace = paused_;
  isPaused = wasPaused_;
}

Trace::Trace(Kind kind)
    : kind_(kind), id_(++traceCount), outer_(std::exchange(currentTrace, this)) {
  if (kind_ != Kind::kTape) return;
  const std::lock_guard lock(Tapes::all().mutex);
  Tapes::all().byId.try_emplace(id_);
}

Trace::~Trace() {
  currentTrace = outer_;
  const std::lock_guard lock(Tapes::all().mutex);
  Tapes::all().byId.erase(id_);
}

Trace* Trace::current() { return currentTrace; }

Trace* Trace::staging() {
  return currentTrace != nullptr && currentTrace->kind_ == Kind::kFunction ? currentTrace : nullptr;
}

Trace* Trace::tapeOf(const Tensors& operands) {
  Trace* tape = nullptr;
  for (const Tensor& x : operands) {
    if (currentTrace != nullptr && stateOf(x).link.trace == currentTrace->id_) {
      tape = currentTrace;
    } else {
      Tapes::noteUse(x);
    }
  }
  return tape != nullptr && tape->kind_ == Kind::kTape ? tape : nullptr;
}

bool Trace::isTaped(const Tensor& x) {
  const std::lock_guard lock(Tapes::all().mutex);
  return Tapes::all().byId.contains(stateOf(x).link.trace);
}

bool Trace::hasMissedWork() const {
  const std::lock_guard lock(Tapes::all().mutex);
  return kind_ == Kind::kTape && Tapes::all().byId.at(id_).hasMissedWork;
}

void Trace::noteMesh(const Mesh& mesh) {
  if (std::ranges::find(meshes_, mesh) == meshes_.end()) meshes_.push_back(mesh);
}

Tensor Trace::addInput(const Tensor& example, Source source) {
  const TensorState& state = stateOf(example);
  source.tensor = tensorOf({.spec = state.spec, .mesh = state.mesh, .link = {id_}});
  if (state.mesh) noteMesh(*state.mesh);
  return inputs_.emplace(&stateOf(source.tensor), Input{source}).first->second.source.tensor;
}

Tensor Trace::addArgument(const Tensor& example) {
  return addInput(example, {.argument = argumentCount_++});
}

Result<flat::Value> Trace::argumentFor(Source source) {
  const Spec& spec = specOf(source.tensor);
  if (spec.layout) noteMesh(spec.layout->mesh());
  const flat::Value value = builder_.argument(spec.type);
  HEDDLE_TRY(builder_.takeStatus());
  sources_[value.id()] = std::move(source);
  return value;
}

bool Trace::isLive(const TraceLink& link) const {
  return std::all_of(rewoundTo_.begin() + link.epoch, rewoundTo_.end(),
                     [&](int32_t left) { return link.value < left; });
}

Result<flat::Value> Trace::valueOf(const Tensor& x) {
  const TensorState& state = stateOf(x);
  HEDDLE_TRY(state.status);
  const bool isOwn = state.link.trace == id_ && isLive(state.link);
  if (isOwn && state.link.value >= 0) return flat::Value(builder_, state.link.value);
  if (!isOwn && state.isSymbolic()) {
    return invalidArgument("a symbolic tensor is used outside the trace that made it");
  }
  if (kind_ == Kind::kTape) Tapes::noteUse(x);
  // A tape takes even numbers as arguments, so that it compiles once for all their values.
  if (state.elements && kind_ == Kind::kFunction) {
    return builder_.constant(state.spec->type, bytesOf(*state.elements));
  }
  Input& input = inputs_.try_emplace(&state, Input{{x}}).first->second;
  if (input.value < 0) {
    HEDDLE_ASSIGN(const flat::Value value, argumentFor(input.source));
    input.value = value.id();
  }
  return flat::Value(builder_, input.value);
}

Result<flat::Values> Trace::valuesOf(const Tensors& tensors) {
  flat::Values values(tensors.size());
  for (size_t i = 0; i < values.size(); ++i) {
    HEDDLE_ASSIGN(values[i], valueOf(tensors[i]));
  }
  return values;
}

Tensor Trace::symbolic(flat::Value value, const std::optional<Mesh>& mesh,
                       const std::optional<Layout>& layout) {
  HEDDLE_ASSIGN(SpecPointer spec, specOf(value.type(), layout));
  if (mesh) noteMesh(*mesh);
  if (mesh && kind_ == Kind::kFunction) noteLine(engineOf(*mesh).sourceLine());
  return linked(tensorOf({.spec = std::move(spec), .mesh = mesh}), value);
}

void Trace::noteLine(std::string line) {
  const size_t end = function().nodes.size();
  if (!lines_.empty() && (lines_.back().end == end || lines_.back().text == line)) {
    lines_.back().end = end;
  } else {
    lines_.push_back({end, std::move(line)});
  }
}

std::string Trace::lineOf(size_t node) const {
  const auto found = std::ranges::upper_bound(lines_, node, {}, &Line::end);
  return found != lines_.end() ? found->text : "";
}

Tensor Trace::linked(const Tensor& x, flat::Value value) const {
  TensorState state = stateOf(x);
  state.link = {id_, value.id(), static_cast<int32_t>(rewoundTo_.size())};
  return tensorOf(std::move(state));
}

Result<Tensors> Trace::record(const flat::Function& function, const Tensors& operands,
                              const Tensors& results, const Mesh& mesh) {
  noteMesh(mesh);
  Tensors arrived = operands;
  for (Tensor& x : arrived) {
    if (x.mesh() && *x.mesh() != mesh) x = relayout(x, Layout::replicated(mesh, x.rank()));
  }
  HEDDLE_ASSIGN(const flat::Values arguments, valuesOf(arrived));
  const flat::Values values = builder_.call(function, arguments);
  HEDDLE_TRY(builder_.takeStatus());
  Tensors taped = results;
  for (size_t i = 0; i < taped.size(); ++i) {
    if (flat::isInexact(taped[i].type())) taped[i] = linked(taped[i], values[i]);
  }
  return taped;
}

Result<Tensors> Trace::breakGraph(GraphBreak graphBreak, const Tensors& inputs,
                                  const Specs& outputs) {
  HEDDLE_ASSIGN(const flat::Values values, valuesOf(inputs));
  for (const flat::Value value : values) graphBreak.inputs.push_back(value.id());
  noteMesh(graphBreak.mesh);
  Tensors results;
  for (const SpecPointer& spec : outputs) {
    const Tensor standIn = tensorOf({.spec = spec, .mesh = spec->layout->mesh()});
    HEDDLE_ASSIGN(const flat::Value value, argumentFor({.tensor = standIn, .isGraphBreak = true}));
    graphBreak.outputs.push_back(value.id());
    // A model is compiled again for the layouts that its inputs turn out to have.
    results.push_back(symbolic(value, standIn.mesh(), graphBreak.destination));
  }
  if (!outputs.empty()) graphBreaks_.push_back(std::move(graphBreak));
  return results;
}

Tensor Trace::read(const std::shared_ptr<VariableState>& variable) {
  const auto assigned = std::ranges::find(assignments_, variable, &Assignment::variable);
  if (assigned != assignments_.end()) return assigned->value;
  if (const auto found = firstReads_.find(variable.get()); found != firstReads_.end()) {
    return found->second;
  }
  const std::optional<Tensor> value = variable->get();
  if (!value) return invalidArgument("a variable is read before it has a value");
  return firstReads_[variable.get()] = addInput(*value, {.variable = variable});
}

void Trace::assign(const std::shared_ptr<VariableState>& variable, const Tensor& value) {
  const auto assigned = std::ranges::find(assignments_, variable, &Assignment::variable);
  (assigned == assignments_.end() ? assignments_.emplace_back() : *assigned) = {variable, value};
}

void Trace::rewind(const Mark& mark) {
  (void)builder_.takeStatus();
  builder_.rewind(mark.builder);
  const auto left = static_cast<int32_t>(mark.builder.values);
  rewoundTo_.push_back(left);
  std::erase_if(lines_, [&](const Line& line) { return line.end > mark.builder.nodes; });
  for (auto& [state, input] : inputs_) {
    if (input.value >= left) input.value = -1;
  }
  std::erase_if(sources_, [&](const auto& entry) { return entry.first >= left; });
  graphBreaks_.erase(graphBreaks_.begin() + mark.graphBreaks, graphBreaks_.end());
  assignments_ = mark.assignments;
}

Trace::Reach Trace::reach(const std::vector<int32_t>& roots, const std::vector<size_t>& rootNodes,
                          int through, const std::vector<bool>& given) const {
  const flat::Function& all = function();
  Reach found{std::vector<bool>(all.types.size()), std::vector<bool>(all.nodes.size())};
  const bool differentiable = (through & kOnlyDifferentiable) != 0;
  const auto mark = [&](const std::vector<int32_t>& values) {
    for (const int32_t value : values) {
      if (!differentiable || flat::isInexact(all.types[value].element)) found.values[value] = true;
    }
  };
  const auto isMarked = [&](int32_t value) -> bool { return found.values[value]; };
  mark(roots);
  for (const size_t node : rootNodes) found.nodes[node] = true;

  size_t graphBreak = (through & kGraphBreaks) != 0 ? graphBreaks_.size() : 0;
  for (size_t end = all.nodes.size(); end > 0;) {
    const size_t begin = statementStart(all, end - 1);
    const flat::Node& last = all.nodes[end - 1];
    bool isNeeded = false;
    for (int32_t value = last.firstValue; value < last.firstValue + last.valueCount; ++value)
      isNeeded |= isMarked(value) && (given.empty() || !given[value]);
    for (size_t i = begin; i < end; ++i) isNeeded |= found.nodes[i];
    for (size_t i = begin; i < end && isNeeded; ++i) {
      found.nodes[i] = true;
      if (!differentiable || !stopsGradients(all.nodes[i])) mark(all.nodes[i].operands);
    }
    for (; graphBreak > 0 && graphBreaks_[graphBreak - 1].outputs[0] >= all.nodes[begin].firstValue;
         --graphBreak) {
      const GraphBreak& step = graphBreaks_[graphBreak - 1];
      if (std::ranges::any_of(step.outputs, isMarked)) mark(step.inputs);
    }
    end = begin;
  }
  return found;
}

Result<Tensors> Trace::gradients(const Tensor& output, const Tensors& inputs, bool isLinear) {
  builder_.label("grad");
  HEDDLE_ASSIGN(const flat::Value loss, valueOf(output));
  HEDDLE_ASSIGN(const flat::Values watched, valuesOf(inputs));
  HEDDLE_ASSIGN(const Cotangents sums, pullBack(*this, loss, watched, isLinear));
  Tensors results;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto sum = sums.find(watched[i].id());
    flat::Value gradient =
        sum != sums.end() ? sum->second : builder_.broadcast(watched[i].like(0), inputs[i].shape());
    const std::optional<Layout> layout = inputs[i].layout();
    if (layout) gradient = builder_.reshard(gradient, coreOf(*layout));
    HEDDLE_TRY(builder_.takeStatus());
    results.push_back(
        symbolic(gradient, inputs[i].mesh() ? inputs[i].mesh() : output.mesh(), layout));
  }
  return results;
}

Status noGradientThrough(std::string_view model) {
  return unsupported(
      "{} has state, external calls or no source, and so no gradient: stop the gradient of its "
      "arguments",
      model);
}

}  // namespace heddle::tensor::internal
