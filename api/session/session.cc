#include "api/session/session.h"

#include <fmt/format.h>

#include <algorithm>

#include "api/with/with.h"
#include "core/module/rank_outputs.h"
#include "runtime/calls/builtin_calls.h"
#include "runtime/plugins/plugin_set.h"

namespace heddle {
namespace {

bool declares(const Reflection& reflection, size_t entry, std::span<const Shape> shapes) {
  return std::ranges::equal(reflection.entries[entry].inputs, shapes, {}, &TensorInfo::shape);
}

/// For `heddle with`, which has no interest in the programs of tensors.
void report(const loader::Model& model, const Status& status) {
  if (model.isSpecializable() || model.isModule())
    with::reportModel(model.name(), model.bytes().size(), status);
}

bool isOpen(const Shape& pattern) { return std::ranges::count(pattern, kDynamicDim) != 0; }

bool fits(const ShapeOverride& pattern, const Shape& shape) {
  return std::ranges::equal(pattern.shape, shape, [](int64_t wanted, int64_t size) {
    return wanted == kDynamicDim || wanted == size;
  });
}

/// The narrowest pattern that both fit. A shape of another rank starts anew.
Shape generalized(Shape shape, ShapeView other) {
  for (size_t axis = 0; shape.size() == other.size() && axis < shape.size(); ++axis) {
    if (shape[axis] != other[axis]) shape[axis] = kDynamicDim;
  }
  return shape;
}

/// Whether a module that assumes more of the shapes might succeed where this failed.
bool mayBeTooGeneral(const Status& status) {
  return status.code() == StatusCode::kNotFound || status.code() == StatusCode::kInvalidArgument ||
         status.code() == StatusCode::kUnsupported;
}

}  // namespace

bool admits(const TensorInfo& declared, ShapeView shape) {
  if (shape.size() != declared.shape.size()) return false;
  const bool marked = declared.shapeSignature.size() == shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool resizable = marked && declared.shapeSignature[axis] == kDynamicDim;
    if (!resizable && shape[axis] != declared.shape[axis]) return false;
  }
  return true;
}

Session::Session(std::shared_ptr<loader::Model> model, Environment environment,
                 SessionConfig config)
    : model_(std::move(model)), environment_(std::move(environment)), config_(std::move(config)) {
  runtime::CallResolver plugged;
  if (const auto& plugins = environment_.world->plugins()) {
    plugged = plugins->resolver();
    std::ranges::move(plugins->operatorNames(), std::back_inserter(config_.calls.names));
  }
  resolver_ = runtime::builtinCalls(
      [own = config_.calls.resolver, plugged](const CallSite& site) {
        Result<std::unique_ptr<runtime::ExternalCall>> call = own ? own(site) : nullptr;
        return call.ok() && !*call && plugged ? plugged(site) : std::move(call);
      },
      environment_.entropy);
}

void Session::fixShapes(size_t entry, std::span<const Shape> shapes, bool evenIfDeclared) {
  if (!model_->isSpecializable()) return;
  if (!evenIfDeclared && declares(model_->reflection(), entry, shapes)) return;
  entries_[entry].specialization.inputs = overridesOf(entry, shapes);
}

std::vector<ShapeOverride> Session::overridesOf(size_t entry, std::span<const Shape> shapes) const {
  const EntryPoint& ports = model_->reflection().entries[entry];
  std::vector<ShapeOverride> overrides;
  for (size_t i = 0; i < std::min(shapes.size(), ports.inputs.size()); ++i) {
    overrides.push_back({ports.subgraph, ports.inputs[i].index, shapes[i]});
  }
  return overrides;
}

std::vector<ShapeOverride> Session::resultShapes() const {
  return config_.calls.resultShapes ? config_.calls.resultShapes() : std::vector<ShapeOverride>();
}

