#include "api/loader/model.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <filesystem>
#include <mutex>

#include "api/base/programs.h"
#include "api/cache/deployment.h"
#include "api/cache/shared_module.h"
#include "api/cache/stored_module.h"
#include "api/loader/formats.h"
#include "core/module/module_bundle.h"
#include "core/module/module_file.h"
#include "core/targets/cpu_target.h"
#include "core/targets/gpu_target.h"

namespace heddle::loader {
namespace {

using ModulePointer = std::shared_ptr<const runtime::Module>;

Result<std::string> findCompiler(const Options& options) {
  if (!options.compiler.empty()) {
    if (access(options.compiler.c_str(), X_OK) == 0) return options.compiler;
    return systemFailure("cannot run the compiler " + options.compiler);
  }
  Result<std::string> found = findProgram("heddle-compile");
  if (found.ok()) return found;
  return failure(StatusCode::kNotFound,
                 "the model needs the compiler, but {}: install it there, set "
                 "HEDDLE_COMPILER to its path, or use a module from `heddle compile`",
                 found.status().message());
}

/// Whether links lead out of the model's folder, and out of the one that the model is a link into.
bool leavesFolder(const std::filesystem::path& model, const std::filesystem::path& relative) {
  std::error_code absent;
  const auto real = [&](const std::filesystem::path& path) {
    return std::filesystem::canonical(path, absent);
  };
  const std::filesystem::path folder = model.parent_path() / ".";
  const std::filesystem::path target = real(folder / relative);
  const auto isUnder = [&](const std::filesystem::path& root) {
    return !root.empty() && std::ranges::mismatch(root, target).in1 == root.end();
  };
  return !target.empty() && !isUnder(real(folder)) && !isUnder(real(model).parent_path());
}

/// Asks the compiler for a mesh that a world has placed, and for its local devices' constants.
void setMesh(CompileOptions& options, const Mesh& placed) {
  options.mesh = placed.str();
  options.localDevices.clear();
  if (std::ssize(placed.localPositions()) == placed.size()) return;
  for (const int32_t position : placed.localPositions())
    options.localDevices.push_back(placed.ids()[position]);
  if (placed.isRemote()) options.localDevices = {-1};
}

/// The target "host" becomes that of `device`, or if that is null, of the one that the options
/// name.
Result<CompileOptions> compileOptionsFor(const Options& options, const runtime::Device* device) {
  CompileOptions compile = compileOptionsOf(options);
  if (!options.wantsGpu()) {
    HEDDLE_ASSIGN(const CpuTarget target, parseCpuTarget(options.target));
    compile.target = target.name();
    return compile;
  }
  compile.device = kCudaDriver;
  if (options.target != "host") return compile;
  if (device != nullptr) {
    compile.target = device->target();
    return compile;
  }
  const auto opened = runtime::DriverRegistry().open(options.device);
  if (!opened.ok()) {
    return failure(opened.status().code(), "{}. To compile without a GPU, name a target",
                   opened.status().message());
  }
  compile.target = (*opened)->target();
  return compile;
}

/// Once for the process, since a service may load at every request.
void warnOnce(std::atomic_flag& hasWarned, const std::string& text) {
  if (!hasWarned.test_and_set()) std::fprintf(stderr, "heddle: warning: %s\n", text.c_str());
}

/// See loadShared.
Result<ModulePointer> loadMade(const Options& options, const Digest& key,
                               FunctionRef<Result<MappedFile>(int)> make,
                               const std::shared_ptr<runtime::Device>& device, Status& trouble) {
  ModulePointer module;
  const auto load = [&](const MappedFile& file, bool wasSound) -> Status {
    HEDDLE_ASSIGN(ModuleFile contents, ModuleFile::read(file, /*checksConstants=*/!wasSound));
    HEDDLE_ASSIGN(module, runtime::Module::load(device, std::move(contents)));
    return {};
  };
  HEDDLE_TRY(loadShared(options, key, {make, load, CompilerProcess::isInterrupted}, trouble));
  return module;
}

}  // namespace

Result<std::shared_ptr<Model>> Model::open(const std::string& path, bool allowModule,
                                           std::string section, const Options* options) {
  auto model = std::make_shared<Model>();
  model->name_ = path;
  model->section_ = std::move(section);
  // A bad variable is reported when the model is used, unless a setting overrides it.
  Result<Options> known = options != nullptr ? *options : Options::resolve();
  if (!known.ok()) known = Options{.cacheBytes = 0};
  HEDDLE_ASSIGN(model->source_, SourceFile::open(path, *known));
  Result<MappedFile> file = MappedFile::map(model->source_->descriptor());
  if (!file.ok()) return file.status().within(path);
  model->file_ = *std::move(file);
  model->bytes_ = model->file_.bytes();
  Status described = model->describe(allowModule);
  const ModelFormat& format = formatOf(model->bytes_);
  if (described.code() == StatusCode::kNotFound && !model->isModule_ &&
      format.weightFiles != nullptr) {
    HEDDLE_TRY(model->mapWeightFiles(format, *known).within(path));
    described = model->describe(allowModule);
  }
  HEDDLE_TRY(described.within(path));
  return model;
}

Status Model::mapWeightFiles(const ModelFormat& format, const Options& options) {
  HEDDLE_ASSIGN(const std::vector<std::string> names, format.weightFiles(bytes_));
  std::vector<ModelPart> parts = {{"", source_->descriptor(), bytes_.size()}};
  for (const std::string& name : names) {
    // Otherwise a model could have any of the user's files read out as its weights.
    const std::filesystem::path relative(name);
    if (name.empty() || name.find('\0') != std::string::npos || relative.is_absolute() ||
        std::count(relative.begin(), relative.end(), "..") != 0 || leavesFolder(name_, relative)) {
      return invalidArgument("its weights must lie in its own folder, not at '{}'", name);
    }
    HEDDLE_ASSIGN(std::unique_ptr<SourceFile> file,
                  SourceFile::open(std::filesystem::path(name_).parent_path() / relative, options));
    parts.push_back({name, file->descriptor(), file->size()});
    weightFiles_.push_back(std::move(file));
  }
  HEDDLE_ASSIGN(file_, format.join(parts));
  bytes_ = file_.bytes();
  return {};
}

Result<std::shared_ptr<Model>> Model::borrow(Bytes bytes, bool allowModule, std::string name) {
  auto model = std::make_shared<Model>();
  model->name_ = std::move(name);
  model->bytes_ = bytes;
  // A module's sections and a FlatBuffer's fields are aligned relative to the start.
  if (looksLikeModule(bytes) || reinterpret_cast<uintptr_t>(bytes.data()) % alignof(int64_t) != 0) {
    HEDDLE_ASSIGN(model->file_, MappedFile::copyOf(bytes));
    model->bytes_ = model->file_.bytes();
  }
  HEDDLE_TRY(model->describe(allowModule));
  return model;
}

std::shared_ptr<Model> Model::ofProgram(SourceKind kind, std::string source, std::string name,
                                        std::shared_ptr<CompilerProcess> compiler) {
  auto model = std::make_shared<Model>();
  model->name_ = std::move(name);
  model->program_ = std::move(source);
  model->bytes_ = bytesOf(model->program_);
  model->kind_ = kind;
  if (compiler) model->compiler_ = std::move(compiler);
  return model;
}

Status Model::describe(bool allowModule) {
  isModule_ = looksLikeModule(bytes_);
  if (!isModule_) {
    HEDDLE_ASSIGN(description_, formatOf(bytes_).describe(bytes_, section_));
    return {};
  }
  if (!allowModule) {
    return invalidArgument(
        "this is a compiled module, which is native code: set HEDDLE_ALLOW_MODULES=1 to run it");
  }
  if (!section_.empty()) return invalidArgument("a module has no section '{}'", section_);
  return describeModule();
}

Status Model::describeModule() {
  HEDDLE_ASSIGN(ModuleFile module, ModuleFile::read(file_, /*checksConstants=*/false));
  HEDDLE_ASSIGN(ModuleDetails details, module.details());
  auto& [reflection, subgraphs, metadata] = description_;
  reflection = std::move(module.reflection);
  meshes_ = std::move(module.program.meshes);
  subgraphs = std::move(details.subgraphs);
  moduleMetadata_ = std::move(details.metadata);
  for (const auto& [name, data] : moduleMetadata_) metadata[name] = bytesOf(data);
  // A module that was compiled from text has no subgraphs, and its ports are all its tensors.
  const bool fromText = subgraphs.empty();
  if (fromText) subgraphs.resize(reflection.entries.size());
  const Status damaged(StatusCode::kDataLoss, "the module's entry points do not match its tensors");
  for (EntryPoint& entry : reflection.entries) {
    if (static_cast<size_t>(entry.subgraph) >= subgraphs.size()) return damaged;
    std::vector<TensorInfo>& tensors = subgraphs[entry.subgraph].tensors;
    for (auto* ports : {&entry.inputs, &entry.outputs}) {
      for (TensorInfo& port : *ports) {
        if (fromText) {
          port.index = tensors.size();
          tensors.emplace_back();
        }
        if (static_cast<size_t>(port.index) >= tensors.size()) return damaged;
        tensors[port.index] = port;
      }
    }
  }
  return reflection.entries.empty() ? damaged : Status();
}

Result<ModuleFile> Model::readModule(const LoadRequest& request) const {
  HEDDLE_ASSIGN(const Bytes part, selectModule(bytes_, request));
  HEDDLE_ASSIGN(MappedFile file, part.size() == bytes_.size() ? file_ : MappedFile::copyOf(part));
  HEDDLE_ASSIGN(ModuleFile module, ModuleFile::read(std::move(file)));
  HEDDLE_TRY(checkOptions(module, request).within(name_));
  return module;
}

Status Model::checkUnchanged(bool isThorough) const {
  for (const auto& file : weightFiles_) HEDDLE_TRY(file->checkUnchanged(isThorough));
  return source_ ? source_->checkUnchanged(isThorough) : Status();
}

Result<const Signature*> Model::signature(std::string_view key) const {
  std::string keys;
  for (const Signature& signature : reflection().signatures) {
    if (key.empty() ? signature.entry == 0 : signature.key == key) return &signature;
    keys += fmt::format("{}'{}'", keys.empty() ? "" : ", ", signature.key);
  }
  if (key.empty()) return nullptr;
  return failure(StatusCode::kNotFound, "there is no signature '{}'; the model has {}", key,
                 keys.empty() ? "none" : keys);
}

Bytes Model::constantData(const TensorInfo& tensor) const {
  return isModule_ ? Bytes() : bytes_.subspan(tensor.sourceOffset, tensor.sourceBytes);
}

std::optional<Bytes> Model::metadata(std::string_view name) const {
  const auto found = description_.metadata.find(name);
  return found == description_.metadata.end() ? std::nullopt : std::optional(found->second);
}

void Model::shrink() {
  description_.subgraphs = std::vector<SubgraphInfo>();
  if (!isModule_) file_.evict(file_.bytes());
}

Result<std::shared_ptr<runtime::Device>> Model::device(const std::string& name,
                                                       const runtime::DriverRegistry& drivers) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<runtime::Device> device = devices_[name].lock();
  if (!device) {
    HEDDLE_ASSIGN(device, drivers.open(name));
    devices_[name] = device;
  }
  return device;
}

