#include "bench/fixtures.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>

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
  // Another run may have made the same fixture meanwhile.
  if (rename(draft.c_str(), path.c_str()) != 0 && !has_fixture(name)) fail_errno(path, "create");
  return path;
}

std::map<std::string, uint64_t> list_fixtures() {
  std::map<std::string, uint64_t> sizes;
  for (const auto& fixture : fs::directory_iterator(cache_folder("fixtures"))) {
    if (!fixture.is_directory()) continue;
    uint64_t& size = sizes[fixture.path().filename()];
    for (const auto& file : fs::recursive_directory_iterator(fixture)) {
      if (is_regular_file(file.symlink_status())) size += file.file_size();
    }
  }
  return sizes;
}

void remove_fixtures(const std::string& glob) {
  // A fixture leaves its name in one step, so that half of one is never taken for a whole.
  const WorkFolder trash;
  for (const auto& fixture : list_fixtures()) {
    if (fnmatch(glob.c_str(), fixture.first.c_str(), 0) != 0) continue;
    fs::rename(fixture_path(fixture.first), fs::path(trash.path()) / fixture.first);
  }
  if (fs::is_empty(trash.path()) && glob != "*") {
    fail(ErrorKind::kNotFound, "no fixture matches '{}'; `headrace cache` lists them", glob);
  }
}

uint64_t free_cache_space() { return fs::space(cache_folder("fixtures")).available; }

WorkFolder::WorkFolder() {
  const std::string parent = cache_folder("work");
  // Keeps other runs from taking the new folder for an abandoned one before it is locked.
  const FileDescriptor making = lock_folder(parent, LOCK_EX);
  for (const auto& entry : fs::directory_iterator(parent)) {
    std::error_code not_ours;
    if (lock_folder(entry.path(), LOCK_EX | LOCK_NB)) fs::remove_all(entry.path(), not_ours);
  }
  path_ = parent + '/' + random_token();
  if (mkdir(path_.c_str(), 0700) != 0) fail_errno(path_, "create");
  lock_ = lock_folder(path_, LOCK_EX);
}

WorkFolder::~WorkFolder() {
  std::error_code left_for_the_next_run;
  fs::remove_all(path_, left_for_the_next_run);
}

}  // namespace headrace::bench
