#include "serve/storage/buckets.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>

#include "base/error.h"
#include "base/random.h"
#include "serve/refusal.h"
#include "serve/storage/folder_index.h"
#include "store/local/files.h"

namespace headrace::serve {
namespace {

constexpr size_t kMaxKeyBytes = 1024;
constexpr int kFolderFlags = O_PATH | O_DIRECTORY;

bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() <= NAME_MAX && name != "." && name != ".." &&
         name.find('/') == std::string_view::npos && name.find('\0') == std::string_view::npos &&
         !name.starts_with(local::kTemporaryPrefix);
}

/// "a/b" and "a/b/" give "a/"; "a" gives "".
std::string_view parent_of(std::string_view path) {
  return path.substr(0, path.substr(0, path.size() - 1).rfind('/') + 1);
}

std::string name_of(std::string_view path) {
  return std::string(path.substr(parent_of(path).size()));
}

/// The kernel refuses to leave `folder`, even while links in it are being changed.
int open_beneath(int folder, const std::string& path, int flags) {
  const open_how how{.flags = static_cast<uint64_t>(flags | O_CLOEXEC), .resolve = RESOLVE_BENEATH};
  for (;;) {
    const long file = syscall(SYS_openat2, folder, path.c_str(), &how, sizeof how);
    // EAGAIN: a rename elsewhere raced with a ".." in a link.
    if (file >= 0 || errno != EAGAIN) return static_cast<int>(file);
  }
}

FileDescriptor open_served_folder(const std::string& path) {
  FileDescriptor folder(open(path.c_str(), kFolderFlags | O_CLOEXEC));
  if (!folder && errno == ENOTDIR) {
    fail(ErrorKind::kUsage, "{}: not a folder; serve the folder that holds the buckets", path);
  }
  if (!folder) fail_errno(path, "serve");
  return folder;
}

uint64_t generation_of(const struct stat& file) {
  const uint64_t hash =
      mix(mix(mix(file.st_ino, file.st_size), file.st_mtim.tv_sec), file.st_mtim.tv_nsec);
  return (hash >> 12) + 1;  // Exact as a JSON number too.
}

Refusal name_clash(std::string_view key) {
  return {409, "InvalidRequest", "{}: one name cannot be both an object and a folder here", key};
}

}  // namespace

bool is_storable(std::string_view key) {
  if (key.size() > kMaxKeyBytes) return false;
  while (!key.empty()) {
    const std::string_view name = key.substr(0, key.find('/'));
    if (!is_plain_name(name)) return false;
    key.remove_prefix(std::min(name.size() + 1, key.size()));
  }
  return true;
}

Buckets::Buckets(const std::string& directory, const std::map<std::string, std::string>& mounts)
    : root_(open_served_folder(directory)) {
  if (!FileDescriptor(open_beneath(root_.get(), ".", kFolderFlags))) {
    fail_errno(directory, "serve (this needs openat2, from Linux 5.6)");
  }
  for (const auto& [name, folder] : mounts) mounts_[name] = open_served_folder(folder);
}

FileDescriptor Buckets::open_path(const std::string& bucket, std::string_view path,
                                  int flags) const {
  if (!is_plain_name(bucket) || !is_storable(path)) return {};
  const auto mount = mounts_.find(bucket);
  const std::string full = fmt::format("{}/{}", mount == mounts_.end() ? bucket : ".", path);
  FileDescriptor file(mount == mounts_.end()
                          ? open_beneath(root_.get(), full, flags)
                          : openat(mount->second.get(), full.c_str(), flags | O_CLOEXEC));
  if (file || errno == ENOENT || errno == ENOTDIR || errno == EXDEV || errno == ELOOP ||
      errno == ENXIO) {
    return file;
  }
  refuse_errno("open");
}

ObjectStatus Buckets::describe(std::string key, const struct stat& file) const {
  uint64_t generation = generation_of(file);
  if (any_renewed_) {
    const std::lock_guard lock(renewals_mutex_);
    if (const auto found = renewals_.find(generation); found != renewals_.end()) {
      generation += found->second;
    }
  }
  return {std::move(key), S_ISREG(file.st_mode) ? static_cast<uint64_t>(file.st_size) : 0,
          generation, file.st_mtim};
}

void Buckets::renew(const std::string& bucket, const std::string& key) {
  struct stat file{};
  if (fstat(open_path(bucket, key, O_PATH).get(), &file) != 0) return;
  const std::lock_guard lock(renewals_mutex_);
  ++renewals_[generation_of(file)];
  any_renewed_ = true;
}

std::vector<std::string> Buckets::names() const {
  std::vector<std::string> names;
  names.reserve(mounts_.size());
  for (const auto& [name, folder] : mounts_) names.push_back(name);
  const FileDescriptor root(open_beneath(root_.get(), ".", O_RDONLY));
  for (const FolderEntry& entry : read_folder(root.get())) {
    std::string name = entry.name.substr(0, entry.name.find('/'));
    if (!mounts_.contains(name) && open_path(name, "", kFolderFlags)) {
      names.push_back(std::move(name));
    }
  }
  std::sort(names.begin(), names.end());
  return names;
}

