#include "api/tensor/internal/plan.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <list>
#include <unordered_map>

#include "api/tensor/internal/outline.h"
#include "api/tensor/internal/work.h"
#include "core/base/hash.h"

namespace heddle::tensor::internal {

/// Takes the graph breaks in order. Before each, one stage computes its inputs, and each other mesh
/// gets a stage for the heavy work that has come up for it, so that meshes run at the same time. A
/// last stage on each mesh gives the results. A stage also gives the intermediates that later ones
/// need, but for views, and for those that a gradient passes through: the compiler must see how
/// they were computed to differentiate them.
class Planner {
 public:
  Planner(Trace& trace, const std::string& name, bool sharesStages, Plan& plan)
      : trace_(trace),
        all_(trace.function()),
        name_(name),
        sharesStages_(sharesStages),
        plan_(plan) {}

  Status plan(const Tensors& wanted) {
    HEDDLE_ASSIGN(const flat::Values values, trace_.valuesOf(wanted));
    std::vector<int32_t> roots;
    for (const flat::Value value : values) roots.push_back(value.id());
    findReplacements(std::span(roots).last(trace_.assignments().size()));
    std::vector<size_t> checks;
    for (size_t i = 0; i < all_.nodes.size(); ++i) {
      if (all_.nodes[i].op == flat::Op::kCheck) checks.push_back(i);
    }
    std::vector<int32_t> kept = roots;
    for (const Trace::GraphBreak& graphBreak : trace_.graphBreaks()) {
      if (graphBreak.hasEffects) kept.push_back(graphBreak.outputs[0]);
    }
    const Trace::Reach needed = trace_.reach(kept, checks, Trace::kGraphBreaks);
    findShareable(needed);
    results_ = roots;
    checks_ = checks;
    HEDDLE_TRY(planGraphBreaks(needed));

    if (roots.empty() && checks.empty()) return {};
    if (trace_.meshes().empty()) {
      HEDDLE_ASSIGN(const Mesh mesh, defaultMesh());
      trace_.noteMesh(mesh);
    }
    const std::vector<Mesh>& meshes = trace_.meshes();
    const auto shared =
        std::ranges::find_if(meshes, [](const Mesh& m) { return !stateOf(m).isPrivate; });
    const Mesh& home = shared != meshes.end() ? *shared : meshes.front();
    std::vector<Mesh> checkMeshes;
    for (const size_t check : checks) {
      checkMeshes.push_back(meshes.size() == 1 ? home : meshOfCheck(check).value_or(home));
    }
    for (const Mesh& mesh : meshes) {
      std::vector<int32_t> here;
      for (size_t i = 0; i < wanted.size(); ++i) {
        if (wanted[i].mesh().value_or(home) == mesh) here.push_back(roots[i]);
      }
      std::vector<size_t> checksHere;
      for (size_t i = 0; i < checks.size(); ++i) {
        if (checkMeshes[i] == mesh) checksHere.push_back(checks[i]);
      }
      HEDDLE_TRY(addStage(mesh, here, checksHere, /*isLast=*/true));
    }
    for (size_t i = 0; i < wanted.size(); ++i) {
      plan_.results_.push_back(registerOn(wanted[i].mesh().value_or(home), roots[i]));
    }
    return {};
  }

 private:
  /// Less work than this is over before another thread has woken up.
  static constexpr double kHeavyWork = 1 << 16;

  using Values = std::vector<int32_t>;

