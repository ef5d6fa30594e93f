#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "serve/storage/attributes.h"
#include "serve/storage/staged_file.h"

namespace headrace::serve {

struct ObjectStatus {
  std::string key;
  uint64_t size = 0;
  uint64_t generation = 0;  ///< Positive; changes when the file does.
  timespec modified{};
};

struct OpenObject {
  ObjectStatus status;
  FileDescriptor file;
  uint64_t file_generation = 0;  ///< As in `status`, but for renewals.
};

inline std::optional<ObjectStatus> status_of(const std::optional<OpenObject>& object) {
  return object ? std::optional(object->status) : std::nullopt;
}

/// Throws a Refusal unless a change may go ahead, given what the key holds now.
using Precondition = std::function<void(const std::optional<ObjectStatus>& current)>;

/// Whether `key` can be a path below a bucket: no part is empty, ".", ".." or an unfinished upload.
bool is_storable(std::string_view key);

/// Folders seen as buckets. A file is an object, and an empty folder is a marker whose key ends in
/// '/'. Every path that the server opens goes through here. Thread-safe; failures are Refusals.
class Buckets {
 public:
  Buckets(const std::string& directory, const std::map<std::string, std::string>& mounts);

  std::vector<std::string> names() const;
  void require_bucket(const std::string& bucket) const;
  void create_bucket(const std::string& bucket);
  void remove_bucket(const std::string& bucket);

  std::optional<OpenObject> find(const std::string& bucket, const std::string& key) const;
  OpenObject open(const std::string& bucket, const std::string& key) const;
  Attributes attributes_of(const OpenObject& object) const;

  /// An empty file that `publish` can later turn into `key`.
  StagedFile stage(const std::string& bucket, const std::string& key) const;
  ObjectStatus publish(const std::string& bucket, const std::string& key, StagedFile& content,
                       const Precondition& precondition, const Attributes& attributes = {});
  /// Also removes the folders that this leaves empty. False if there was no such object.
  bool remove(const std::string& bucket, const std::string& key, const Precondition& precondition);

  /// Gives an object a new generation, as if it had been written again. The file is untouched.
  void renew(const std::string& bucket, const std::string& key);

  /// Opens a path below a bucket; none if it is missing or leads out of the served folder.
  FileDescriptor open_path(const std::string& bucket, std::string_view path, int flags) const;
  ObjectStatus describe(std::string key, const struct stat& file) const;

 private:
  void require_writable(const std::string& bucket) const;
  FileDescriptor create_folders(const std::string& bucket, std::string_view path);
  /// Unlinks a file, or an empty folder if `path` ends in '/'.
  bool unlink_path(const std::string& bucket, std::string_view path);

  FileDescriptor root_;
  std::map<std::string, FileDescriptor> mounts_;
  AttributeKeeper attributes_;
  std::mutex change_mutex_;  ///< Makes a precondition and its change one step.

  mutable std::mutex renewals_mutex_;
  std::map<uint64_t, uint64_t> renewals_;  ///< By the file's own generation.
  std::atomic<bool> any_renewed_ = false;
};

}  // namespace headrace::serve
