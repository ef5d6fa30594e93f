#include "serve/storage/staged_file.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <ctime>
#include <system_error>

#include "base/random.h"
#include "serve/refusal.h"
#include "store/local/files.h"

namespace headrace::serve {

void refuse_errno(std::string_view action) {
  const int cause = errno;
  const std::string message = fmt::format("the built-in store cannot {}: {}", action,
                                          std::generic_category().message(cause));
  if (cause == EACCES || cause == EPERM || cause == EROFS) {
    throw Refusal(403, "AccessDenied", "{}", message);
  }
  // Not 500, which clients would retry.
  if (cause == ENOSPC || cause == EDQUOT) throw Refusal(507, "InsufficientStorage", "{}", message);
  throw Refusal(500, "InternalError", "{}", message);
}

StagedFile::StagedFile(FileDescriptor folder)
    : folder_(std::move(folder)),
      name_(std::string(local::kTemporaryPrefix) + random_token()),
      file_(openat(folder_.get(), name_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (!file_) refuse_errno("create a file");
}

StagedFile::~StagedFile() {
  if (folder_) unlinkat(folder_.get(), name_.c_str(), 0);
}

void StagedFile::write(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file_.get(), bytes.data(), bytes.size(), offset);
    if (count < 0) refuse_errno("write");
    bytes.remove_prefix(count);
    offset += count;
  }
}

void StagedFile::copy(uint64_t offset, int source, uint64_t source_offset, uint64_t length) const {
  // Unlike copy_file_range, sendfile works between file systems.
  if (lseek(file_.get(), offset, SEEK_SET) < 0) refuse_errno("copy");
  auto position = static_cast<off_t>(source_offset);
  while (length > 0) {
    const ssize_t count = sendfile(file_.get(), source, &position, length);
    if (count < 0) refuse_errno("copy");
    if (count == 0) throw Refusal(500, "InternalError", "a file shrank while it was being copied");
    length -= count;
  }
}

void StagedFile::truncate(uint64_t size) const {
  if (ftruncate(file_.get(), size) != 0) refuse_errno("write");
}

void StagedFile::stamp() const {
  // Generations derive from this time, and the kernel's own stamps move only every few ms.
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  futimens(file_.get(), std::array{now, now}.data());
}

bool StagedFile::move_to(int folder, const std::string& name) {
  if (renameat(folder_.get(), name_.c_str(), folder, name.c_str()) != 0) return false;
  folder_ = {};
  return true;
}

}  // namespace headrace::serve