  /// What depends on no argument is left out too, since the compiler folds it.
  void findShareable(const Trace::Reach& needed) {
    using flat::Op;
    isShareable_.resize(all_.types.size());
    isAtHand_.resize(all_.types.size());
    if (trace_.graphBreaks().empty()) return;
    outline_.emplace(trace_);
    std::vector<bool> varies(all_.types.size());
    for (size_t i = 0; i < all_.nodes.size(); ++i) {
      const flat::Node& node = all_.nodes[i];
      const bool isVarying =
          node.op == Op::kArgument || node.op == Op::kEnd ||
          std::ranges::any_of(node.operands, [&](int32_t v) -> bool { return varies[v]; });
      const bool isFree = node.op == Op::kArgument || node.op == Op::kBroadcast ||
                          node.op == Op::kTranspose || node.op == Op::kReshape ||
                          node.op == Op::kIdentity;
      for (int32_t value = node.firstValue; value < node.firstValue + node.valueCount; ++value) {
        varies[value] = isVarying;
        isShareable_[value] = isVarying && !isFree && outline_->givenBy[value] >= 0;
      }
      if (needed.nodes[i] && node.op == Op::kGradients) keepTogether(node);
    }
  }

  /// Shares nothing on the way from the inputs of `gradients` to its output.
  void keepTogether(const flat::Node& gradients) {
    const std::span inputs = std::span(gradients.operands).subspan(2);
    // One inside a region goes wherever that does.
    if (inputs.empty() || outline_->givenBy[inputs[0]] < 0) return;
    const Trace::Reach behind = trace_.reach({gradients.operands[0]});
    std::vector<bool> depends(all_.types.size());
    for (const int32_t input : inputs) {
      depends[input] = true;
      isShareable_[input] = false;
    }
    const int32_t first = outline_->givenBy[std::ranges::min(inputs)];
    for (const auto& [begin, end, mesh] : std::span(outline_->statements).subspan(first)) {
      if (!behind.nodes[begin]) continue;
      const auto reads = [&](const flat::Node& node) {
        return std::ranges::any_of(node.operands, [&](int32_t v) -> bool { return depends[v]; });
      };
      if (std::none_of(&all_.nodes[begin], &all_.nodes[end - 1] + 1, reads)) continue;
      const flat::Node& last = all_.nodes[end - 1];
      std::fill_n(depends.begin() + last.firstValue, last.valueCount, true);
      std::fill_n(isShareable_.begin() + last.firstValue, last.valueCount, false);
    }
  }

  /// What the steps that are still to come read, if they are given these values.
  Trace::Reach laterNeeds(const std::vector<bool>& given) const {
    Values roots = results_;
    for (const Pending& later : pending_)
      roots.insert(roots.end(), later.graphBreak->inputs.begin(), later.graphBreak->inputs.end());
    return trace_.reach(roots, checks_, /*through=*/0, given);
  }

  /// The values that earlier stages, and `stage`, can hand on.
  std::vector<bool> givenAfter(const Trace::Reach& stage) const {
    std::vector<bool> given = isAtHand_;
    for (size_t i = 0; i < all_.nodes.size(); ++i) {
      const flat::Node& node = all_.nodes[i];
      if (!stage.nodes[i]) continue;
      for (int32_t value = node.firstValue; value < node.firstValue + node.valueCount; ++value)
        given[value] = isShareable_[value];
    }
    return given;
  }

  /// For each mesh, the values before `end` that later work needs, and no stage has given yet.
  std::vector<Values> backlogs(int32_t end) const {
    const auto meshOf = [&](int32_t v) { return outline_->statements[outline_->givenBy[v]].mesh; };
    std::vector<bool> given = isAtHand_;
    for (int32_t v = 0; v < end; ++v) given[v] = given[v] || (isShareable_[v] && meshOf(v) >= 0);
    const Trace::Reach later = laterNeeds(given);
    std::vector<Values> byMesh(trace_.meshes().size());
    for (int32_t v = 0; v < end; ++v) {
      if (later.values[v] && given[v] && !isAtHand_[v]) byMesh[meshOf(v)].push_back(v);
    }
    return byMesh;
  }

  bool isHeavy(const Values& values, const std::vector<bool>& given) const {
    if (values.empty()) return false;
    const Trace::Reach stage = trace_.reach(values, {}, /*through=*/0, given);
    double work = 0;
    for (size_t i = 0; i < all_.nodes.size(); ++i) {
      const flat::Node& node = all_.nodes[i];
      if (stage.nodes[i] && node.mayLoop()) return true;
      if (stage.nodes[i] && isCostly(node)) work += workOf(all_, node);
    }
    return work > kHeavyWork;
  }

