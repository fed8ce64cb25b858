// What the program that started this process says about its job.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace heddle::loader {

struct Launch {
  std::string_view variable;  ///< Of the environment, that tells of it.
  int32_t rank = 0;
  int32_t size = 0;  ///< 0 if the launcher does not say.
  /// Under any other launcher, Open MPI takes each process to be a job of its own.
  bool suitsOpenMpi = false;
};

/// Nothing unless a launcher's variables are set.
std::optional<Launch> findLaunch();

/// Whether this process has only inherited those variables, from the process that is the rank.
bool isSubprocessOfRank(const Launch& launch);

}  // namespace heddle::loader
