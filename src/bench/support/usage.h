#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What workers use, as the kernel counts it. A worker is a whole session, so that the children of a
// DataLoader count too.
namespace headrace::bench {

std::vector<pid_t> session_members(pid_t session);

struct Usage {
  double cpu_seconds = 0;  ///< User and system, with that of children that have ended.
  uint64_t rss_bytes = 0;  ///< Pages that its processes share count once, here and in the peak.
  uint64_t peak_rss_bytes = 0;  ///< The sum of each process's peak since `reset_peak_memory`.
};

Usage session_usage(pid_t session);

/// False where the kernel does not allow it.
bool reset_peak_memory(pid_t session);

/// What can be allocated without swapping, within the container's limit if there is one.
uint64_t available_memory();

/// Touches and frees up to `bytes` of idle memory. A hypervisor may take back what its guest leaves
/// idle, and whoever touches that next is several times as slow.
void warm_free_memory(uint64_t bytes);

/// Evicts a file from the page cache, and throws if some of it stays.
void evict_from_page_cache(const std::string& path);

/// The text after "NAME:" in a file of /proc such as meminfo.
std::optional<std::string> proc_field(const std::string& path, const std::string& name);

}  // namespace headrace::bench