loader::LoadRequest Session::requestWith(const Entry* changed,
                                         const Specialization& specialization) const {
  loader::LoadRequest request = {.options = environment_.options,
                                 .shapes = resultShapes(),
                                 .userOperators = config_.calls.names,
                                 .preserveAllTensors = config_.preserveAllTensors,
                                 .trace = environment_.trace.get(),
                                 .placedMesh = environment_.mesh,
                                 .caches = config_.caches,
                                 .decode = config_.decode,
                                 .batches = config_.batches};
  for (const auto& [index, entry] : entries_) {
    const auto& [inputs, variables] = &entry == changed ? specialization : entry.specialization;
    std::ranges::copy(inputs, std::back_inserter(request.shapes));
    std::ranges::copy(variables, std::back_inserter(request.shapes));
  }
  return request;
}

Status Session::load() {
  if (module_) return {};
  const loader::LoadRequest wanted = request();
  HEDDLE_ASSIGN(module_, load(wanted));
  moduleShapes_ = wanted.shapes;
  return {};
}

Result<Session::ModulePointer> Session::load(const loader::LoadRequest& request,
                                             bool isOnlyTried) const {
  Result<ModulePointer> module = model_->load(request, environment_.device);
  if (!module.ok() && !isOnlyTried) report(*model_, module.status());
  const std::optional<Mesh>& mesh = environment_.mesh;
  if (!mesh || config_.ports == runtime::Ports::kBlocks) return module;
  HEDDLE_TRY(environment_.world->agree(module.status()));
  if (mesh->size() > 1 && (*module)->program().meshes.empty()) {
    return unsupported("the compiler did not split the model over the mesh {}", mesh->str());
  }
  return module;
}

bool Session::isSizedFor(size_t entry, std::span<const Shape> shapes) const {
  return instance_ && instance_->variant(entry) != nullptr &&
         std::ranges::equal(instance_->inputShapes(entry), shapes);
}

Status Session::resize(size_t entry, std::span<const Shape> shapes,
                       const std::vector<ShapeOverride>& variables) {
  if (!model_->isSpecializable()) {
    // It has one module, and may get new shapes at every call.
    const Status status =
        instance_ ? instance_->resize(entry, shapes) : resizeWith(entry, shapes, {});
    const bool isRefused =
        status.code() == StatusCode::kNotFound || status.code() == StatusCode::kInvalidArgument;
    return isRefused && model_->isModule() && !declares(model_->reflection(), entry, shapes)
               ? status.within("a module cannot be compiled for other shapes")
               : status;
  }
  Entry& state = entries_[entry];
  // A language model's module lays its caches out in shapes of its own.
  if (module_ && !config_.decode.empty() && declares(module_->reflection(), entry, shapes))
    return resizeWith(entry, shapes, state.specialization);
  const std::vector<TensorInfo>& declared = model_->reflection().entries[entry].inputs;
  const Specialization exact = {overridesOf(entry, shapes), variables};
  if (!variables.empty() || shapes.size() != declared.size())
    return resizeWith(entry, shapes, exact);
  if (state.specialization == exact) {
    // With no compiler, a more general module may have been deployed.
    const Status status = resizeWith(entry, shapes, exact);
    if (status.code() != StatusCode::kNotFound) return status;
  }
  std::vector<Shape> seen;
  for (size_t i = 0; i < shapes.size(); ++i)
    seen.push_back(generalized(shapes[i], state.seen.empty() ? declared[i].shape : state.seen[i]));
  const auto resizeAs = [&](const Specialization& specialization) {
    const Status status = resizeWith(entry, shapes, specialization);
    if (status.ok()) state.seen = seen;
    return status;
  };

  const Specialization present = state.specialization;
  const bool isCovered = present.inputs.empty() ? std::ranges::equal(declared, shapes, admits)
                                                : std::ranges::equal(present.inputs, shapes, fits);
  const bool triesPresent =
      (module_ || !present.inputs.empty()) && isCovered && present.variables.empty();
  const bool isDeclared = declares(model_->reflection(), entry, shapes);
  // With no compiler, what is wrong with a deployed module says more than that there is no other.
  Status cause;
  const auto remember = [&](const Status& status) {
    if (status.code() != StatusCode::kNotFound) cause = status;
    return status;
  };
  if (triesPresent && !(isDeclared && present.inputs.empty())) {
    const Status status = remember(resizeAs(present));
    if (!mayBeTooGeneral(status)) return status;
  }
  if (isDeclared) {
    const Status status = resizeAs({});
    // An open size is declared as 1, which symbolic code may have assumed that it is not.
    const bool mayBeGuarded = status.code() == StatusCode::kInvalidArgument &&
                              std::ranges::any_of(declared, isOpen, &TensorInfo::shapeSignature);
    return mayBeGuarded && resizeAs(exact).ok() ? Status() : status;
  }
  for (const Specialization& general : generalizationsOf(entry, shapes, seen)) {
    if ((triesPresent && general == present) || std::ranges::count(state.refused, general) != 0) {
      continue;
    }
    // It is held, so that the resize finds it loaded.
    const Result<ModulePointer> module = load(requestWith(&state, general), /*isOnlyTried=*/true);
    const Status status = remember(module.ok() ? resizeAs(general) : module.status());
    const bool crashed = !general.inputs.empty() && status.code() == StatusCode::kInternal;
    if (!mayBeTooGeneral(status) && !crashed) return status;
    // Sizes that the symbolic code turns down say nothing of other sizes.
    if (!module.ok() || status.code() == StatusCode::kNotFound) state.refused.push_back(general);
  }
  const Status status = resizeAs(exact);
  return status.code() == StatusCode::kNotFound && !cause.ok() ? cause : status;
}