  Status planGraphBreaks(const Trace::Reach& needed) {
    for (const Trace::GraphBreak& graphBreak : trace_.graphBreaks()) {
      if (std::ranges::none_of(graphBreak.outputs, [&](int32_t v) { return needed.values[v]; }))
        continue;
      Pending& entry = pending_.emplace_back(Pending{&graphBreak});
      const Trace::Reach found = trace_.reach(graphBreak.inputs);
      for (const auto& [value, source] : trace_.sources()) {
        if (source.isGraphBreak && found.values[value])
          entry.lastAwaited = std::max(entry.lastAwaited, value);
      }
    }
    for (; !pending_.empty(); pending_.pop_front()) {
      const Trace::GraphBreak& graphBreak = *pending_.front().graphBreak;
      const std::vector<Values> backlog = backlogs(graphBreak.outputs[0]);
      const std::vector<Mesh>& meshes = trace_.meshes();
      const Values& own = backlog[std::ranges::find(meshes, graphBreak.mesh) - meshes.begin()];
      for (size_t i = 0; i < backlog.size(); ++i) {
        if (&backlog[i] != &own && isHeavy(backlog[i], isAtHand_))
          HEDDLE_TRY(addStage(meshes[i], backlog[i]));
      }
      HEDDLE_TRY(addStageBefore(graphBreak, own));
      HEDDLE_TRY(addGraphBreak(graphBreak));
      if (isHeavy(own, isAtHand_)) HEDDLE_TRY(addStage(graphBreak.mesh, own));
    }
    return {};
  }

  /// Light work comes along: that for the later graph breaks from this mesh that wait for nothing
  /// more, and the backlog that a heavy stage leaves.
  Status addStageBefore(const Trace::GraphBreak& graphBreak, const Values& backlog) {
    const Mesh& mesh = graphBreak.mesh;
    Values wanted = graphBreak.inputs;
    if (std::ranges::all_of(wanted, [&](int32_t v) { return isAtHand(mesh, v); })) return {};
    Values ready;
    for (const auto& [later, lastAwaited] : pending_) {
      if (later->mesh == mesh && lastAwaited < graphBreak.outputs[0])
        ready.insert(ready.end(), later->inputs.begin(), later->inputs.end());
    }
    std::vector<bool> given = givenAfter(trace_.reach(wanted, {}, /*through=*/0, isAtHand_));
    for (const int32_t value : wanted) given[value] = true;
    if (isHeavy(wanted, isAtHand_) && !isHeavy(backlog, given))
      wanted.insert(wanted.end(), backlog.begin(), backlog.end());
    if (!isHeavy(ready, given)) wanted.insert(wanted.end(), ready.begin(), ready.end());
    return addStage(mesh, wanted);
  }

  Status addGraphBreak(const Trace::GraphBreak& graphBreak) {
    Plan::Step step{.destination = graphBreak.destination, .mesh = graphBreak.mesh};
    const int32_t statement = outline_->givenBy[graphBreak.outputs[0]];
    if (statement >= 0) step.lines = {lineOf(outline_->statements[statement].begin)};
    Specs inputs;
    for (const int32_t value : graphBreak.inputs) {
      inputs.push_back(specs_[step.inputs.emplace_back(registerOn(graphBreak.mesh, value))]);
    }
    Specs outputs = {stateOf(trace_.sources().at(graphBreak.outputs[0]).tensor).spec};
    if (graphBreak.model) {
      HEDDLE_ASSIGN(const auto executable, specialize(*graphBreak.model, graphBreak.mesh, inputs));
      outputs = executable->outputs();
      step.callable = executable;
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      step.outputs.push_back(sourceRegisters_[graphBreak.outputs[i]] = addRegister(outputs[i]));
    }
    plan_.steps_.push_back(std::move(step));
    return {};
  }

