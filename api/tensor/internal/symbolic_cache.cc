#include "api/tensor/internal/symbolic_cache.h"

#include <algorithm>

#include "api/tensor/internal/engine.h"
#include "api/tensor/internal/history.h"
#include "api/tensor/internal/outline.h"
#include "api/tensor/internal/work.h"
#include "core/targets/gpu_target.h"

namespace heddle::tensor::internal {
namespace {

constexpr size_t kMostExamples = 8;
/// A GPU's kernels cut a longer sum into slices, for speed and precision, only if it is static.
constexpr int64_t kLongestSymbolicSumOnGpu = 1 << 16;

bool mayBeSymbolic(const flat::Function& function, const Mesh& mesh) {
  if (callsToRepayCompiling(function) == 0) return false;
  // The planner can hold a function to a limit only if it knows the sizes.
  if (engineOf(mesh).limitsDeviceMemory()) return false;
  return mesh.driver() != kCudaDriver ||
         std::ranges::all_of(function.types, [](const flat::SymbolicType& type) {
           const Shape shape = type.constant().shape;
           return shape.empty() ||
                  std::max(shape.back(), *elementCount(ShapeView(shape).first(shape.size() - 1))) <=
                      kLongestSymbolicSumOnGpu;
         });
}

}  // namespace

SymbolicCache::Behaviour SymbolicCache::Behaviour::of(const flat::Function& function,
                                                      const Session& loaded, const Mesh& mesh) {
  const Program& program = loaded.module().program();
  const Variant& variant = program.functions[0].variants[0];
  // Other aliases are accidents of the sizes, as when a transpose moves nothing.
  const bool updates = std::ranges::any_of(function.nodes, [](const flat::Node& node) {
    return node.op == flat::Op::kScatter || node.text == "replace";
  });
  const bool isShared = stateOf(mesh).isShared;
  const bool meetsRanks = isShared && runtime::needsEveryRank(program);
  const auto hasReplicas = [](const heddle::Layout& layout) {
    return layout.mesh.groupSize(layout.replicaAxes()) > 1;
  };
  const auto mayAdd = [](const flat::Node& node) {
    return isCostly(node) || node.op == flat::Op::kScatter || node.op == flat::Op::kGradients;
  };
  return {variant.outputLayouts, updates ? variant.aliases : std::vector<Alias>(),
          program.collectives.size(), meetsRanks,
          isShared && !meetsRanks && std::ranges::any_of(function.nodes, mayAdd) &&
              std::ranges::any_of(variant.outputLayouts, hasReplicas)};
}

bool SymbolicCache::Behaviour::isAsGoodAs(const Behaviour& other) const {
  const auto isKept = [&](const Alias& theirs) {
    return std::ranges::any_of(updatesInPlace, [&](const Alias& own) {
      return own.output == theirs.output && own.input == theirs.input &&
             own.checksFirst >= theirs.checksFirst;
    });
  };
  return outputLayouts == other.outputLayouts && collectives <= other.collectives &&
         meetsRanks == other.meetsRanks && !repeatsSums &&
         std::ranges::all_of(other.updatesInPlace, isKept);
}

Result<ModuleChoice> SymbolicCache::moduleFor(std::string_view name, const flat::Function& function,
                                              const Mesh& mesh) {
  if (!mayBeSymbolic(function, mesh)) {
    HEDDLE_ASSIGN(auto loaded, engineOf(mesh).compile(name, function, mesh));
    return ModuleChoice{std::move(loaded)};
  }
  const auto [digest, parameters] = flat::Instantiation::of(function);
  const MeshState& state = stateOf(mesh);
  // A rank may also forget a mesh, which then gets another number.
  const Key key = {
      state.isShared ? -1 - static_cast<int64_t>(state.core.hash() >> 1) : state.number, digest};
  const uint64_t identity = state.isShared ? extended(historyOf(function), key.first) : 0;
  Form form = find(key);
  const std::optional<Verdict> earlier = state.isShared ? verdictOn(identity) : std::nullopt;
  Verdict verdict = earlier.value_or(Verdict());
  std::optional<ModuleChoice> choice;
  if (!earlier) {
    choice = symbolicModuleFor(name, function, parameters, mesh, form, verdict);
    if (choice)
      verdict.callsUntilStatic =
          std::make_shared<std::atomic<int64_t>>(callsToRepayCompiling(function));
  } else if (verdict.symbolic && *verdict.symbolic < form.symbolic.size()) {
    Symbolic& symbolic = form.symbolic[*verdict.symbolic];
    const std::shared_ptr<Session> kept = symbolic.loaded.lock();
    auto binding = symbolic.generalization->bind(parameters);
    if (const auto loaded = kept ? kept : load(name, function, mesh, symbolic); loaded && binding)
      choice = {loaded, std::move(binding), kept != nullptr};
  }
  if (!choice) {
    HEDDLE_ASSIGN(auto loaded, engineOf(mesh).compile(name, function, mesh));
    if (!earlier) form.wanted = Behaviour::of(function, *loaded, mesh);
    form.staysStatic |= form.wanted.repeatsSums;
    choice = {std::move(loaded)};
    verdict.symbolic.reset();
  }
  choice->callsUntilStatic = verdict.callsUntilStatic;
  store(key, std::move(form), state.isShared);
  const std::lock_guard lock(mutex_);
  if (state.isShared) verdicts_.try_emplace(identity, std::move(verdict));
  return *std::move(choice);
}

std::shared_ptr<Session> SymbolicCache::load(std::string_view name, const flat::Function& function,
                                             const Mesh& mesh, Symbolic& symbolic) {
  const auto loaded = engineOf(mesh).compile(name, symbolic.generalization->function(), mesh);
  if (!loaded.ok()) return nullptr;
  symbolic.loaded = *loaded;
  symbolic.behaviour = Behaviour::of(function, **loaded, mesh);
  return *loaded;
}

std::optional<ModuleChoice> SymbolicCache::symbolicModuleFor(std::string_view name,
                                                             const flat::Function& function,
                                                             const flat::Parameters& parameters,
                                                             const Mesh& mesh, Form& form,
                                                             Verdict& verdict) {
  for (Symbolic& symbolic : form.symbolic) {
    auto binding = symbolic.generalization->bind(parameters);
    if (!binding) continue;
    verdict.symbolic = &symbolic - form.symbolic.data();
    if (!symbolic.behaviour.isAsGoodAs(form.wanted)) return std::nullopt;
    if (auto loaded = symbolic.loaded.lock()) return ModuleChoice{loaded, std::move(binding), true};
    if (auto loaded = load(name, function, mesh, symbolic))
      return ModuleChoice{loaded, std::move(binding)};
    return std::nullopt;
  }
  // Functions that differ in their numbers alone are different functions, whose constants fold.
  if (form.staysStatic || form.examples.size() == kMostExamples ||
      std::ranges::count(form.examples, parameters.sizes, &flat::Parameters::sizes) != 0) {
    return std::nullopt;
  }
  form.examples.push_back(parameters);
  if (form.examples.size() == 1) return std::nullopt;

  form.staysStatic = true;
  auto general = flat::Generalization::of(function, form.examples, stateOf(mesh).core);
  auto binding = general.ok() ? general->bind(parameters) : std::nullopt;
  if (!binding) return std::nullopt;
  Symbolic symbolic = {std::make_shared<flat::Generalization>(*std::move(general))};
  const auto loaded = load(name, function, mesh, symbolic);
  if (!loaded) return std::nullopt;
  form.staysStatic = false;
  verdict.symbolic = form.symbolic.size();
  form.symbolic.push_back(symbolic);
  if (!symbolic.behaviour.isAsGoodAs(form.wanted)) return std::nullopt;
  return ModuleChoice{loaded, std::move(binding)};
}

SymbolicCache::Form SymbolicCache::find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = forms_.find(key);
  return found != forms_.end() ? found->second : Form();
}

std::optional<SymbolicCache::Verdict> SymbolicCache::verdictOn(uint64_t function) {
  const std::lock_guard lock(mutex_);
  const auto found = verdicts_.find(function);
  return found != verdicts_.end() ? std::optional(found->second) : std::nullopt;
}

void SymbolicCache::store(const Key& key, Form form, bool isKept) {
  const std::lock_guard lock(mutex_);
  if (forms_.insert_or_assign(key, std::move(form)).second && !isKept) ages_.push_back(key);
  for (; ages_.size() > capacity_; ages_.pop_front()) forms_.erase(ages_.front());
}

void SymbolicCache::clear() {
  const std::lock_guard lock(mutex_);
  for (const Key& key : ages_) forms_.erase(key);
  ages_.clear();
}

}  // namespace heddle::tensor::internal