Result<ModulePointer> Model::load(const LoadRequest& request,
                                  const std::shared_ptr<runtime::Device>& device) {
  const Trace::Scope scope(request.trace, "load", "load module");
  // Held while compiling, so that interpreters made at once compile once and share the weights.
  const std::lock_guard lock(mutex_);
  std::erase_if(modules_, [](const auto& entry) { return entry.second.expired(); });

  HEDDLE_ASSIGN(ModulePointer module,
                isModule_ ? loadStored(request, {}, {}, device) : loadCompiled(request, device));
  if (source_ && !isModule_) source_->remember(request.options);
  for (const auto& file : weightFiles_) file->remember(request.options);
  return module;
}

bool Model::isDeployed(const LoadRequest& request) {
  const Result<Digest> content = contentHash(request.trace);
  return content.ok() && findDeployed(*content, request).ok();
}

Result<ModulePointer> Model::loadCompiled(const LoadRequest& request,
                                          const std::shared_ptr<runtime::Device>& device) {
  const Status compiler = findCompiler(request.options).status();
  // `heddle compile` adds no signatures for batches.
  if ((kind_ == SourceKind::kModel && request.batches.empty()) || !compiler.ok()) {
    HEDDLE_ASSIGN(const Digest content, hashOnce(request.trace));
    if (const Result<Descriptor> found = findDeployed(content, request); found.ok()) {
      Result<ModulePointer> module =
          loadStored(request, deploymentKey(content, request), *found, device);
      if (module.ok() || !compiler.ok()) return module;
      static std::atomic_flag hasWarned;
      warnOnce(hasWarned, fmt::format("the module from --to-cache is not used: {}",
                                      module.status().message()));
    } else if (!compiler.ok()) {
      return failure(compiler.code(),
                     "{}. Nor is there a module from --to-cache for these options: {}",
                     compiler.message(), found.status().message());
    }
  }
  if (!request.options.wantsGpu()) {
    HEDDLE_ASSIGN(const CpuTarget target, parseCpuTarget(request.options.target));
    HEDDLE_TRY(checkHostRuns(target));
  }
  HEDDLE_ASSIGN(const Job job, plan(request, EmitStage::kModule, device.get()));
  HEDDLE_ASSIGN(const Digest key, keyOf(job));
  std::weak_ptr<const runtime::Module>& loaded = modules_[{key, device.get()}];
  if (ModulePointer module = loaded.lock()) return module;
  Status trouble;
  const auto make = [&](int output) { return compile(job, output); };
  HEDDLE_ASSIGN(const ModulePointer module, loadMade(request.options, key, make, device, trouble));
  if (static std::atomic_flag hasWarned; !trouble.ok()) {
    warnOnce(hasWarned,
             fmt::format("the compiled model is not cached for good: {}", trouble.message()));
  }
  loaded = module;
  return module;
}

