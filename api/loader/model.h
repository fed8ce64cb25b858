// A model that a user has opened, and the way from it to a loaded module.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/loader/compiler_process.h"
#include "api/loader/options.h"
#include "api/loader/source_file.h"
#include "api/loader/trace.h"
#include "core/base/file.h"
#include "core/base/hash.h"
#include "core/module/reflection.h"
#include "runtime/vm/module.h"

namespace heddle::loader {

/// What to compile a model for.
struct LoadRequest {
  const Options& options;
  std::vector<ShapeOverride> shapes;
  std::vector<std::string> userOperators;
  bool preserveAllTensors = false;
  Trace* trace = nullptr;
  /// Replaces the options' mesh. The module holds only its local devices' constants.
  std::optional<Mesh> placedMesh;
  std::vector<std::string> caches;  ///< See CompileOptions.
};

/// The part of a request that follows from the options alone.
CompileOptions compileOptionsOf(const Options& options);
/// The same, where the target "host" becomes that of `device`, or if that is null, of the device
/// that the options name.
Result<CompileOptions> compileOptionsFor(const Options& options, const runtime::Device* device);

/// A `.tflite` model, one graph of a `.litertlm` file, or a compiled module. Threads may share one,
/// as may a forked child.
class Model {
 public:
  /// A module is native code, so it is refused unless `allowModule`. `section` is the role of a
  /// container's graph, or empty for the main one. `options` name the cache that may know the
  /// file's hash; if they are null, the environment does.
  static Result<std::shared_ptr<Model>> open(const std::string& path, bool allowModule,
                                             std::string section = {},
                                             const Options* options = nullptr);
  /// `bytes` must outlive the model.
  static Result<std::shared_ptr<Model>> borrow(Bytes bytes, bool allowModule);
  static Result<std::shared_ptr<Model>> ofModule(MappedFile module, std::string name);
  /// An encoded flat list of primitives, which must outlive the result. It can only be loaded, and
  /// of those that share a `compiler`, only one at a time.
  static std::shared_ptr<Model> ofPrimitives(Bytes encoded, std::string name,
                                             std::shared_ptr<CompilerProcess> compiler);

  /// As `emit`, for a file of text in the graph dialect, which only the compiler can describe.
  static Result<MappedFile> compileText(const std::string& path, const LoadRequest& request,
                                        EmitStage stage);

  const std::string& name() const { return name_; }
  Bytes bytes() const { return bytes_; }
  /// Fails if the file's contents are not those that were opened. `bytes()`, constants and metadata
  /// are views of the file, which are safe to read only if this succeeds.
  Status checkUnchanged(bool isThorough = false) const;
  bool isModule() const { return isModule_; }
  /// Only for a module. Fails if it was compiled for other options than the request's.
  Result<ModuleFile> readModule(const LoadRequest& request) const;

  /// Those that a module was compiled for.
  const std::vector<Mesh>& meshes() const { return meshes_; }
  Result<Digest> contentHash(Trace* trace = nullptr);

  /// The model as it is declared. These need no compiler.
  const Reflection& reflection() const { return reflection_; }
  const std::vector<SubgraphInfo>& subgraphs() const { return subgraphs_; }
  /// Empty for a tensor that is not a constant, and in a module, which holds only packed weights.
  Bytes constantData(const TensorInfo& tensor) const;
  /// Lets the pages of a constant go, after it was copied.
  void evict(Bytes constant) const {
    if (source_) file_.evict(constant);
  }
  std::optional<Bytes> metadata(std::string_view name) const;

  /// Frees `subgraphs()`, and the file's pages until they are read again. Not for a shared model.
  void shrink();

  /// The named device, which all users of this model share.
  Result<std::shared_ptr<runtime::Device>> device(const std::string& name,
                                                  const runtime::DriverRegistry& drivers);

  /// Gives a module that is loaded already, or else one from the cache, or else compiles.
  /// If the cache cannot be written, it says so on standard error and goes on.
  Result<std::shared_ptr<const runtime::Module>> load(
      const LoadRequest& request, const std::shared_ptr<runtime::Device>& device);

  /// Compiles without the cache, for any target, and gives a module's bytes or a stage's text.
  Result<MappedFile> emit(const LoadRequest& request, EmitStage stage);

 private:
  /// One request to one compiler.
  struct Job {
    const LoadRequest& load;
    std::string compiler;
    CompileRequest request;
  };

  Status describe(bool allowModule);
  Status describeModule();
  Status mapWeightFiles(const Options& options);
  Result<Job> plan(const LoadRequest& request, EmitStage stage,
                   const runtime::Device* device = nullptr) const;
  Result<Digest> hashOnce(Trace* trace);
  Result<Digest> keyOf(const Job& job);
  Result<std::shared_ptr<const runtime::Module>> loadThroughCache(
      const Job& job, const Digest& key, const std::shared_ptr<runtime::Device>& device);
  Result<std::shared_ptr<const runtime::Module>> loadStored(
      const LoadRequest& request, const MappedFile& file,
      const std::shared_ptr<runtime::Device>& device) const;
  Result<MappedFile> compile(const Job& job, int output);
  Status compileFrom(int source, const Job& job, int output);
  Result<MappedFile> compileInMemory(const Job& job);

  std::string name_;
  std::unique_ptr<SourceFile> source_;  ///< Null for a model in memory.
  /// If there are any, `file_` maps them and the source as one.
  std::vector<std::unique_ptr<SourceFile>> weightFiles_;
  std::string section_;
  MappedFile file_;
  Bytes bytes_;
  SourceKind kind_ = SourceKind::kModel;
  bool isModule_ = false;
  Reflection reflection_;
  std::vector<Mesh> meshes_;
  std::vector<SubgraphInfo> subgraphs_;
  std::map<std::string, Bytes, std::less<>> metadata_;
  std::vector<MetadataEntry> moduleMetadata_;  ///< What `metadata_` points into, for a module.

  ProcessMutex mutex_;
  std::optional<Digest> contentHash_;
  std::map<std::string, std::weak_ptr<runtime::Device>> devices_;
  std::map<std::pair<Digest, runtime::Device*>, std::weak_ptr<const runtime::Module>> modules_;
  std::shared_ptr<CompilerProcess> compiler_ = std::make_shared<CompilerProcess>();
};

}  // namespace heddle::loader