  std::optional<Mesh> meshOfCheck(size_t check) const {
    const Trace::Reach found = trace_.reach({}, {check});
    for (size_t i = 0; i < all_.nodes.size(); ++i) {
      if (!found.nodes[i] || all_.nodes[i].op != flat::Op::kReshard) continue;
      for (const Mesh& mesh : trace_.meshes()) {
        if (stateOf(mesh).core == all_.layouts[all_.nodes[i].layout].mesh) return mesh;
      }
    }
    Tensors sources;
    for (const flat::Port& port : all_.arguments) {
      if (found.values[port.value]) sources.push_back(trace_.sources().at(port.value).tensor);
    }
    return commonMesh(sources);
  }

  /// Its place in the plan's lines.
  int32_t lineOf(size_t node) {
    const auto [entry, isNew] = lines_.try_emplace(trace_.lineOf(node), plan_.lines_.size());
    if (isNew) plan_.lines_.push_back(entry->first);
    return entry->second;
  }

  size_t addRegister(SpecPointer spec) {
    specs_.push_back(std::move(spec));
    return specs_.size() - 1;
  }

  size_t sourceRegister(int32_t value) {
    if (const auto found = sourceRegisters_.find(value); found != sourceRegisters_.end()) {
      return found->second;
    }
    const Trace::Source& source = trace_.sources().at(value);
    plan_.loads_.push_back({addRegister(stateOf(source.tensor).spec), source});
    return sourceRegisters_[value] = plan_.loads_.back().into;
  }

  /// Whether `value` needs no stage to be on `mesh`.
  bool isAtHand(const Mesh& mesh, int32_t value) const {
    const auto source = trace_.sources().find(value);
    return computed_.contains({stateOf(mesh).number, value}) ||
           (source != trace_.sources().end() && source->second.tensor.mesh() == mesh);
  }

  size_t registerOn(const Mesh& mesh, int32_t value) {
    const auto found = computed_.find({stateOf(mesh).number, value});
    return found != computed_.end() ? found->second : sourceRegister(value);
  }

  static Status twoMeshes(std::string_view one, std::string_view other) {
    return unsupported(
        "a branch or a loop works on the meshes {} and {}: copy between meshes outside it", one,
        other);
  }

  /// Copies what the outputs and the checks need into `b`, and lists the registers that it reads.
  Result<flat::Values> extract(flat::Builder& b, const Mesh& mesh, const Trace::Reach& needed,
                               const std::vector<bool>& given, Plan::Step& step) {
    flat::Values copies(all_.types.size());
    for (int32_t value = 0; value < std::ssize(copies); ++value) {
      if (!needed.values[value] || !(given[value] || trace_.sources().contains(value))) continue;
      const Spec& spec = *specs_[step.inputs.emplace_back(registerOn(mesh, value))];
      const bool isHere = spec.layout && spec.layout->mesh() == mesh;
      if (!isHere && !spec.isPortable()) return twoMeshes(mesh.str(), spec.layout->mesh().str());
      copies[value] = b.argument(
          spec.type,
          coreOf(isHere ? *spec.layout : Layout::replicated(mesh, spec.type.shape.size())));
    }
    for (size_t i = 0; i < all_.nodes.size() && b.status().ok(); ++i) {
      if (!needed.nodes[i] || all_.nodes[i].op == flat::Op::kArgument) continue;
      flat::Node node = all_.nodes[i];
      const heddle::Layout* layout = node.layout < 0 ? nullptr : &all_.layouts[node.layout];
      if (layout != nullptr && layout->mesh != stateOf(mesh).core) {
        return twoMeshes(mesh.str(), layout->mesh.str());
      }
      for (int32_t& operand : node.operands) operand = copies[operand].id();
      b.label(node.label < 0 ? std::string_view() : all_.labels[node.label]);
      const auto first = copies.begin() + node.firstValue;
      std::ranges::copy(b.add(std::move(node), layout), first);
      if (mesh.size() > 1) step.lines.resize(b.function().nodes.size(), lineOf(i));
    }
    return copies;
  }