Result<ModulePointer> Model::loadStored(const LoadRequest& request, const Digest& name,
                                        const Descriptor& deployed,
                                        const std::shared_ptr<runtime::Device>& device) {
  const Digest key = Hasher().addField(name.hex()).addField(request.options.target).digest();
  std::weak_ptr<const runtime::Module>& loaded = modules_[{key, device.get()}];
  ModulePointer module = loaded.lock();
  if (!module) {
    const Result<ModulePointer> copy = loadCopy(request, deployed, device);
    if (isModule_) HEDDLE_TRY(checkUnchanged());
    HEDDLE_TRY(copy.status().within(name_));
    loaded = module = *copy;
  }
  const bool canCompile = !isModule_ && findCompiler(request.options).ok();
  HEDDLE_TRY(checkOptions(module->file(), request, device.get(), canCompile).within(name_));
  return module;
}

Result<ModulePointer> Model::loadCopy(const LoadRequest& request, const Descriptor& deployed,
                                      const std::shared_ptr<runtime::Device>& device) const {
  if (isModule_) HEDDLE_TRY(checkUnchanged());
  HEDDLE_ASSIGN(const MappedFile file, isModule_ ? file_ : MappedFile::map(deployed.get()));
  const int descriptor = isModule_ && source_ ? source_->descriptor() : deployed.get();
  const bool isChosen = looksLikeBundle(file.bytes()) && request.options.target != "host";
  if (!isChosen && (descriptor < 0 || isImmutable(descriptor))) {
    return runtime::Module::load(device, file);
  }
  HEDDLE_ASSIGN(const Bytes part, selectModule(file.bytes(), request));
  // A small copy is made sooner than found. A module ends in a checksum of all its checksums.
  const bool isLarge = std::ssize(part) >= ModuleCache::kSlowToHash;
  const Digest key = isLarge ? hashOf(part.last(kModuleAlignment)) : Digest();
  const auto make = [&](int output) -> Result<MappedFile> {
    HEDDLE_ASSIGN(MappedFile copy, copyOut(file, part, output));
    if (!isLarge || hashOf(copy.bytes().last(kModuleAlignment)) == key) return copy;
    return Status(StatusCode::kDataLoss, "the module was rewritten while it was read");
  };
  Status ignored;
  return loadMade(isLarge ? request.options : Options{.cacheBytes = 0}, key, make, device, ignored);
}

