#include "api/tensor/internal/plan.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <unordered_map>

#include "core/base/hash.h"

namespace heddle::tensor::internal {

/// Takes the graph breaks in order. Before each, one stage computes its inputs, and those of the
/// later graph breaks from that mesh that wait for nothing more. A last stage on each mesh gives
/// the results. A stage also gives the intermediates that later ones need, but for those that a
/// gradient passes through: the compiler must see how they were computed to differentiate them.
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
    isPending_ = needed.nodes;
    findShareable();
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
      HEDDLE_TRY(addStage(mesh, here, checksHere));
    }
    for (size_t i = 0; i < wanted.size(); ++i) {
      plan_.results_.push_back(registerOn(wanted[i].mesh().value_or(home), roots[i]));
    }
    return {};
  }

 private:
  /// What depends on no argument is left out too, since the compiler folds it.
  void findShareable() {
    std::vector<size_t> gradients;
    isShareable_.resize(all_.types.size());
    for (size_t i = 0; i < all_.nodes.size(); ++i) {
      const flat::Node& node = all_.nodes[i];
      if (isPending_[i] && node.op == flat::Op::kGradients) gradients.push_back(i);
      const bool varies =
          node.op == flat::Op::kArgument || node.op == flat::Op::kEnd ||
          std::ranges::any_of(node.operands, [&](int32_t v) -> bool { return isShareable_[v]; });
      std::fill_n(isShareable_.begin() + node.firstValue, node.valueCount, varies);
    }
    const std::vector<bool> differentiated = trace_.reach({}, gradients).values;
    for (size_t value = 0; value < isShareable_.size(); ++value) {
      if (differentiated[value] || trace_.sources().contains(value)) isShareable_[value] = false;
    }
  }

  /// Takes the nodes of a stage as done, and adds what later ones read of them to its `outputs`.
  void share(const Mesh& mesh, const Trace::Reach& stage, std::vector<int32_t>& outputs) {
    for (size_t i = 0; i < all_.nodes.size(); ++i) {
      if (stage.nodes[i]) isPending_[i] = false;
      if (!isPending_[i]) continue;
      for (const int32_t value : all_.nodes[i].operands) {
        if (stage.values[value] && isShareable_[value] && !isAtHand(mesh, value) &&
            std::ranges::count(outputs, value) == 0)
          outputs.push_back(value);
      }
    }
  }

  Status planGraphBreaks(const Trace::Reach& needed) {
    struct Pending {
      const Trace::GraphBreak* graphBreak;
      int32_t lastAwaited = -1;  ///< The last output of a break that its inputs depend on.
    };
    std::vector<Pending> pending;
    for (const Trace::GraphBreak& graphBreak : trace_.graphBreaks()) {
      if (std::ranges::none_of(graphBreak.outputs, [&](int32_t v) { return needed.values[v]; }))
        continue;
      Pending& entry = pending.emplace_back(Pending{&graphBreak});
      const Trace::Reach found = trace_.reach(graphBreak.inputs);
      for (const auto& [value, source] : trace_.sources()) {
        if (source.isGraphBreak && found.values[value])
          entry.lastAwaited = std::max(entry.lastAwaited, value);
      }
    }
    for (auto next = pending.begin(); next != pending.end(); ++next) {
      const Trace::GraphBreak& graphBreak = *next->graphBreak;
      std::vector<int32_t> ready;
      for (auto later = next; later != pending.end(); ++later) {
        if (later->graphBreak->mesh == graphBreak.mesh &&
            later->lastAwaited < graphBreak.outputs[0]) {
          ready.insert(ready.end(), later->graphBreak->inputs.begin(),
                       later->graphBreak->inputs.end());
        }
      }
      if (!std::ranges::all_of(graphBreak.inputs,
                               [&](int32_t v) { return isAtHand(graphBreak.mesh, v); })) {
        HEDDLE_TRY(addStage(graphBreak.mesh, ready, {}));
      }
      HEDDLE_TRY(addGraphBreak(graphBreak));
    }
    return {};
  }

  Status addGraphBreak(const Trace::GraphBreak& graphBreak) {
    Plan::Step step{.destination = graphBreak.destination};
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

  size_t addRegister(SpecPointer spec) {
    specs_.push_back(std::move(spec));
    return plan_.registerCount_++;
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
                               const std::vector<bool>& given, std::vector<size_t>& inputs) {
    flat::Values copies(all_.types.size());
    for (int32_t value = 0; value < std::ssize(copies); ++value) {
      if (!needed.values[value] || !(given[value] || trace_.sources().contains(value))) continue;
      const Spec& spec = *specs_[inputs.emplace_back(registerOn(mesh, value))];
      const bool isHere = spec.layout && spec.layout->mesh() == mesh;
      if (!isHere && !spec.isSmall()) return twoMeshes(mesh.str(), spec.layout->mesh().str());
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

  Status addStage(const Mesh& mesh, const std::vector<int32_t>& wanted,
                  const std::vector<size_t>& checks) {
    std::vector<int32_t> outputs;
    for (const int32_t value : wanted) {
      if (!isAtHand(mesh, value) && std::ranges::count(outputs, value) == 0)
        outputs.push_back(value);
    }
    if (outputs.empty() && checks.empty()) return {};

    flat::Builder b;
    Plan::Step step;
    std::vector<bool> atHand(all_.types.size());
    for (const auto& [where, unused] : computed_) {
      if (where.first == stateOf(mesh).number) atHand[where.second] = isShareable_[where.second];
    }
    const Trace::Reach needed = trace_.reach(outputs, checks, /*through=*/0, atHand);
    share(mesh, needed, outputs);
    HEDDLE_ASSIGN(const flat::Values copies, extract(b, mesh, needed, atHand, step.inputs));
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
    }
    step.callable = executable;
    plan_.steps_.push_back(std::move(step));
    return {};
  }

  Result<std::shared_ptr<Executable>> compile(flat::Function function, const Mesh& mesh) const {
    if (!sharesStages_) return Executable::compile(name_, std::move(function), mesh);
    std::string key = "s" + hashOf(bytesOf(flat::encode(function))).hex();
    addToKey(key, stateOf(mesh).number);
    if (const CallablePointer found = engineOf(mesh).find(key)) {
      return std::static_pointer_cast<Executable>(found);
    }
    HEDDLE_ASSIGN(auto executable, Executable::compile(name_, std::move(function), mesh));
    engineOf(mesh).insert(std::move(key), executable);
    return executable;
  }

  Trace& trace_;
  const flat::Function& all_;
  const std::string& name_;
  const bool sharesStages_;
  Plan& plan_;
  std::vector<bool> isPending_;    ///< For each node, whether a stage has yet to compute it.
  std::vector<bool> isShareable_;  ///< For each value.
  Specs specs_;                    ///< Of each register.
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
  Tensors registers(registerCount_);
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
  Task task{.isBrief = true, .seesFaults = true};
  Tensors next;
  next.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const TensorState& value = stateOf(values[i]);
    const std::optional<Tensor> old = variables[i]->get();
    std::shared_ptr<Storage> storage = value.storage;
    if (old && (!storage->isReady || storage->fault)) {
      task.inputs.insert(task.inputs.end(), {storage, stateOf(*old).storage});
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