  /// Tells the compiler if `value` takes the place of a large variable, whose memory it may reuse.
  flat::Value asReplacement(int32_t value, const flat::Values& copies) const {
    const auto old = replaces_.find(value);
    if (old == replaces_.end() || copies[old->second].id() < 0) return copies[value];
    return copies[value].builder().callOperator("replace", {copies[value], copies[old->second]});
  }

  void findReplacements(std::span<const int32_t> nextValues) {
    constexpr int64_t kLeastElements = 1 << 12;
    std::unordered_map<const VariableState*, int32_t> read;
    for (const auto& [value, source] : trace_.sources()) {
      if (source.variable && source.tensor.size() >= kLeastElements)
        read[source.variable.get()] = value;
    }
    for (size_t i = 0; i < nextValues.size(); ++i) {
      const auto old = read.find(trace_.assignments()[i].variable.get());
      if (old != read.end()) replaces_[nextValues[i]] = old->second;
    }
  }

  /// Nothing on `mesh` follows its last stage.
  Status addStage(const Mesh& mesh, const std::vector<int32_t>& wanted,
                  const std::vector<size_t>& checks = {}, bool isLast = false) {
    std::vector<int32_t> outputs;
    for (const int32_t value : wanted) {
      if (!isAtHand(mesh, value) && std::ranges::count(outputs, value) == 0)
        outputs.push_back(value);
    }
    if (outputs.empty() && checks.empty()) return {};

    flat::Builder b;
    Plan::Step step{.mesh = mesh};
    std::vector<bool> atHand(all_.types.size());
    for (const auto& [where, unused] : computed_) {
      if (where.first == stateOf(mesh).number) atHand[where.second] = isShareable_[where.second];
    }
    const Trace::Reach needed = trace_.reach(outputs, checks, /*through=*/0, atHand);
    if (!isLast) {
      const std::vector<bool> given = givenAfter(needed);
      const Trace::Reach later = laterNeeds(given);
      for (int32_t value = 0; value < std::ssize(given); ++value) {
        if (given[value] && later.values[value] && !isAtHand_[value] &&
            std::ranges::count(outputs, value) == 0)
          outputs.push_back(value);
      }
    }
    HEDDLE_ASSIGN(const flat::Values copies, extract(b, mesh, needed, atHand, step));
    std::unordered_map<int32_t, int32_t> givenLayouts;
    for (const flat::Node& node : all_.nodes) {
      if (node.op == flat::Op::kReshard) givenLayouts[node.firstValue] = node.layout;
    }
    HEDDLE_TRY(b.status());
    for (const int32_t value : outputs) {
      const auto given = givenLayouts.find(value);
      b.result(asReplacement(value, copies), given == givenLayouts.end()
                                                 ? std::nullopt
                                                 : std::optional(all_.layouts[given->second]));
      // Only a value from inside a region can be refused here.
      if (!b.status().ok()) {
        return unsupported(
            "a value leaves a branch or a loop other than as its result: copy between meshes, and "
            "call models, outside it");
      }
    }
    HEDDLE_ASSIGN(flat::Function function, b.finish());
    HEDDLE_ASSIGN(const auto executable, compile(std::move(function), mesh));
    for (size_t i = 0; i < outputs.size(); ++i) {
      step.outputs.push_back(computed_[{stateOf(mesh).number, outputs[i]}] =
                                 addRegister(executable->outputs()[i]));
      isAtHand_[outputs[i]] = isShareable_[outputs[i]];
    }
    step.callable = executable;
    plan_.steps_.push_back(std::move(step));
    return {};
  }

