#include "store/local/local_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "store/local/files.h"
#include "store/store_threads.h"

namespace headrace {
namespace local {

ObjectInfo describe(std::string path, const struct stat& status) {
  return {std::move(path), static_cast<uint64_t>(status.st_size),
          fmt::format("{:x}-{:x}.{:x}-{:x}", status.st_ino, status.st_mtim.tv_sec,
                      status.st_mtim.tv_nsec, status.st_size)};
}

}  // namespace local

namespace {

/// Bounds the wait for a cancellation.
constexpr uint64_t kMaxDirectRead = 16 * kMiB;
/// Small enough to stay in the core's cache until the sink has copied from it.
constexpr uint64_t kScratchBytes = 256 * kKiB;

ObjectInfo describe_open_file(const FileDescriptor& file, const std::string& path) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) fail_errno(path, "read");
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::kNotFound, "{}: not a regular file", path);
  return local::describe(path, status);
}

[[noreturn]] void fail_changed(const std::string& path) {
  fail(ErrorKind::kChanged, "{}: changed while it was being read; run again once it is complete",
       path);
}

MutableBytes next_block(ReadSink& sink, uint64_t remaining) {
  MutableBytes block = sink.next_destination();
  if (block.empty()) {
    thread_local const Buffer scratch(kScratchBytes);
    block = scratch.bytes();
  }
  return block.first(std::min<uint64_t>({block.size(), remaining, kMaxDirectRead}));
}

void read_range(const ReadRequest& request, ReadSink& sink, const IoContext& io) {
  throw_if_stopped(io.stop);
  if (io.counters != nullptr) ++io.counters->requests;
  // O_NONBLOCK keeps a named pipe from hanging the open.
  const FileDescriptor file(open(request.key.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) fail_errno(request.key, "open");
  const ObjectInfo object = describe_open_file(file, request.key);
  if (!request.version.empty() && request.version != object.version) fail_changed(request.key);

  uint64_t offset = request.offset;
  uint64_t remaining = clipped_length(request, object.size);
  sink.begin(object, remaining);
  while (remaining > 0) {
    throw_if_stopped(io.stop);
    const MutableBytes block = next_block(sink, remaining);
    const ssize_t count = pread(file.get(), block.data(), block.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_errno(request.key, "read");
    if (count == 0) fail_changed(request.key);
    if (io.counters != nullptr) io.counters->bytes_read += count;
    sink.write(block.first(count));
    offset += count;
    remaining -= count;
  }
  // Unlike an object, a file can be rewritten in place.
  if (describe_open_file(file, request.key).version != object.version) fail_changed(request.key);
}

class LocalStore final : public Store {
 public:
  StoreCapabilities capabilities() const override { return {.remote = false}; }
  std::string url(std::string_view key) const override { return std::string(key); }

  std::optional<ObjectInfo> stat(const std::string& key, const IoContext& io) override {
    throw_if_stopped(io.stop);
    if (io.counters != nullptr) ++io.counters->requests;
    struct stat status{};
    if (::stat(key.c_str(), &status) != 0) {
      if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
      fail_errno(key, "look up");
    }
    if (!S_ISREG(status.st_mode)) return std::nullopt;
    return local::describe(key, status);
  }

  ListPage list(const ListRequest& request, const IoContext& io) override {
    if (io.counters != nullptr) ++io.counters->requests;
    return local::list_files(request, io);
  }

  void read(ReadRequest request, ReadSink& sink, const IoContext& io) override {
    run_on_file_thread([request = std::move(request), &sink, io] {
      std::exception_ptr error;
      try {
        read_range(request, sink, io);
      } catch (...) {
        error = std::current_exception();
      }
      sink.finish(std::move(error));
    });
  }

  std::unique_ptr<ObjectWriter> write(const std::string& key, const WriteOptions& options,
                                      const IoContext& io) override {
    return local::write_file_object(key, options, io);
  }

  void remove(const std::string& key, const IoContext& io) override {
    throw_if_stopped(io.stop);
    if (io.counters != nullptr) ++io.counters->requests;
    if (unlink(key.c_str()) != 0 && errno != ENOENT && errno != ENOTDIR) fail_errno(key, "remove");
  }
};

}  // namespace

std::shared_ptr<Store> make_local_store() { return std::make_shared<LocalStore>(); }

}  // namespace headrace
