#include "api/session/job.h"

#include <dlfcn.h>
#include <unistd.h>

#include "api/base/programs.h"
#include "api/session/launcher.h"
#include "core/abi/cluster.h"
#include "runtime/plugins/plugin_set.h"

namespace heddle::loader {
namespace {

constexpr const char* kMpiLibrary = "libmpi.so.40";

bool programUsesMpi() {
  void* library = dlopen(kMpiLibrary, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  int isInitialized = 0;
  if (void* query = dlsym(library, "MPI_Initialized"))
    reinterpret_cast<int (*)(int*)>(query)(&isInitialized);
  dlclose(library);
  return isInitialized != 0;
}

Status addInstalled(runtime::PluginSet& plugins, std::string_view file, const char* needed,
                    const Options& options) {
  HEDDLE_ASSIGN(const std::string path, findLibrary(file, options.compiler));
  Result<runtime::Library> library = runtime::Library::open(path);
  // A wheel may name no library of the system's, so its plug-ins find theirs loaded.
  if (!library.ok() && dlopen(needed, RTLD_NOW | RTLD_GLOBAL) != nullptr)
    library = runtime::Library::open(path);
  HEDDLE_TRY(library.status());
  return plugins.add(*std::move(library));
}

constexpr std::string_view kAdvice =
    "start it with Open MPI's mpirun or with `srun --mpi=pmix`, or set HEDDLE_MPI=0 to give each "
    "rank a mesh of its own";

Status addMpi(runtime::PluginSet& plugins, const Options& options) {
  return addInstalled(plugins, "libheddle_mpi.so", kMpiLibrary, options)
      .within(
          "a mesh over MPI ranks needs Heddle's MPI plug-in and Open MPI, or set HEDDLE_MPI=0 to "
          "give each rank a mesh of its own");
}

}  // namespace

Result<Job> Job::open(const Options& options, int threads) {
  HEDDLE_ASSIGN(const auto plugins, runtime::PluginSet::load(options.plugins));
  if (plugins->findSymbol(HEDDLE_TOPOLOGY_SYMBOL) == nullptr) {
    // Without it, locations say that they are not known.
    (void)addInstalled(*plugins, "libheddle_hwloc.so", "libhwloc.so.15", options);
  }
  Job job;
  job.process_ = getpid();
  const std::optional<Launch> launch = findLaunch();
  const bool isLaunched = launch && launch->size != 1;
  const bool isAskedFor = options.mpi.value_or(programUsesMpi());
  if (plugins->findSymbol(HEDDLE_NETWORK_SYMBOL) == nullptr &&
      options.mpi.value_or(isLaunched || isAskedFor) && !(launch && isSubprocessOfRank(*launch))) {
    if (isLaunched) std::tie(job.rank_, job.size_) = std::pair(launch->rank, launch->size);
    const Status added =
        isAskedFor || launch->suitsOpenMpi
            ? addMpi(*plugins, options)
            : unsupported(
                  "{} says that this process is a rank of another MPI's job, which Heddle "
                  "cannot join: {}",
                  launch->variable, kAdvice);
    if (!added.ok()) job.outcome_ = added;
  }
  HEDDLE_ASSIGN(job.world_,
                runtime::World::create({.threads = options.threads.value_or(threads),
                                        .devicesPerRank = options.devicesPerRank,
                                        .timeoutSeconds = options.timeout,
                                        .cpuDriver = options.wantsGpu() ? "cpu" : options.device},
                                       plugins));
  if (job.size_ > 1) return job;
  HEDDLE_TRY(job.outcome_ ? *job.outcome_ : job.outcome_.emplace(job.world_->join()));
  job.rank_ = job.world_->rank();
  job.size_ = job.world_->rankCount();
  return job;
}

bool Job::isStray() const { return getpid() != process_ && !outcome_; }

Status Job::join() {
  if (isStray()) return {};
  if (outcome_) return *outcome_;
  outcome_ = world_->join();
  if (outcome_->ok() && (world_->rank() != rank_ || world_->rankCount() != size_)) {
    outcome_ =
        failure(StatusCode::kUnavailable,
                "the launcher made this process rank {} of {}, but to Open MPI it is rank {} "
                "of {}: {}",
                rank_, size_, world_->rank(), world_->rankCount(), kAdvice);
  }
  return *outcome_;
}

Result<std::shared_ptr<runtime::World>> openWorld(const Options& options, int threads) {
  HEDDLE_ASSIGN(Job job, Job::open(options, threads));
  HEDDLE_TRY(job.join());
  return job.world();
}

}  // namespace heddle::loader
