#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"

namespace headrace {

FileDescriptor::~FileDescriptor() {
  if (fd_ >= 0) close(fd_);
}

std::string read_file(const std::string& path, size_t max_bytes) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_errno(path, "open");
  const auto check_size = [&](size_t size) {
    if (size <= max_bytes) return;
    fail(ErrorKind::kInvalidData, "{}: larger than the limit of {}; is this the right file?", path,
         format_bytes(max_bytes));
  };
  std::string content;
  if (struct stat status{}; fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode)) {
    check_size(status.st_size);
    content.reserve(status.st_size);
  }
  std::array<char, 65536> block{};
  while (const ssize_t count = read(file.get(), block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_errno(path, "read");
    content.append(block.data(), count);
    check_size(content.size());
  }
  return content;
}

void write_file(const std::string& path, std::string_view content) {
  std::error_code reported_by_open;
  // Renaming would put a file in the place of a device or pipe, such as /dev/stdout.
  if (std::filesystem::is_other(path, reported_by_open)) {
    const FileDescriptor stream(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!stream) fail_errno(path, "open");
    return write_all(stream.get(), content, path);
  }
  const std::filesystem::path target = std::filesystem::is_symlink(path, reported_by_open)
                                           ? std::filesystem::weakly_canonical(path)
                                           : std::filesystem::path(path);
  std::filesystem::create_directories(target.parent_path(), reported_by_open);
  const std::string temporary = fmt::format("{}.{}.tmp", target.string(), random_token());
  const FileDescriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) fail_errno(path, "create");
  try {
    write_all(file.get(), content, path);
    if (fsync(file.get()) != 0 || rename(temporary.c_str(), target.c_str()) != 0) {
      fail_errno(path, "write");
    }
  } catch (const Error&) {
    unlink(temporary.c_str());
    throw;
  }
}

void write_all(int fd, std::string_view content, std::string_view name) {
  while (!content.empty()) {
    const ssize_t count = write(fd, content.data(), content.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_errno(name, "write");
    content.remove_prefix(count);
  }
}

std::string cache_directory() {
  if (auto path = environment_variable("HEADRACE_CACHE")) return *path;
  if (auto path = environment_variable("XDG_CACHE_HOME")) return *path + "/headrace";
  if (auto path = environment_variable("HOME")) return *path + "/.cache/headrace";
  fail(ErrorKind::kUsage, "no folder for the cache: set HEADRACE_CACHE or HOME");
}

}  // namespace headrace
