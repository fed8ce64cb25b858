// A model that a user has opened, and the way from it to a loaded module.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/cache/load_request.h"
#include "api/loader/compiler_process.h"
#include "api/loader/source_file.h"
#include "core/base/file.h"
#include "core/base/hash.h"
#include "core/module/model_format.h"
#include "runtime/module/module.h"

namespace heddle::loader {

/// A model file of any format, a compiled module, or a program that only the compiler can read.
/// Threads may share one, as may a forked child.
class Model {
 public:
  /// A module is native code, so it is refused unless `allowModule`. `section` is the role of a
  /// container's graph, or empty for the main one. `options` name the cache that may know the
  /// file's hash; if they are null, the environment does.
  static Result<std::shared_ptr<Model>> open(const std::string& path, bool allowModule,
                                             std::string section = {},
                                             const Options* options = nullptr);
  /// `bytes` must outlive the model, unless they are a module's.
  static Result<std::shared_ptr<Model>> borrow(Bytes bytes, bool allowModule,
                                               std::string name = "the model");
  /// Primitives or text. It can only be loaded or emitted, and of those that share a `compiler`,
  /// only one at a time.
  static std::shared_ptr<Model> ofProgram(SourceKind kind, std::string source, std::string name,
                                          std::shared_ptr<CompilerProcess> compiler = nullptr);

  const std::string& name() const { return name_; }
  Bytes bytes() const { return bytes_; }
  /// Fails if the file's contents are not those that were opened. `bytes()`, constants and metadata
  /// are views of the file, which are safe to read only if this succeeds.
  Status checkUnchanged(bool isThorough = false) const;
  bool isModule() const { return isModule_; }
  /// Whether it can be compiled for other shapes. A module or a program states its own.
  bool isSpecializable() const { return !isModule_ && kind_ == SourceKind::kModel; }
  /// Only for a module. Fails if it was compiled for other options than the request's.
  Result<ModuleFile> readModule(const LoadRequest& request) const;

  /// Those that a module was compiled for.
  const std::vector<Mesh>& meshes() const { return meshes_; }
  Result<Digest> contentHash(Trace* trace = nullptr);

  /// The model as it is declared; empty for a program. These need no compiler.
  const Reflection& reflection() const { return description_.reflection; }
  const std::vector<SubgraphInfo>& subgraphs() const { return description_.subgraphs; }
  /// With no key, that of the main entry point, or null if it has none.
  Result<const Signature*> signature(std::string_view key) const;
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

  /// Gives a module that is loaded already, or else one from --to-cache or the cache, or else
  /// compiles. If the cache cannot be written, it says so on standard error and goes on.
  Result<std::shared_ptr<const runtime::Module>> load(
      const LoadRequest& request, const std::shared_ptr<runtime::Device>& device);

  /// Whether `heddle compile --to-cache` has left a module for this request.
  bool isDeployed(const LoadRequest& request);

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
  Status mapWeightFiles(const ModelFormat& format, const Options& options);
  Result<Job> plan(const LoadRequest& request, EmitStage stage,
                   const runtime::Device* device = nullptr) const;
  Result<Digest> hashOnce(Trace* trace);
  Result<Digest> keyOf(const Job& job);
  Result<std::shared_ptr<const runtime::Module>> loadCompiled(
      const LoadRequest& request, const std::shared_ptr<runtime::Device>& device);
  /// `deployed`, and its `name`, count unless this model is a module.
  Result<std::shared_ptr<const runtime::Module>> loadStored(
      const LoadRequest& request, const Digest& name, const Descriptor& deployed,
      const std::shared_ptr<runtime::Device>& device);
  /// Runs a stored module from a copy, so that writing to its file cannot reach the program.
  Result<std::shared_ptr<const runtime::Module>> loadCopy(
      const LoadRequest& request, const Descriptor& deployed,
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
  std::string program_;
  Bytes bytes_;
  SourceKind kind_ = SourceKind::kModel;
  bool isModule_ = false;
  ModelDescription description_;
  std::vector<Mesh> meshes_;
  std::vector<MetadataEntry> moduleMetadata_;  ///< What the description views, for a module.

  ProcessMutex mutex_;
  std::optional<Digest> contentHash_;
  std::map<std::string, std::weak_ptr<runtime::Device>> devices_;
  std::map<std::pair<Digest, runtime::Device*>, std::weak_ptr<const runtime::Module>> modules_;
  std::shared_ptr<CompilerProcess> compiler_ = std::make_shared<CompilerProcess>();
};

}  // namespace heddle::loader
