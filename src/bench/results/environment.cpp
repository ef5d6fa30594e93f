#include "bench/results/environment.h"

#include <fmt/chrono.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include <ctime>
#include <fstream>

#include "base/parallel.h"
#include "base/units.h"
#include "base/version.h"
#include "bench/support/usage.h"

namespace headrace::bench {
namespace {

/// The bracketed word of "always [madvise] never".
std::string huge_page_mode() {
  std::ifstream file("/sys/kernel/mm/transparent_hugepage/enabled");
  for (std::string word; file >> word;) {
    if (word.starts_with('[')) return word.substr(1, word.size() - 2);
  }
  return "unknown";
}

}  // namespace

Facts describe_environment() {
  utsname system{};
  uname(&system);
  struct sysinfo memory{};
  sysinfo(&memory);
  return {
      {"cpu", proc_field("/proc/cpuinfo", "model name").value_or(system.machine)},
      {"cores", std::to_string(available_cores())},
      {"memory", format_bytes(static_cast<double>(memory.totalram) * memory.mem_unit)},
      {"kernel", fmt::format("{} {}", system.sysname, system.release)},
      {"huge_pages", huge_page_mode()},
      {"headrace", version()},
      {"revision", source_revision()},
      {"started", fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)))},
  };
}

}  // namespace headrace::bench