  /// Equal stages, such as those of a pipeline's micro-batches, share their code.
  Result<std::shared_ptr<Executable>> compile(flat::Function function, const Mesh& mesh) {
    if (!sharesStages_ && !outline_) return Executable::compile(name_, std::move(function), mesh);
    std::string key = "s" + hashOf(bytesOf(flat::encode(function))).hex();
    addToKey(key, stateOf(mesh).number);
    std::shared_ptr<Executable>& executable = stages_[key];
    if (!executable && sharesStages_)
      executable = std::static_pointer_cast<Executable>(engineOf(mesh).find(key));
    if (executable) return executable;
    HEDDLE_ASSIGN(executable, Executable::compile(name_, std::move(function), mesh));
    if (sharesStages_) engineOf(mesh).insert(std::move(key), executable);
    return executable;
  }

  struct Pending {
    const Trace::GraphBreak* graphBreak;
    int32_t lastAwaited = -1;  ///< The last output of a break that its inputs depend on.
  };

  Trace& trace_;
  const flat::Function& all_;
  const std::string& name_;
  const bool sharesStages_;
  Plan& plan_;
  std::optional<Outline> outline_;  ///< If there are graph breaks.
  std::deque<Pending> pending_;
  Values results_;
  std::vector<size_t> checks_;
  std::vector<bool> isShareable_;  ///< For each value.
  std::vector<bool> isAtHand_;     ///< For each that is, whether a stage has given it.
  Specs& specs_ = plan_.specs_;
  std::map<std::string, std::shared_ptr<Executable>> stages_;
  std::map<std::string, int32_t> lines_;
  std::unordered_map<int32_t, size_t> sourceRegisters_;
  std::unordered_map<int32_t, int32_t> replaces_;  ///< A variable's value, by its next one.
  std::map<std::pair<int64_t, int32_t>, size_t> computed_;  ///< By mesh and value.
};

Result<std::shared_ptr<Plan>> Plan::of(Trace& trace, const std::string& name,
                                       const Tensors& results, bool sharesStages) {
  auto plan = std::make_shared<Plan>();
  Tensors wanted = results;
  for (const auto& [variable, value] : trace.assignments()) {
    wanted.push_back(value);
    plan->assigned_.push_back(variable);
    if (!variable->get()) plan->initialized_.push_back(variable);
  }
  HEDDLE_TRY(Planner(trace, name, sharesStages, *plan).plan(wanted).within(name));
  plan->findReplaced();
  return plan;
}

void Plan::findReplaced() {
  if (steps_.empty()) return;
  const auto holds = [](const std::vector<size_t>& registers, size_t wanted) {
    return std::ranges::count(registers, wanted) != 0;
  };
  const auto values = std::span(results_).last(assigned_.size());
  for (const auto& [into, source] : loads_) {
    const auto variable = std::ranges::find(assigned_, source.variable);
    if (variable != assigned_.end() && !holds(results_, into) &&
        holds(steps_.back().outputs, values[variable - assigned_.begin()]))
      replaced_.push_back(*variable);
  }
}

bool Plan::isStale() const {
  return std::ranges::any_of(initialized_,
                             [](const auto& variable) { return variable->get().has_value(); });
}

bool Plan::reusesModules() const {
  const auto reuses = [](const Step& step) {
    return step.callable && step.callable->reusesModules();
  };
  return std::ranges::any_of(steps_, reuses) && std::ranges::all_of(steps_, [&](const Step& step) {
           return !step.callable || reuses(step);
         });
}

Result<Tensors> Plan::call(const Tensors& operands) {
  const UpdateLock lock(assigned_);
  Tensors registers(specs_.size());
  for (const auto& [into, source] : loads_) {
    registers[into] = source.argument >= 0 ? operands[source.argument]
                      : source.variable    ? *source.variable->get()
                                           : source.tensor;
  }
  std::list<Donation> donations;
  for (const Step& step : steps_) {
    if (&step == &steps_.back()) {
      for (const auto& variable : replaced_) donations.emplace_back(*variable);
    }
    Tensors inputs;
    inputs.reserve(step.inputs.size());
    for (const size_t input : step.inputs) inputs.push_back(registers[input]);
    HEDDLE_ASSIGN(Tensors outputs, step.callable ? step.callable->call(inputs)
                                                 : Tensors{relayout(inputs[0], *step.destination)});
    for (size_t i = 0; i < outputs.size(); ++i) {
      HEDDLE_TRY(outputs[i].status());
      registers[step.outputs[i]] = std::move(outputs[i]);
    }
  }
  Tensors results;
  results.reserve(results_.size());
  for (const size_t result : results_) results.push_back(shownToPolicy(registers[result]));
  HEDDLE_TRY(commit(assigned_, std::span(results).last(assigned_.size())));
  results.resize(results.size() - assigned_.size());
  return results;
}

Status commit(const std::vector<std::shared_ptr<VariableState>>& variables,
              std::span<const Tensor> values) {
  // The task's inputs are pairs of a new value and an old one.
  Task task{.isBrief = true, .seesFaults = true, .streams = 0};
  Tensors next;
  next.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const TensorState& value = stateOf(values[i]);
    const std::optional<Tensor> old = variables[i]->get();
    std::shared_ptr<Storage> storage = value.storage;
    if (old && (!storage->isReady || storage->fault)) {
      task.inputs.insert(task.inputs.end(), {storage, stateOf(*old).storage});
      task.streams |= stateOf(*value.mesh).streams();
      storage = task.outputs.emplace_back(std::make_shared<Storage>());
    }
    next.push_back(placed(value.spec, std::move(storage)));
  }
  task.work = [](const Task& own) {
    for (size_t i = 0; i < own.outputs.size(); ++i) {
      const Storage& fresh = *own.inputs[2 * i];
      const Storage& kept = fresh.fault ? *own.inputs[2 * i + 1] : fresh;
      own.outputs[i]->blocks = kept.blocks;
      own.outputs[i]->history = kept.history;
      own.outputs[i]->fault = kept.fault;
      own.outputs[i]->missedUpdate = fresh.fault;
    }
    return Status();
  };
  if (!task.outputs.empty()) {
    HEDDLE_TRY(engineOf(*values[0].mesh()).scheduler().submit(std::move(task)));
  }
  for (size_t i = 0; i < next.size(); ++i) variables[i]->set(std::move(next[i]));
  return {};
}

