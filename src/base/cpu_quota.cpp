#include "base/cpu_quota.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>

#include "base/parallel.h"
#include "base/text.h"

namespace headrace {
namespace {

/// No limit is "max" in cgroups of version 2, and -1 in those of version 1.
std::optional<double> quota_of_cgroup(const std::string& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::optional<double> cpu_quota(const std::string& root) {
  std::optional<double> least;
  std::ifstream lines(root + "/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(lines, number, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    if (!controllers.empty() && std::ranges::count(split(controllers, ','), "cpu") == 0) continue;
    const std::string mount =
        root + (controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Every ancestor's limit applies. A container may see only its own cgroup, as the topmost.
    for (std::filesystem::path group = path;; group = group.parent_path()) {
      if (const auto quota = quota_of_cgroup(mount + group.string())) {
        least = std::min(*quota, least.value_or(*quota));
      }
      if (!group.has_relative_path()) break;
    }
  }
  return least;
}

int usable_cores() {
  const double cores = available_cores();
  return static_cast<int>(std::min(cores, std::ceil(cpu_quota().value_or(cores))));
}

}  // namespace headrace
