#include "base/cpu_quota.h"

#include <gtest/gtest.h>

#include "base/file.h"
#include "support/temp_dir.h"

namespace headrace::test {
namespace {

TEST(CpuQuota, IsTheLeastOfACgroupAndItsAncestors) {
  const TempDir root;
  EXPECT_EQ(cpu_quota(root.path()), std::nullopt);
  write_file(root / "proc/self/cgroup", "0::/pods/pod:1/job\n");
  write_file(root / "sys/fs/cgroup/pods/pod:1/job/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(root.path()), std::nullopt);
  write_file(root / "sys/fs/cgroup/pods/pod:1/cpu.max", "250000 100000\n");
  write_file(root / "sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
  EXPECT_EQ(cpu_quota(root.path()), 2.5);
}

TEST(CpuQuota, IsFoundInAContainerThatSeesOnlyItsOwnCgroupOfVersion1) {
  const TempDir root;
  write_file(root / "proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1f\n0::/\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cpu_quota(root.path()), std::nullopt);
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(cpu_quota(root.path()), 4);
}

}  // namespace
}  // namespace headrace::test
