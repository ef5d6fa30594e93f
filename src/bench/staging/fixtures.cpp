#include "bench/staging/fixtures.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/random.h"

namespace headrace::bench {
namespace {

namespace fs = std::filesystem;

std::string cache_folder(const char* name) {
  const fs::path folder = fs::absolute(cache_directory()) / name;
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    fail(ErrorKind::kUnavailable, "{}: cannot create: {}; set HEADRACE_CACHE to a writable folder",
         folder.string(), error.message());
  }
  return folder;
}

/// Holds an advisory lock on a folder, or nothing if `operation` did not get it.
FileDescriptor lock_folder(const std::string& path, int operation) {
  FileDescriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return folder && flock(folder.get(), operation) == 0 ? std::move(folder) : FileDescriptor();
}

/// Proves that Headrace made `folder`, since HEADRACE_CACHE may name a place that holds other
/// things too. It repeats the folder's name, so that it proves nothing of a copy under another.
std::string proof_name(const fs::path& folder) {
  return ".made-by-headrace-" + folder.filename().string();
}

bool is_ours(const fs::path& folder) {
  std::error_code unreadable;
  return is_directory(fs::symlink_status(folder, unreadable)) &&
         is_regular_file(fs::symlink_status(folder / proof_name(folder), unreadable));
}

/// An empty file, which a full disk still has room for.
void leave_proof(const fs::path& folder, const std::string& name) {
  const FileDescriptor file(open((folder / name).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!file) fail_errno(folder.string(), "write");
}

/// The proof goes last, so that the next run can finish what this one could not.
void remove_work_folder(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;) {
    if (entry->path().filename() != proof_name(folder)) fs::remove_all(entry->path(), error);
    if (!error) entry.increment(error);
  }
  if (!error) fs::remove_all(folder, error);
}

}  // namespace

std::string fixture_path(const std::string& name) { return cache_folder("fixtures") + '/' + name; }

bool has_fixture(const std::string& name) { return fs::is_directory(fixture_path(name)); }

std::string ensure_fixture(const std::string& name,
                           const std::function<void(const std::string& folder)>& make) {
  std::string path = fixture_path(name);
  if (has_fixture(name)) return path;
  const WorkFolder work;
  const std::string draft = work.path() + "/fixture";
  fs::create_directory(draft);
  make(draft);
  leave_proof(draft, proof_name(path));
  // Another run may have made the same fixture meanwhile.
  if (rename(draft.c_str(), path.c_str()) != 0 && !has_fixture(name)) fail_errno(path, "create");
  return path;
}

std::map<std::string, uint64_t> list_fixtures() {
  std::map<std::string, uint64_t> sizes;
  for (const auto& fixture : fs::directory_iterator(cache_folder("fixtures"))) {
    if (!is_ours(fixture)) continue;
    uint64_t& size = sizes[fixture.path().filename()];
    for (const auto& file : fs::recursive_directory_iterator(fixture)) {
      if (is_regular_file(file.symlink_status())) size += file.file_size();
    }
  }
  return sizes;
}

std::vector<std::string> list_strangers() {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(cache_folder("fixtures"))) {
    if (!is_ours(entry)) names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

void remove_fixtures(const std::string& glob) {
  // A fixture leaves its name in one step, so that half of one is never taken for a whole.
  const WorkFolder trash;
  bool matched = false;
  for (const auto& fixture : list_fixtures()) {
    if (fnmatch(glob.c_str(), fixture.first.c_str(), 0) != 0) continue;
    fs::rename(fixture_path(fixture.first), fs::path(trash.path()) / fixture.first);
    matched = true;
  }
  if (!matched && glob != "*") {
    fail(ErrorKind::kNotFound, "no fixture matches '{}'; `headrace cache` lists them", glob);
  }
}

uint64_t free_cache_space() { return fs::space(cache_folder("fixtures")).available; }

WorkFolder::WorkFolder() {
  const std::string parent = cache_folder("work");
  // Keeps other runs from taking the new folder for an abandoned one before it is locked.
  const FileDescriptor making = lock_folder(parent, LOCK_EX);
  for (const auto& entry : fs::directory_iterator(parent)) {
    if (is_ours(entry) && lock_folder(entry.path(), LOCK_EX | LOCK_NB)) remove_work_folder(entry);
  }
  path_ = parent + '/' + random_token();
  if (mkdir(path_.c_str(), 0700) != 0) fail_errno(path_, "create");
  lock_ = lock_folder(path_, LOCK_EX);
  leave_proof(path_, proof_name(path_));
}

WorkFolder::~WorkFolder() { remove_work_folder(path_); }

}  // namespace headrace::bench
