#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <string>

#include "base/buffer.h"
#include "base/file.h"

namespace headrace::cache {

using Time = std::chrono::system_clock::time_point;

/// Some bytes of one version of an object.
struct Entry {
  uint64_t object_size = 0;
  std::string version;
  Bytes bytes;
  Time confirmed;  ///< When the store last had this version, as far as anyone has asked.
};

struct Found {
  std::optional<Entry> entry;  ///< Unset if it is missing, unfinished or damaged.
  Buffer memory;               ///< Holds the entry's bytes.
  bool takes_room = false;     ///< Whether there is a file, which `put` would replace.
};

/// The entries of one user, a file for each, which any number of threads and processes may share.
///
/// A ledger counts their bytes, and files are made and removed only under its lock. A file has its
/// final size from the start and carries a CRC, so a writer that dies or meets a full disk leaves
/// nothing uncounted and nothing that is believed. A failing disk only makes the cache miss.
class Folder {
 public:
  /// Uses a private folder inside `parent`. Without `max_bytes`, it leaves a fifth of the room
  /// that it could take. Throws if the folder cannot be made or is somebody else's.
  Folder(const std::string& parent, std::optional<uint64_t> max_bytes);

  /// A hash, so `description` cannot be read back from the disk.
  static std::string name_for(std::string_view description);

  Found find(const std::string& name) const;
  /// A guess that saves copying what `put` would refuse.
  bool has_room(uint64_t bytes) const;
  /// Replaces the entry of that name. It never removes another to make room.
  void put(const std::string& name, const Entry& entry);
  void confirm(const std::string& name, Time when) const;

 private:
  class Ledger;

  void sweep(Ledger& ledger, bool trim);
  FileDescriptor create(const std::string& name, uint64_t size);
  void remove(Ledger& ledger, const std::string& name) const;

  std::string path_;
  FileDescriptor folder_;
  uint64_t max_bytes_ = 0;
  std::atomic<uint64_t> used_bytes_ = 0;  ///< As this process last saw the ledger.
};

}  // namespace headrace::cache
