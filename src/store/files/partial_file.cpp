#include "store/files/partial_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.h"
#include "store/files/receipts.h"
#include "store/local/files.h"

namespace headrace {

PartialFile::PartialFile(std::string path, const std::string& source) : path_(std::move(path)) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::path(path_).parent_path();
  const std::string stem =
      folder / fmt::format("{}{}-", local::kTemporaryPrefix, short_hash(path_));
  hidden_ = stem + source;
  std::error_code reported_by_open;
  fs::create_directories(folder, reported_by_open);
  for (const fs::path& other : fs::directory_iterator(folder, reported_by_open)) {
    if (other.native().starts_with(stem) && other != hidden_) unlink(other.c_str());
  }
  file_ = FileDescriptor(open(hidden_.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
  // Not O_APPEND: should two hosts copy at once, they write the same bytes to the same places.
  if (!file_ || lseek(file_.get(), 0, SEEK_END) < 0) fail_errno(path_, "create");
  if (struct stat old{}; stat(path_.c_str(), &old) == 0) {
    fchmod(file_.get(), (old.st_mode & ACCESSPERMS) | S_IWUSR);
  }
}

ObjectInfo PartialFile::describe() const {
  struct stat status{};
  if (fstat(file_.get(), &status) != 0) fail_errno(path_, "write");
  return local::describe(hidden_, status);
}

void PartialFile::append(Bytes bytes) {
  write_all(file_.get(), text_of(bytes), path_);
  sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
}

ObjectInfo PartialFile::commit() {
  if (fsync(file_.get()) != 0) fail_errno(path_, "write");
  ObjectInfo file = describe();
  if (rename(hidden_.c_str(), path_.c_str()) != 0) fail_errno(path_, "create");
  file.key = path_;
  return file;
}

void PartialFile::discard() { unlink(hidden_.c_str()); }

}  // namespace headrace