/// What to try before the very shapes, in order. Processes that resize the same dimensions come to
/// the same module, whatever the sizes.
std::vector<Session::Specialization> Session::generalizationsOf(size_t entry,
                                                                std::span<const Shape> shapes,
                                                                const std::vector<Shape>& seen) {
  const Entry& state = entries_[entry];
  const std::vector<TensorInfo>& declared = model_->reflection().entries[entry].inputs;
  const bool isOnMesh = environment_.mesh && environment_.mesh->size() > 1;
  if (!isOnMesh && model_->isDeployed(requestWith(&state, {overridesOf(entry, shapes)}))) return {};
  std::vector<Specialization> found;
  const bool isAdmitted = std::ranges::equal(declared, shapes, admits);
  if (isAdmitted) found.emplace_back();
  // A mesh's plan depends on the sizes, so the first get one of their own.
  if (isOnMesh && state.specialization.inputs.empty()) return found;
  if (std::ranges::none_of(seen, isOpen)) return found;
  std::vector<Shape> wide = seen;
  for (size_t i = 0; i < wide.size(); ++i)
    wide[i] = generalized(wide[i], declared[i].shapeSignature);
  if (!isAdmitted && wide != seen) found.push_back({overridesOf(entry, wide)});
  found.push_back({overridesOf(entry, seen)});
  return found;
}

Status Session::resizeWith(size_t entry, std::span<const Shape> shapes,
                           Specialization specialization) {
  const std::vector<ShapeOverride> known = resultShapes();
  const loader::LoadRequest wanted = requestWith(&entries_[entry], specialization);
  ModulePointer module = module_;
  if (!module || wanted.shapes != moduleShapes_) {
    HEDDLE_ASSIGN(module, load(wanted));
  }
  std::unique_ptr<runtime::Instance> fresh;
  if (!instance_ || module != module_) {
    HEDDLE_ASSIGN(fresh, instantiate(module));
  }
  if (Status status = (fresh ? fresh : instance_)->resize(entry, shapes); !status.ok()) {
    // Each attempt learns the rank of one more result of a user's operator.
    const bool hasLearned = model_->isSpecializable() && resultShapes() != known;
    return hasLearned ? resizeWith(entry, shapes, std::move(specialization)) : status;
  }
  if (fresh) HEDDLE_TRY(adopt(std::move(fresh), entry));
  // Other threads may be reading a module that stays.
  if (module != module_) module_ = std::move(module);
  moduleShapes_ = wanted.shapes;
  entries_[entry].specialization = std::move(specialization);
  return {};
}

