#include "bench/support/usage.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace headrace::bench {
namespace {

/// Empty if the file is gone, as when its process has ended.
std::string first_line(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

uint64_t leading_number(const std::string& text) {
  return std::strtoull(text.c_str(), nullptr, 10);
}

uint64_t kilobyte_field(const std::string& path, const std::string& name) {
  return leading_number(proc_field(path, name).value_or("")) * kKiB;
}

double cpu_seconds_of(pid_t pid) {
  clockid_t clock{};
  timespec own{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &own) != 0) return 0;
  // After the command's name, which may hold anything, cutime and cstime are fields 14 and 15.
  const std::string stat = first_line(fmt::format("/proc/{}/stat", pid));
  const std::vector<std::string> fields = split(stat.substr(stat.rfind(')') + 1), ' ');
  const uint64_t ticks =
      fields.size() > 15 ? leading_number(fields[14]) + leading_number(fields[15]) : 0;
  return own.tv_sec + own.tv_nsec * 1e-9 + static_cast<double>(ticks) / sysconf(_SC_CLK_TCK);
}

/// The resident bytes of a process that the others of its session count too, as forks do.
uint64_t bytes_counted_twice(pid_t pid, bool is_leader) {
  const std::string totals = fmt::format("/proc/{}/smaps_rollup", pid);
  uint64_t resident = kilobyte_field(totals, "Rss");
  uint64_t share = kilobyte_field(totals, "Pss");
  if (is_leader) {
    // Its files count whole, as they do while it is alone.
    resident -= std::min(resident, kilobyte_field(fmt::format("/proc/{}/status", pid), "RssFile"));
    share -= std::min(share, kilobyte_field(totals, "Pss_File"));
  }
  return resident - std::min(resident, share);
}

}  // namespace

std::optional<std::string> proc_field(const std::string& path, const std::string& name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(':');
    if (trim(line.substr(0, colon)) == name) return std::string(trim(line.substr(colon + 1)));
  }
  return std::nullopt;
}

std::vector<pid_t> session_members(pid_t session) {
  std::vector<pid_t> members;
  std::error_code no_proc;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", no_proc)) {
    const auto pid = static_cast<pid_t>(leading_number(entry.path().filename()));
    if (pid > 0 && getsid(pid) == session) members.push_back(pid);
  }
  return members;
}

Usage session_usage(pid_t session) {
  Usage usage;
  const std::vector<pid_t> members = session_members(session);
  for (const pid_t pid : members) usage.cpu_seconds += cpu_seconds_of(pid);
  for (const pid_t pid : members) {
    const std::string status = fmt::format("/proc/{}/status", pid);
    const uint64_t twice = members.size() > 1 ? bytes_counted_twice(pid, pid == session) : 0;
    usage.rss_bytes += std::max(kilobyte_field(status, "VmRSS"), twice) - twice;
    usage.peak_rss_bytes += std::max(kilobyte_field(status, "VmHWM"), twice) - twice;
  }
  return usage;
}

bool reset_peak_memory(pid_t session) {
  return std::ranges::all_of(session_members(session), [](pid_t pid) {
    return (std::ofstream(fmt::format("/proc/{}/clear_refs", pid)) << "5" << std::flush).good();
  });
}

uint64_t available_memory() {
  const uint64_t available = kilobyte_field("/proc/meminfo", "MemAvailable");
  const uint64_t limit = leading_number(first_line("/sys/fs/cgroup/memory.max"));
  return limit == 0 ? available : std::min(available, limit);
}

void warm_free_memory(uint64_t bytes) {
  // Staying well within the free memory spares the page cache.
  Buffer memory(std::min(
      {bytes, kilobyte_field("/proc/meminfo", "MemFree") / 2, available_memory() / 4, 8 * kGiB}));
  const size_t page = getpagesize();
  for (size_t at = 0; at < memory.size(); at += page) memory.data()[at] = std::byte{1};
}

void evict_from_page_cache(const std::string& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_errno(path, "open");
  const size_t size = lseek(file.get(), 0, SEEK_END);
  if (size == 0) return;
  fdatasync(file.get());
  posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);

  void* mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (mapping == MAP_FAILED) fail_errno(path, "map");
  std::vector<unsigned char> pages(ceil_div<size_t>(size, getpagesize()));
  mincore(mapping, size, pages.data());
  munmap(mapping, size);
  const auto cached = std::ranges::count_if(pages, [](unsigned char page) { return page & 1; });
  if (static_cast<size_t>(cached) * 100 > pages.size()) {
    fail(
        ErrorKind::kUnavailable,
        "{}: cannot be evicted from the page cache, perhaps because it is on a RAM disk or belongs "
        "to another user; use `page_cache: warm`",
        path);
  }
}

}  // namespace headrace::bench