std::string uniqueKeyPrefix() {
  static std::atomic<int64_t> count = 0;
  std::string prefix = "f";
  addToKey(prefix, ++count);
  return prefix;
}

FunctionState::FunctionState(std::shared_ptr<Engine> engine, std::string name)
    : engine_(std::move(engine)), name_(std::move(name)), prefix_(uniqueKeyPrefix()) {}

Result<std::string> FunctionState::signatureOf(const Tensors& arguments) {
  std::string key;
  addDefaultsToKey(key);
  for (const Tensor& x : arguments) {
    HEDDLE_TRY(x.status());
    if (x.isSymbolic()) {
      return invalidArgument("a symbolic tensor is used outside the trace that made it");
    }
    key += specOf(x).key;
  }
  return key;
}

CallablePointer FunctionState::find(std::string_view variant) const {
  return engine_->find(prefix_ + std::string(variant));
}

Result<CallablePointer> FunctionState::trace(std::string_view variant, const Tensors& arguments,
                                             Body body) const {
  Trace trace(Trace::Kind::kFunction);
  Tensors standIns;
  for (const Tensor& x : arguments) standIns.push_back(trace.addArgument(x));
  HEDDLE_ASSIGN(Tensors results, body(standIns));
  for (Tensor& result : results) result = stronglyTyped(result);
  HEDDLE_ASSIGN(const CallablePointer plan, Plan::of(trace, name_, results));
  engine_->insert(prefix_ + std::string(variant), plan);
  return plan;
}

}  // namespace heddle::tensor::internal
