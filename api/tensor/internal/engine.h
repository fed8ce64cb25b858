// What a Context is: the world, the scheduler, the compiler, and the cache of compiled code.
#pragma once

#include <array>
#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "api/base/process_mutex.h"
#include "api/session/job.h"
#include "api/session/session.h"
#include "api/tensor/internal/deferral.h"
#include "api/tensor/internal/state.h"
#include "api/tensor/internal/symbolic_cache.h"

namespace heddle::tensor::internal {

/// Something compiled, as the cache holds it.
class Callable {
 public:
  virtual ~Callable() = default;
  /// `operands` are not symbolic, and have the specs that it was made for.
  virtual Result<Tensors> call(const Tensors& operands) = 0;
  /// The cache does not give out one that is.
  virtual bool isStale() const { return false; }
  /// Whether it runs only on symbolic modules that were loaded before it was made.
  virtual bool reusesModules() const { return false; }
};

using CallablePointer = std::shared_ptr<Callable>;

/// One module on one mesh, for operands of one spec each.
class Executable final : public Callable, public std::enable_shared_from_this<Executable> {
 public:
  /// Every argument of `function` has a layout on `mesh`.
  static Result<std::shared_ptr<Executable>> compile(std::string name, flat::Function function,
                                                     const Mesh& mesh);
  /// For an entry point of a model. `session` has been resized to the shapes of `inputs`.
  static Result<std::shared_ptr<Executable>> adopt(std::string name, const Mesh& mesh,
                                                   const EntryPoint& ports, size_t entry,
                                                   const Specs& inputs,
                                                   std::shared_ptr<Session> session);

  Executable(std::string name, Mesh mesh)
      : name_(std::move(name)), mesh_(std::move(mesh)), streams_(stateOf(mesh_).streams()) {}

  /// Tells a model from others in its results' histories. Its state stems from all earlier calls.
  void identify(uint64_t identity, bool hasState) {
    identity_ = identity;
    hasState_ = hasState;
  }

  const Specs& outputs() const { return outputs_; }
  const std::optional<flat::Function>& function() const { return function_; }
  std::shared_ptr<const Session> session() const { return session_; }
  /// Queues a run, and tapes it if an operand is on a tape. Operands in other layouts are moved.
  Result<Tensors> call(const Tensors& operands) override { return call(operands, nullptr); }
  /// Unless `first` is null, it becomes the storage of the first result.
  Result<Tensors> call(const Tensors& operands, const std::shared_ptr<Storage>& first);
  const std::string& name() const { return name_; }
  /// Whether other devices or processes count on its running, and in its turn.
  bool communicates() const { return communicates_; }
  bool updatesInPlace() const { return !aliases_.empty(); }
  bool reusesModules() const override { return reusesModule_; }

 private:
  static Result<std::shared_ptr<Executable>> of(std::string name, flat::Function function,
                                                const Mesh& mesh, ModuleChoice choice);
  /// Counts a call on a symbolic module. Null until the calls have repaid a static one.
  Executable* specialized();
  /// The outputs of `donated` may take the memory of their inputs.
  Status run(const Task& task, std::span<const Alias> donated);

  std::string name_;
  Mesh mesh_;
  Streams streams_;
  Specs inputs_;
  Specs outputs_;
  std::optional<flat::Function> function_;  ///< For tapes. A model has none.
  /// The updates in place that leave their inputs whole if the run fails.
  std::vector<Alias> aliases_;
  bool isBrief_ = false;
  bool communicates_ = true;
  bool hasState_ = false;
  bool reusesModule_ = false;

  // With a symbolic module.
  std::optional<flat::Generalization::Binding> binding_;
  Storages boundArguments_;
  std::shared_ptr<std::atomic<int64_t>> callsUntilStatic_;
  std::atomic<bool> isSpecializing_ = false;
  std::shared_ptr<Executable> static_;
  std::atomic<bool> hasStatic_ = false;

  // Only tasks touch these, and so one thread at a time.
  std::shared_ptr<Session> session_;
  std::vector<Shape> inputShapes_;
  uint64_t identity_ = 0;
  size_t entry_ = 0;
  std::vector<const std::byte*> inputBlocks_;
  std::vector<std::byte*> outputBlocks_;
};

/// Meshes keep it alive, and it keeps meshes alive through its cache until it is closed.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  Engine(ContextOptions options, loader::Options loaderOptions, loader::Job job);

