#include "api/session/launcher.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include "core/base/status.h"

namespace heddle::loader {
namespace {

struct Launcher {
  const char* rank;
  const char* size;
  bool suitsOpenMpi;
};

/// The innermost first: `mpiexec` may itself start its helpers through `srun`.
constexpr Launcher kLaunchers[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", true},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", false},  // MVAPICH
    {"PMI_RANK", "PMI_SIZE", false},                        // MPICH, Intel MPI, Flux
    {"PMI_ID", nullptr, false},                             // MPICH with -pmi-port
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", true},
    {"PMIX_RANK", nullptr, true},
    {"PALS_RANKID", nullptr, false},  // Cray
    {"ALPS_APP_PE", nullptr, false}};

int32_t numberIn(const char* variable) {
  const char* text = variable != nullptr ? secure_getenv(variable) : nullptr;
  return text != nullptr ? static_cast<int32_t>(std::strtol(text, nullptr, 10)) : 0;
}

/// Empty if it cannot be read.
std::string readOfProcess(pid_t process, std::string_view file) {
  std::ostringstream text;
  text << std::ifstream(fmt::format("/proc/{}/{}", process, file)).rdbuf();
  return std::move(text).str();
}

pid_t parentOf(pid_t process) {
  constexpr std::string_view kField = "\nPPid:";
  const std::string status = readOfProcess(process, "status");
  const size_t at = status.find(kField);
  return at == std::string::npos
             ? 0
             : static_cast<pid_t>(std::strtol(&status[at + kField.size()], nullptr, 10));
}

}  // namespace

std::optional<Launch> findLaunch() {
  for (const auto& [rank, size, suitsOpenMpi] : kLaunchers) {
    const char* variable = size != nullptr ? size : rank;
    if (secure_getenv(variable) == nullptr) continue;
    return Launch{variable, numberIn(rank), numberIn(size),
                  suitsOpenMpi || secure_getenv("PMIX_RANK") != nullptr};
  }
  return std::nullopt;
}

// Scripts often stand between the launcher and the rank, so the rank is the first process below the
// launcher that has loaded Heddle's plug-in, or the messaging layer that MPI_Init loads. A mark in
// the environment would not do: Python, for one, hands on a copy that it took at its start.
bool isSubprocessOfRank(const Launch& launch) {
  const std::string entry = fmt::format("{}{}=", '\0', launch.variable);
  for (pid_t ancestor = getppid(); ancestor > 0; ancestor = parentOf(ancestor)) {
    const std::string maps = readOfProcess(ancestor, "maps");
    if (maps.find("/libheddle_mpi.so") != std::string::npos ||
        maps.find("/mca_pml_") != std::string::npos) {
      return true;
    }
    if (('\0' + readOfProcess(ancestor, "environ")).find(entry) == std::string::npos) break;
  }
  return false;
}

}  // namespace heddle::loader
