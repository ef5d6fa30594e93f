#include "store/local/local_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <functional>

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

MutableBytes next_block(ReadSink& sink, uint64_t room) {
  MutableBytes block = sink.next_destination();
  if (block.empty()) {
    thread_local const Buffer scratch(kScratchBytes);
    block = scratch.bytes();
  }
  return block.first(std::min<uint64_t>(block.size(), room));
}

/// One read. While its sink has no room it is parked, and holds neither a thread nor a descriptor.
class FileRead : public std::enable_shared_from_this<FileRead> {
 public:
  FileRead(ReadRequest request, ReadSink& sink, IoContext io)
      : request_(std::move(request)), sink_(sink), io_(std::move(io)) {}

  void start() {
    self_ = shared_from_this();
    wake_ = [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->unpark();
    };
    on_stop_.emplace(io_.stop, wake_);
    schedule();
  }

 private:
  enum class State : uint8_t { kRunning, kWoken, kParked };

  void unpark() {
    if (state_.exchange(State::kWoken) == State::kParked) schedule();
  }

  /// Only a pool without any thread refuses, so this never finishes a read that has begun.
  void schedule() {
    try {
      run_on_file_thread([this] { run(); });
    } catch (...) {
      finish(std::current_exception());
    }
  }

  void run() {
    std::exception_ptr error;
    try {
      if (!read_until_paused()) return;
    } catch (...) {
      error = std::current_exception();
    }
    // Outside the handler, so that the sink is the error's only owner.
    finish(std::move(error));
  }

  void finish(std::exception_ptr error) {
    const std::shared_ptr<FileRead> self = std::move(self_);
    sink_.finish(std::move(error));
  }

  /// False if it has parked, after which another thread may already be running it.
  bool read_until_paused() {
    throw_if_stopped(io_.stop);
    const std::string& path = request_.key;
    if (!begun_ && io_.counters != nullptr) ++io_.counters->requests;
    // O_NONBLOCK keeps a named pipe from hanging the open.
    const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!file) fail_errno(path, "open");
    const ObjectInfo object = describe_open_file(file, path);
    if (!request_.version.empty() && request_.version != object.version) fail_changed(path);
    if (!std::exchange(begun_, true)) {
      request_.version = object.version;
      remaining_ = clipped_length(request_, object.size);
      sink_.begin(object, remaining_);
    }
    while (remaining_ > 0) {
      state_ = State::kRunning;
      throw_if_stopped(io_.stop);
      const uint64_t wanted = std::min(remaining_, kMaxDirectRead);
      if (const uint64_t room = sink_.room(wanted, wake_); room > 0) {
        read_block(file, next_block(sink_, std::min(room, wanted)));
      } else if (State running = State::kRunning;
                 state_.compare_exchange_strong(running, State::kParked)) {
        return false;
      }
    }
    // Unlike an object, a file can be rewritten in place.
    if (describe_open_file(file, path).version != object.version) fail_changed(path);
    return true;
  }

  void read_block(const FileDescriptor& file, MutableBytes block) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(file.get(), block.data(), block.size(), static_cast<off_t>(request_.offset)));
    if (count < 0) fail_errno(request_.key, "read");
    if (count == 0) fail_changed(request_.key);
    if (io_.counters != nullptr) io_.counters->bytes_read += count;
    sink_.write(block.first(count));
    request_.offset += count;
    remaining_ -= count;
  }

  ReadRequest request_;  ///< Its offset advances.
  ReadSink& sink_;
  const IoContext io_;
  std::shared_ptr<FileRead> self_;  ///< Until it has finished.
  std::atomic<State> state_ = State::kRunning;
  Wake wake_;
  std::optional<std::stop_callback<Wake>> on_stop_;
  bool begun_ = false;
  uint64_t remaining_ = 0;
};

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
    std::make_shared<FileRead>(std::move(request), sink, io)->start();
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

  void abort_uploads(const std::string& folder, const NameFilter& chosen,
                     const IoContext& /*io*/) override {
    local::remove_temporaries(folder, chosen);
  }

  void remove_empty_folder(const std::string& folder) override { rmdir(folder.c_str()); }
};

}  // namespace

std::shared_ptr<Store> local_store() {
  // Never destroyed, since other threads may use it while the program exits.
  static Store* const store = new LocalStore;
  return {std::shared_ptr<Store>(), store};
}

}  // namespace headrace
