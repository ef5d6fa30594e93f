#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace headrace::serve {

struct FolderEntry {
  std::string name;  ///< A folder's ends in '/', so that it sorts as the keys below it do.
  bool is_link = false;
};
using FolderEntries = std::vector<FolderEntry>;

/// Up to `limit` entries of a folder that is open for reading, sorted, without unfinished uploads.
FolderEntries read_folder(int folder, size_t limit = SIZE_MAX);

/// Remembers what large folders hold, so that each page of a listing does not read and sort them
/// again. Thread-safe.
class FolderIndex {
 public:
  std::shared_ptr<const FolderEntries> entries(int folder, const struct stat& status);

 private:
  struct Snapshot {
    timespec changed{};
    std::shared_ptr<const FolderEntries> entries;
  };

  std::mutex mutex_;
  std::map<std::pair<dev_t, ino_t>, Snapshot> snapshots_;
  size_t entries_added_ = 0;
};

}  // namespace headrace::serve
