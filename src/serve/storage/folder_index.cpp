#include "serve/storage/folder_index.h"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <ctime>
#include <string_view>

#include "serve/storage/staged_file.h"
#include "store/local/files.h"

namespace headrace::serve {
namespace {

constexpr size_t kMinEntriesWorthKeeping = 64;
constexpr size_t kMaxEntriesKept = 4'000'000;

struct CloseFolder {
  void operator()(DIR* folder) const { closedir(folder); }
};

/// Whether any later change must get a later stamp, given how coarse file system clocks are.
bool has_settled(const timespec& changed) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const double age = (now.tv_sec - changed.tv_sec) + (now.tv_nsec - changed.tv_nsec) * 1e-9;
  return age > (changed.tv_nsec == 0 ? 2.0 : 0.02);
}

}  // namespace

FolderEntries read_folder(int folder, size_t limit) {
  const std::unique_ptr<DIR, CloseFolder> stream(fdopendir(fcntl(folder, F_DUPFD_CLOEXEC, 0)));
  if (!stream) refuse_errno("list a folder");
  FolderEntries entries;
  while (const dirent* found = entries.size() < limit ? readdir(stream.get()) : nullptr) {
    const std::string_view name = found->d_name;
    if (name == "." || name == ".." || name.starts_with(local::kTemporaryPrefix)) continue;
    FolderEntry& entry = entries.emplace_back();
    entry.name = name;
    entry.is_link = found->d_type == DT_LNK || found->d_type == DT_UNKNOWN;
    struct stat target{};
    if (entry.is_link ? fstatat(folder, found->d_name, &target, 0) == 0 && S_ISDIR(target.st_mode)
                      : found->d_type == DT_DIR) {
      entry.name += '/';
    }
  }
  std::sort(entries.begin(), entries.end(),
            [](const FolderEntry& a, const FolderEntry& b) { return a.name < b.name; });
  return entries;
}

std::shared_ptr<const FolderEntries> FolderIndex::entries(int folder, const struct stat& status) {
  const std::pair identity(status.st_dev, status.st_ino);
  const timespec changed = status.st_ctim;
  {
    const std::lock_guard lock(mutex_);
    const auto found = snapshots_.find(identity);
    if (found != snapshots_.end() && found->second.changed.tv_sec == changed.tv_sec &&
        found->second.changed.tv_nsec == changed.tv_nsec) {
      return found->second.entries;
    }
  }
  const bool settled = has_settled(changed);
  auto entries = std::make_shared<const FolderEntries>(read_folder(folder));
  if (settled && entries->size() >= kMinEntriesWorthKeeping) {
    const std::lock_guard lock(mutex_);
    if (entries_added_ > kMaxEntriesKept) {
      snapshots_.clear();
      entries_added_ = 0;
    }
    entries_added_ += entries->size();
    snapshots_[identity] = {changed, entries};
  }
  return entries;
}

}  // namespace headrace::serve
