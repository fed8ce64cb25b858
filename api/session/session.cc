#include "api/session/session.h"

#include <fmt/format.h>

#include <algorithm>

#include "api/with/with.h"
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

void Session::fixShapes(size_t entry, std::span<const Shape> shapes) {
  if (!model_->isSpecializable() || declares(model_->reflection(), entry, shapes)) return;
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

Result<Session::ModulePointer> Session::load(const loader::LoadRequest& request) const {
  Result<ModulePointer> module = model_->load(request, environment_.device);
  if (!module.ok()) report(*model_, module.status());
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
  const Specialization& present = entries_[entry].specialization;
  if (module_ && declares(module_->reflection(), entry, shapes) && variables == present.variables) {
    return resizeWith(entry, shapes, present);
  }
  const Specialization exact = {overridesOf(entry, shapes), variables};
  if (!variables.empty() ||
      !std::ranges::equal(model_->reflection().entries[entry].inputs, shapes, admits)) {
    return resizeWith(entry, shapes, exact);
  }
  Status status = resizeWith(entry, shapes, {});
  if (declares(model_->reflection(), entry, shapes)) return status;
  switch (status.code()) {
    case StatusCode::kNotFound:
    case StatusCode::kInvalidArgument:
      return resizeWith(entry, shapes, exact);
    case StatusCode::kUnsupported:
      // An entry point that was left out of the module may have failed for its declared shapes
      // alone.
      return resizeWith(entry, shapes, exact).ok() ? Status() : status;
    default:
      return status;
  }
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
  environment_.trace->add(
      {category, info.name, fmt::to_string(fmt::join(info.operators, ", ")), start, end});
}

}  // namespace heddle