Result<MappedFile> Model::emit(const LoadRequest& request, EmitStage stage) {
  if (isModule_) return invalidArgument("{} is compiled already", name_);
  HEDDLE_ASSIGN(const Job job, plan(request, stage));
  const std::lock_guard lock(mutex_);
  return compileInMemory(job);
}

Result<Model::Job> Model::plan(const LoadRequest& request, EmitStage stage,
                               const runtime::Device* device) const {
  HEDDLE_ASSIGN(std::string compiler, findCompiler(request.options));
  HEDDLE_ASSIGN(CompileOptions options, compileOptionsFor(request.options, device));
  options.shapes = request.shapes;
  options.preserveAllTensors = request.preserveAllTensors;
  options.userOperators = request.userOperators;
  options.section = section_;
  options.caches = request.caches;
  options.decode = request.decode;
  options.batches = request.batches;
  options.emit = stage;
  if (request.placedMesh) setMesh(options, *request.placedMesh);
  if (options.mesh.empty() && !options.shards.empty()) {
    return invalidArgument("the layout {} needs a mesh: set one with --mesh or HEDDLE_MESH",
                           options.shards.front());
  }
  return Job{request, std::move(compiler), {kind_, name_, options}};
}

Result<Digest> Model::contentHash(Trace* trace) {
  const std::lock_guard lock(mutex_);
  return hashOnce(trace);
}

