#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace headrace {

/// Owns a file descriptor. Negative means none.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~FileDescriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

/// A whole local file. One longer than `max_bytes` is refused with kInvalidData.
std::string read_file(const std::string& path, size_t max_bytes);

/// Replaces a small local file in one step, creating its folder.
void write_file(const std::string& path, std::string_view content);

/// Writes all of `content`; `name` is for the error.
void write_all(int fd, std::string_view content, std::string_view name);

/// Where fixtures and downloads are kept: $HEADRACE_CACHE, else "headrace" in the user's cache
/// folder.
std::string cache_directory();

}  // namespace headrace