Result<std::unique_ptr<runtime::Instance>> Session::instantiate(ModulePointer module) const {
  return runtime::Instance::create(environment_.world, std::move(module), resolver_, config_.ports);
}

/// Makes `instance` the successor of the present one, or changes nothing.
Status Session::adopt(std::unique_ptr<runtime::Instance> instance,
                      std::optional<size_t> sizedEntry) {
  if (instance_) {
    for (size_t index = 0; index < module_->reflection().entries.size(); ++index) {
      if (instance_->variant(index) == nullptr) continue;
      const Entry& entry = entries_[index];
      if (index != sizedEntry) HEDDLE_TRY(instance->resize(index, instance_->inputShapes(index)));
      for (const auto& [position, memory] : entry.inputs)
        instance->bindInput(index, position, memory);
      for (const auto& [position, memory] : entry.outputs) {
        // The intermediate tensors that are kept may be fewer at other shapes.
        if (position < instance->variant(index)->outputShapes.size())
          instance->bindOutput(index, position, memory);
      }
    }
    HEDDLE_TRY(instance->copyVariablesFrom(*instance_));
  }
  HEDDLE_TRY(watchSteps(*instance));
  if (!instance_) report(*model_, {});
  instance_ = std::move(instance);
  return {};
}

runtime::TensorView Session::output(size_t entry, size_t i) const {
  runtime::TensorView view = instance_->output(entry, i);
  const std::optional<size_t> position = findRankOutput(module_->reflection().entries[entry], i);
  if (position && std::ranges::count(view.shape, kDynamicDim) == 0) {
    const size_t rank = instance_->output(entry, *position).as<int32_t>().front();
    view.shape = view.shape.last(std::min(rank, view.shape.size()));
  }
  return view;
}

void Session::bindInput(size_t entry, size_t position, std::span<std::byte> memory) {
  entries_[entry].inputs[position] = memory;
  instance_->bindInput(entry, position, memory);
}

void Session::bindOutput(size_t entry, size_t position, std::span<std::byte> memory) {
  entries_[entry].outputs[position] = memory;
  instance_->bindOutput(entry, position, memory);
}

Status Session::suggestThreads(int threads) {
  if (environment_.options.threads) return {};
  const int before = threadCount();
  environment_.world->setThreadCount(threads);
  // Ranks may have different numbers of cores, and must all come to the same decision.
  if (!instance_ || (threadCount() == before && !environment_.mesh)) return {};
  HEDDLE_ASSIGN(auto instance, instantiate(module_));
  return adopt(std::move(instance), std::nullopt);
}

Status Session::setStepListener(StepListener listener) {
  listener_ = std::move(listener);
  return instance_ ? watchSteps(*instance_) : Status();
}

Status Session::watchSteps(runtime::Instance& instance) {
  const bool isWatched = environment_.trace || listener_;
  if (isWatched) {
    HEDDLE_ASSIGN(ModuleDetails details, instance.module().file().details());
    steps_ = std::move(details.steps);
  }
  instance.setProfiler(isWatched ? this : nullptr);
  return {};
}

void Session::onStep(uint32_t step, const runtime::StepTiming& timing) {
  if (listener_ && step < steps_.size()) {
    const std::lock_guard lock(listenerMutex_);
    listener_(step, steps_[step], timing);
  }
  traceStep("kernel", step, timing.start, timing.end);
}

void Session::onShare(uint32_t step, int, int64_t start, int64_t end) {
  traceStep("share", step, start, end);
}

void Session::traceStep(std::string_view category, uint32_t step, int64_t start,
                        int64_t end) const {
  if (!environment_.trace || step >= steps_.size()) return;
  const StepInfo& info = steps_[step];
  for (int kind = 0; kind < kCollectiveKindCount; ++kind) {
    if (info.name == nameOf(static_cast<CollectiveKind>(kind))) category = "collective";
  }
  environment_.trace->add({category, info.name,
                           fmt::format("{}{}", fmt::join(info.operators, ", "), traceNote_), start,
                           end});
}

}  // namespace heddle