  Scheduler& scheduler() { return scheduler_; }
  /// Most of its methods are only for tasks, or inside Scheduler::exclusively.
  const std::shared_ptr<runtime::World>& world() const { return job_.world(); }
  /// Of a mesh that names none.
  std::string defaultDriver() const { return loaderOptions_.wantsGpu() ? "cuda" : "cpu"; }
  bool limitsDeviceMemory() const { return loaderOptions_.deviceMemory != 0; }
  int processIndex() const { return job_.rank(); }
  int processCount() const { return job_.size(); }
  /// The history of the next tensor whose pieces each process gives for itself. Only the order of
  /// the calls says which belong together.
  uint64_t nextPackHistory() { return ++packCount_; }
  /// The line of the user's program that is running, if the language can tell.
  std::string sourceLine() const { return options_.sourceLine ? options_.sourceLine() : ""; }
  /// Labels are a part of what the cache on disk knows a module by, so they have lines only under
  /// strict sharding and the `trace` option.
  bool labelsHaveLines() const {
    return loaderOptions_.strictSharding || !loaderOptions_.trace.empty();
  }
  /// `name`, and the source line if labelsHaveLines().
  std::string labelFor(std::string_view name) const;

  Result<Mesh> place(const heddle::Mesh& mesh, bool isPrivate = false);
  Result<Mesh> configuredMesh();
  Status barrier();

  /// Counts a hit if there is one.
  CallablePointer find(std::string_view key);
  /// Counts a miss, unless it reusesModules().
  void insert(std::string key, CallablePointer callable);
  /// Forgets the entries whose keys start with `prefix`.
  void forget(std::string_view prefix);
  Deferrals& deferrals() { return deferrals_; }
  bool isAsynchronous() const { return options_.asynchronous; }
  SymbolicCache& symbolicCache() { return symbolicCache_; }

  /// These give a session whose module is loaded.
  Result<std::shared_ptr<Session>> compile(std::string_view name, const flat::Function& function,
                                           const Mesh& mesh);
  /// A model is compiled for these `shapes` of `entry`. `shards` are as in CompileOptions.
  Result<std::shared_ptr<Session>> load(std::shared_ptr<loader::Model> model, const Mesh& mesh,
                                        size_t entry = 0, std::span<const Shape> shapes = {},
                                        std::vector<std::string> shards = {});

  /// No cancellation reaches the running task while it holds this.
  std::unique_lock<std::mutex> shieldRun(const MeshState& mesh) {
    return std::unique_lock(streams_[mesh.stream].cancelMutex);
  }

  void countCollectives(runtime::Instance::Traffic traffic);
  void countMiss();
  void countTransfer(int64_t bytes);
  Stats stats();

  void close();

 private:
  struct Entry {
    std::string key;
    CallablePointer callable;
  };

  /// What the runs on one of the scheduler's streams share.
  struct Stream {
    std::shared_ptr<runtime::World> world;  ///< Until the engine is closed.
    std::weak_ptr<runtime::World> worldForAnyThread;
    std::mutex cancelMutex;
  };

  void stopRuns(Streams streams);
  /// Inside Scheduler::exclusively.
  Status joinJob();
  Result<Mesh> makeMesh(const heddle::Mesh& mesh, bool isPrivate);

  const ContextOptions options_;
  const loader::Options loaderOptions_;
  loader::Job job_;
  std::array<Stream, kStreamCount> streams_;
  std::atomic<uint64_t> packCount_ = 0;

  std::mutex mutex_;          ///< For the cache, the meshes and the counts.
  std::list<Entry> entries_;  ///< The most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
  std::vector<std::weak_ptr<MeshState>> meshes_;
  std::optional<Mesh> configuredMesh_;
  std::atomic<bool> isClosed_ = false;
  Stats stats_;
  SymbolicCache symbolicCache_{options_.cacheEntries};

  /// Only touched inside Scheduler::exclusively.
  std::map<const runtime::Device*, std::shared_ptr<Memory>> memories_;
  int64_t meshCount_ = 0;

  loader::ProcessMutex compilerMutex_;  ///< One compiler serves all functions.
  const std::shared_ptr<loader::CompilerProcess> compiler_;

  Scheduler scheduler_;
  Deferrals deferrals_{*this};
};

/// The storage of a loose or placed tensor as `spec`, which differs at most in its layout.
Result<std::shared_ptr<Storage>> storageAs(const Tensor& x, const Spec& spec);

}  // namespace heddle::tensor::internal
