// The limit that control groups put on a process's CPU time, as in a container.
#pragma once

#include <optional>
#include <string>

namespace heddle {

/// The tightest quota of this process's groups and their ancestors, in cores, rounded up. Both
/// versions of cgroups are read. `root` goes before every path.
std::optional<int> readCpuQuota(const std::string& root = "");

/// `cores`, or the quota if that is less. The quota is read once.
int limitToCpuQuota(int cores);

}  // namespace heddle