Result<Digest> Model::hashOnce(Trace* trace) {
  if (!contentHash_) {
    const Trace::Scope scope(trace, "load", "hash model");
    contentHash_ = source_ ? source_->hash() : hashOf(bytes_);
    for (const auto& file : weightFiles_) {
      contentHash_ = hashOf(bytesOf(contentHash_->hex() + file->hash().hex()));
    }
    if (!section_.empty()) contentHash_ = hashOf(bytesOf(contentHash_->hex() + section_));
  }
  return *contentHash_;
}

Result<Digest> Model::keyOf(const Job& job) {
  HEDDLE_ASSIGN(const Digest content, hashOnce(job.load.trace));
  HEDDLE_ASSIGN(const std::string build, buildIdOf(job.compiler));
  return Hasher()
      .addField(content.hex())
      .addField(encodeOptions(job.request.options))
      .addField(build)
      .digest();
}

Result<MappedFile> Model::compileInMemory(const Job& job) {
  HEDDLE_ASSIGN(const Descriptor output, Descriptor::inMemory("heddle-module"));
  return compile(job, output.get());
}

Result<MappedFile> Model::compile(const Job& job, int output) {
  const Trace::Scope scope(job.load.trace, "load", "compile");
  // A module of other contents would differ from the description, and poison the cache.
  if (source_ && weightFiles_.empty()) {
    const SourceFile::Version before = source_->version();
    HEDDLE_TRY(checkUnchanged());
    const Status compiled = compileFrom(source_->descriptor(), job, output);
    HEDDLE_TRY(checkUnchanged(/*isThorough=*/true));
    if (source_->version() == before) {
      HEDDLE_TRY(compiled);
      return MappedFile::map(output);
    }
    // It was only touched, or else it changed and changed back while the compiler read it.
    if (ftruncate(output, 0) != 0 || lseek(output, 0, SEEK_SET) != 0) {
      return systemFailure("cannot write the module");
    }
  }
  HEDDLE_TRY(checkUnchanged());
  HEDDLE_ASSIGN(const Descriptor copy, Descriptor::inMemory("heddle-model", bytes_));
  HEDDLE_TRY(checkUnchanged(/*isThorough=*/true));
  HEDDLE_TRY(compileFrom(copy.get(), job, output));
  return MappedFile::map(output);
}

Status Model::compileFrom(int source, const Job& job, int output) {
  CompileReply reply = compiler_->compile(job.compiler, job.request, source, output);
  if (job.load.trace) {
    for (CompilePhase& phase : reply.phases) {
      job.load.trace->add(
          {"compile", std::move(phase.name), {}, phase.start, phase.end, Trace::kCompilerThread});
    }
  }
  return reply.status;
}

}  // namespace heddle::loader
