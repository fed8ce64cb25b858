#include "core/targets/cpu_quota.h"

#include "tests/scoped.h"

namespace heddle {
namespace {

using Files = std::map<std::string, std::string>;

std::optional<int> quotaAmong(const Files& files) {
  const TemporaryFolder root;
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = root.path() + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }
  return readCpuQuota(root.path());
}

TEST(CpuQuota, IsTheTightestOfAVersion2GroupAndItsAncestors) {
  Files files = {
      {"/proc/self/cgroup", "0::/pod/a:b\n"},
      {"/proc/self/mountinfo",
       "21 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
       "30 21 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"},
      {"/sys/fs/cgroup/pod/a:b/cpu.max", "max 100000\n"},
      {"/sys/fs/cgroup/other/cpu.max", "100000 100000\n"}};
  EXPECT_EQ(quotaAmong(files), std::nullopt);
  files["/sys/fs/cgroup/pod/cpu.max"] = "250000 100000\n";
  EXPECT_EQ(quotaAmong(files), 3);
  files["/sys/fs/cgroup/pod/a:b/cpu.max"] = "100000 50000\n";
  EXPECT_EQ(quotaAmong(files), 2);
  files["/sys/fs/cgroup/cpu.max"] = "1000 100000\n";
  EXPECT_EQ(quotaAmong(files), 1);
}

TEST(CpuQuota, IsFoundInAContainersMountOfVersion1) {
  Files files = {{"/proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/f00\n0::/\n"},
                 {"/proc/self/mountinfo",
                  "40 36 0:35 / /cg/cpuset ro - cgroup cgroup rw,cpuset\n"
                  "41 36 0:33 /docker/f0 /cg/other ro - cgroup cgroup rw,cpu,cpuacct\n"
                  "42 36 0:33 /docker/f00 /cg/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"},
                 {"/cg/other/cpu.cfs_quota_us", "100000\n"},
                 {"/cg/other/cpu.cfs_period_us", "100000\n"},
                 {"/cg/cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
                 {"/cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}};
  EXPECT_EQ(quotaAmong(files), std::nullopt);
  files["/cg/cpu,cpuacct/cpu.cfs_quota_us"] = "400000\n";
  EXPECT_EQ(quotaAmong(files), 4);
}

TEST(CpuQuota, IsAbsentWithoutProc) { EXPECT_EQ(quotaAmong({}), std::nullopt); }

}  // namespace
}  // namespace heddle