void Buckets::require_bucket(const std::string& bucket) const {
  if (!open_path(bucket, "", kFolderFlags)) {
    throw Refusal(404, "NoSuchBucket", "the served folder has no sub-folder '{}'", bucket);
  }
}

void Buckets::require_writable(const std::string& bucket) const {
  if (mounts_.contains(bucket)) throw Refusal(403, "AccessDenied", "{} is read-only", bucket);
  require_bucket(bucket);
}

void Buckets::create_bucket(const std::string& bucket) {
  if (!is_plain_name(bucket)) {
    throw Refusal(400, "InvalidBucketName", "'{}' cannot name a folder", bucket);
  }
  if (!mounts_.contains(bucket) && mkdirat(root_.get(), bucket.c_str(), 0777) != 0 &&
      errno != EEXIST) {
    refuse_errno("create the bucket");
  }
  require_writable(bucket);
}

void Buckets::remove_bucket(const std::string& bucket) {
  require_writable(bucket);
  if (unlinkat(root_.get(), bucket.c_str(), AT_REMOVEDIR) == 0) return;
  if (errno == ENOTEMPTY) throw Refusal(409, "BucketNotEmpty", "{} is not empty", bucket);
  refuse_errno("remove the bucket");
}

std::optional<OpenObject> Buckets::find(const std::string& bucket, const std::string& key) const {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  FileDescriptor file = open_path(bucket, key, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  struct stat status{};
  if (key.empty() || !file || fstat(file.get(), &status) != 0) return std::nullopt;
  const bool is_object =
      key.ends_with('/') ? read_folder(file.get(), 1).empty() : S_ISREG(status.st_mode);
  if (!is_object) return std::nullopt;
  return OpenObject{describe(key, status), std::move(file), generation_of(status)};
}

OpenObject Buckets::open(const std::string& bucket, const std::string& key) const {
  if (std::optional<OpenObject> object = find(bucket, key)) return std::move(*object);
  require_bucket(bucket);
  throw Refusal(404, "NoSuchKey", "No such object: {}/{}", bucket, key);
}

Attributes Buckets::attributes_of(const OpenObject& object) const {
  return attributes_.get(object.file.get(), object.file_generation);
}

StagedFile Buckets::stage(const std::string& bucket, const std::string& key) const {
  require_writable(bucket);
  if (key.empty() || !is_storable(key)) {
    throw Refusal(400, "InvalidArgument",
                  "a key must be a plain path of at most {} bytes: no part may be empty, '.', "
                  "'..' or longer than {} bytes",
                  kMaxKeyBytes, NAME_MAX);
  }
  return StagedFile(open_path(bucket, "", kFolderFlags));
}

FileDescriptor Buckets::create_folders(const std::string& bucket, std::string_view path) {
  FileDescriptor folder = open_path(bucket, path, kFolderFlags);
  if (!folder && !path.empty()) {
    const FileDescriptor parent = create_folders(bucket, parent_of(path));
    if (mkdirat(parent.get(), name_of(path).c_str(), 0777) != 0 && errno != EEXIST) {
      refuse_errno("create a folder");
    }
    folder = open_path(bucket, path, kFolderFlags);
  }
  if (!folder) throw name_clash(path);
  return folder;
}

ObjectStatus Buckets::publish(const std::string& bucket, const std::string& key,
                              StagedFile& content, const Precondition& precondition,
                              const Attributes& attributes) {
  // Held open so that its pages are freed after the lock is released.
  std::optional<OpenObject> replaced;
  const std::lock_guard lock(change_mutex_);
  replaced = find(bucket, key);
  precondition(status_of(replaced));
  struct stat status{};
  if (key.ends_with('/')) {
    fstat(content.descriptor(), &status);
    if (status.st_size != 0) throw name_clash(key);
    fstat(create_folders(bucket, key).get(), &status);
    return describe(key, status);
  }
  content.stamp();
  fstat(content.descriptor(), &status);
  attributes_.set(content.descriptor(), generation_of(status), attributes);
  if (!content.move_to(create_folders(bucket, parent_of(key)).get(), name_of(key))) {
    if (errno == EISDIR) throw name_clash(key);
    refuse_errno("store the object");
  }
  if (replaced) attributes_.forget(replaced->file_generation);
  return describe(key, status);
}

bool Buckets::unlink_path(const std::string& bucket, std::string_view path) {
  const FileDescriptor parent = open_path(bucket, parent_of(path), kFolderFlags);
  return unlinkat(parent.get(), name_of(path).c_str(), path.ends_with('/') ? AT_REMOVEDIR : 0) == 0;
}

bool Buckets::remove(const std::string& bucket, const std::string& key,
                     const Precondition& precondition) {
  require_writable(bucket);
  std::optional<OpenObject> removed;
  const std::lock_guard lock(change_mutex_);
  removed = find(bucket, key);
  if (!removed) return false;
  precondition(removed->status);
  if (!unlink_path(bucket, key)) refuse_errno("remove the object");
  attributes_.forget(removed->file_generation);
  std::string_view folder = parent_of(key);
  while (!folder.empty() && unlink_path(bucket, folder)) folder = parent_of(folder);
  return true;
}

}  // namespace headrace::serve
