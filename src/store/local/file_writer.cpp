#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "base/random.h"
#include "store/local/files.h"
#include "store/local/paths.h"

namespace headrace::local {
namespace {

/// Bounds the wait for a cancellation, and is the unit in which the disk is asked to start writing.
constexpr uint64_t kBlockBytes = 16 * kMiB;

std::string parent_of(const std::string& path) {
  return path.substr(0, std::max<size_t>(path.rfind('/'), 1));
}

/// It ends in the file's name, so that what a kill leaves can be traced to its writer.
std::string temporary_for(const std::string& path) {
  constexpr size_t kMaxNameBytes = 80;
  std::string name = path.substr(path.rfind('/') + 1, kMaxNameBytes);
  // Some file systems refuse half of a character.
  std::ranges::replace_if(name, [](unsigned char c) { return c > 0x7f; }, '_');
  return fmt::format("{}/{}{}-{}", parent_of(path), kTemporaryPrefix, random_token(), name);
}

void create_folders(const std::string& path) {
  if (mkdir(path.c_str(), 0777) == 0 || errno == EEXIST) return;
  if (errno == ENOENT) {
    create_folders(parent_of(path));
    if (mkdir(path.c_str(), 0777) == 0 || errno == EEXIST) return;
  }
  fail_errno(path, "create the folder");
}

/// Whether a new file at `target` can take the place of `existing`. A device, a pipe and a file
/// that has only a descriptor for a name cannot be replaced.
bool can_replace(const struct stat& existing, const std::string& target) {
  struct stat named{};
  return S_ISREG(existing.st_mode) && stat(target.c_str(), &named) == 0 && S_ISREG(named.st_mode);
}

FileDescriptor open_in_place(const std::string& path, const std::stop_token& stop) {
  constexpr double kPollSeconds = 0.02;
  while (true) {
    FileDescriptor file(open(path.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC | O_NONBLOCK));
    if (file && fcntl(file.get(), F_SETFL, 0) == 0) return file;
    const int code = errno;
    struct stat status{};
    // A pipe opens once it has a reader.
    if (code != ENXIO || stat(path.c_str(), &status) != 0 || !S_ISFIFO(status.st_mode)) {
      errno = code;
      fail_errno(path, "create");
    }
    sleep_for(kPollSeconds, stop);
  }
}

/// Writes a temporary file, which then replaces the one that the path or its symbolic link names.
class FileWriter final : public ObjectWriter {
 public:
  FileWriter(const std::string& path, const WriteOptions& options, IoContext io)
      : path_(path),
        target_(options.overwrite ? follow_links(path) : path),
        folder_(parent_of(target_)),
        temporary_(temporary_for(target_)),
        options_(options),
        io_(std::move(io)) {
    struct stat existing{};
    const bool replaces = options.overwrite && stat(path_.c_str(), &existing) == 0;
    in_place_ = replaces && !can_replace(existing, target_);
    if (in_place_) {
      file_ = open_in_place(path_, io_.stop);
      return;
    }
    create_folders(folder_);
    file_ = FileDescriptor(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file_) fail_errno(path_, "create");
    // A private file stays private.
    if (replaces) fchmod(file_.get(), existing.st_mode & ACCESSPERMS);
  }
  ~FileWriter() override { unlink(temporary_.c_str()); }

  void append(Bytes bytes, std::shared_ptr<const void> /*owner*/) override {
    while (!bytes.empty()) {
      throw_if_stopped(io_.stop);
      const Bytes block = bytes.first(std::min<uint64_t>(bytes.size(), kBlockBytes));
      write_all(file_.get(), text_of(block), path_);
      if (io_.counters != nullptr) io_.counters->bytes_written += block.size();
      bytes = bytes.subspan(block.size());
      size_ += block.size();
      if (options_.sync && size_ - flushed_ >= kBlockBytes) {
        sync_file_range(file_.get(), flushed_, size_ - flushed_, SYNC_FILE_RANGE_WRITE);
        flushed_ = size_;
      }
    }
  }

  ObjectInfo commit() override {
    throw_if_stopped(io_.stop);
    if (io_.counters != nullptr) ++io_.counters->requests;
    if (in_place_) return {path_, size_, ""};
    struct stat status{};
    if ((options_.sync && fsync(file_.get()) != 0) || fstat(file_.get(), &status) != 0) {
      fail_errno(path_, "write");
    }
    if (!publish()) fail_errno(path_, "create");
    if (options_.sync) {
      const FileDescriptor folder(open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
      // Some network file systems cannot sync a folder, and say so with EINVAL.
      if (folder && fsync(folder.get()) != 0 && errno != EINVAL) fail_errno(folder_, "sync");
    }
    return describe(path_, status);
  }

 private:
  bool publish() const {
    const char* from = temporary_.c_str();
    if (options_.overwrite) return rename(from, target_.c_str()) == 0;
    if (renameat2(AT_FDCWD, from, AT_FDCWD, path_.c_str(), RENAME_NOREPLACE) == 0) return true;
    // NFS lacks that flag.
    if (errno != EINVAL && errno != ENOSYS && errno != EOPNOTSUPP) return false;
    if (link(from, path_.c_str()) == 0) return true;
    // A mounted bucket lacks links too. Only a writer that comes between these calls goes unseen.
    struct stat existing{};
    if (lstat(path_.c_str(), &existing) == 0) errno = EEXIST;
    return errno == ENOENT && rename(from, path_.c_str()) == 0;
  }

  const std::string path_;
  const std::string target_;
  const std::string folder_;
  const std::string temporary_;
  const WriteOptions options_;
  const IoContext io_;
  FileDescriptor file_;
  bool in_place_ = false;
  uint64_t size_ = 0;
  uint64_t flushed_ = 0;
};

}  // namespace

std::unique_ptr<ObjectWriter> write_file_object(const std::string& path,
                                                const WriteOptions& options, const IoContext& io) {
  return std::make_unique<FileWriter>(path, options, io);
}

void remove_temporaries(const std::string& folder, const NameFilter& chosen) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    const size_t dash = name.find('-', kTemporaryPrefix.size());
    if (!name.starts_with(kTemporaryPrefix) || dash == std::string::npos) continue;
    if (chosen(name.substr(dash + 1)) && unlink(entry->path().c_str()) != 0 && errno != ENOENT) {
      fail_errno(folder + name, "remove");
    }
  }
}

}  // namespace headrace::local
