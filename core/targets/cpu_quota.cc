#include "core/targets/cpu_quota.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <climits>

#include "core/base/file.h"
#include "core/base/text.h"

namespace heddle {
namespace {

/// Empty if it cannot be read. The kernel's files have no size, so they cannot be mapped.
std::string contentsOf(const std::string& path) {
  const Result<Descriptor> file = Descriptor::openForReading(path);
  std::string text;
  std::array<char, 4096> block = {};
  for (ssize_t count = 0;
       file.ok() && (count = ::read(file->get(), block.data(), block.size())) > 0;) {
    text.append(block.data(), count);
  }
  return text;
}

bool listsCpu(std::string_view controllers) {
  return std::ranges::count(splitAt(controllers, ','), "cpu") != 0;
}

/// 0 for "max", which means no limit, as -1 does.
int64_t numberIn(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

int quotaOf(const std::string& folder, bool isVersion2) {
  const std::string text = isVersion2 ? contentsOf(folder + "/cpu.max")
                                      : contentsOf(folder + "/cpu.cfs_quota_us") + " " +
                                            contentsOf(folder + "/cpu.cfs_period_us");
  const int64_t quota = numberIn(text);
  const int64_t period = numberIn(text.substr(text.find(' ') + 1));
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

/// From the lines "NUMBER:CONTROLLERS:PATH". Version 2 names no controllers.
std::optional<std::string_view> ownGroup(std::string_view groups, bool isVersion2) {
  for (const std::string_view line : splitAt(groups, '\n')) {
    const std::vector<std::string_view> fields = splitAt(line, ':');
    if (fields.size() >= 3 && (isVersion2 ? fields[1].empty() : listsCpu(fields[1])))
      return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return std::nullopt;
}

}  // namespace

std::optional<int> readCpuQuota(const std::string& root) {
  const std::string groups = contentsOf(root + "/proc/self/cgroup");
  const std::string mounts = contentsOf(root + "/proc/self/mountinfo");
  int cores = INT_MAX;
  // "ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE OPTIONS"
  for (const std::string_view line : splitAt(mounts, '\n')) {
    const std::vector<std::string_view> fields = splitAt(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields.end()[-3];
    const bool isVersion2 = type == "cgroup2";
    if (!isVersion2 && !(type == "cgroup" && listsCpu(fields.back()))) continue;
    const std::optional<std::string_view> group = ownGroup(groups, isVersion2);
    // A container's mount may show only the groups under its own.
    const std::string top = fields[3] == "/" ? "" : std::string(fields[3]);
    if (!group || (*group != top && !group->starts_with(top + "/"))) continue;
    const std::string mountPoint = root + std::string(fields[4]);
    for (std::string below(group->substr(top.size()));; below.resize(below.rfind('/'))) {
      cores = std::min(cores, quotaOf(mountPoint + below, isVersion2));
      if (below.empty()) break;
    }
  }
  return cores == INT_MAX ? std::nullopt : std::optional(cores);
}

int limitToCpuQuota(int cores) {
  // No guarded initializer, whose lock a fork could leave held.
  static constinit std::atomic<int> quota = 0;
  if (cores > 1 && quota == 0) quota = readCpuQuota().value_or(INT_MAX);
  return cores > 1 ? std::min(cores, quota.load()) : cores;
}

}  // namespace heddle
