#include "api/loader/world.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "api/loader/programs.h"
#include "core/abi/cluster.h"
#include "runtime/plugins/plugin_set.h"

namespace heddle::loader {
namespace {

/// Whether mpirun or srun started this process as one of several.
bool hasLauncher() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"},
                             [](const char* name) {
                               const char* size = secure_getenv(name);
                               return size != nullptr && std::strtol(size, nullptr, 10) > 1;
                             });
}

bool programUsesMpi() {
  void* library = dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  int isInitialized = 0;
  if (void* query = dlsym(library, "MPI_Initialized"))
    reinterpret_cast<int (*)(int*)>(query)(&isInitialized);
  dlclose(library);
  return isInitialized != 0;
}

Status addInstalled(runtime::PluginSet& plugins, std::string_view file) {
  HEDDLE_ASSIGN(const std::string path, findLibrary(file));
  HEDDLE_ASSIGN(runtime::Library library, runtime::Library::open(path));
  return plugins.add(std::move(library));
}

}  // namespace

Result<std::shared_ptr<runtime::World>> openWorld(const Options& options, int threads) {
  HEDDLE_ASSIGN(const auto plugins, runtime::PluginSet::load(options.plugins));
  if (plugins->findSymbol(HEDDLE_TOPOLOGY_SYMBOL) == nullptr) {
    // Without it, locations say that they are not known.
    (void)addInstalled(*plugins, "libheddle_hwloc.so");
  }
  if (plugins->findSymbol(HEDDLE_NETWORK_SYMBOL) == nullptr &&
      options.mpi.value_or(hasLauncher() || programUsesMpi())) {
    HEDDLE_TRY(addInstalled(*plugins, "libheddle_mpi.so")
                   .within("a mesh over MPI ranks needs Heddle's MPI plug-in and Open MPI, or set "
                           "HEDDLE_MPI=0 to give each rank a mesh of its own"));
  }
  return runtime::World::create({.threads = options.threads.value_or(threads),
                                 .devicesPerRank = options.devicesPerRank,
                                 .timeoutSeconds = options.timeout,
                                 .cpuDriver = options.wantsGpu() ? "cpu" : options.device},
                                plugins);
}

void setMesh(CompileOptions& options, const Mesh& placed) {
  options.mesh = placed.str();
  options.localDevices.clear();
  if (std::ssize(placed.localPositions()) == placed.size()) return;
  for (const int32_t position : placed.localPositions())
    options.localDevices.push_back(placed.ids()[position]);
  if (placed.isRemote()) options.localDevices = {-1};
}

}  // namespace heddle::loader
