#include "store/remote/upload.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/parallel.h"
#include "base/units.h"
#include "store/operations.h"

namespace headrace::remote {
namespace {

constexpr uint64_t kMinPartBytes = 8 * kMiB;
constexpr uint64_t kMaxPartBytes = 5 * kGiB;
constexpr size_t kMaxParts = 10'000;
/// Leaves parts to spare, in case the size hint is too low.
constexpr uint64_t kPartsForHint = 5'000;
constexpr size_t kUnplannedPartsPerDoubling = 500;
constexpr uint64_t kComparedBytes = kMiB;
constexpr double kCleanUpSecondsAfterStop = 0.7;

/// Borrowed bytes, and what keeps them alive.
struct Piece {
  Bytes bytes;
  std::shared_ptr<const void> owner;
};

std::vector<Bytes> bytes_in(const std::vector<Piece>& pieces) {
  std::vector<Bytes> body;
  body.reserve(pieces.size());
  for (const Piece& piece : pieces) body.push_back(piece.bytes);
  return body;
}

/// Runs `body` with a token that follows `stop` after a grace, so that it can still send requests.
void run_with_grace(const std::stop_token& stop, const std::function<void(std::stop_token)>& body) {
  std::stop_source late;
  const std::jthread timer([&](const std::stop_token& done) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    const auto wait = [&](double seconds) {
      never.wait_for(lock, done, std::chrono::duration<double>(seconds), [] { return false; });
    };
    while (!done.stop_requested() && !stop.stop_requested()) wait(0.05);
    wait(kCleanUpSecondsAfterStop);
    late.request_stop();
  });
  body(late.get_token());
}

class Writer final : public ObjectWriter {
 public:
  Writer(RemoteStore& store, std::string key, std::unique_ptr<UploadProtocol> protocol,
         const WriteOptions& options, IoContext io)
      : store_(store),
        key_(std::move(key)),
        protocol_(std::move(protocol)),
        options_(options),
        io_(std::move(io)),
        forward_stop_(io_.stop, [this] { stop_parts_.request_stop(); }),
        part_bytes_(std::clamp(round_up(options.size_hint.value_or(0) / kPartsForHint, kMiB),
                               kMinPartBytes, kMaxPartBytes)) {}

  ~Writer() override { clean_up(); }

  void append(Bytes bytes, std::shared_ptr<const void> owner) override {
    throw_if_stopped(io_.stop);
    while (!bytes.empty()) {
      // A full part waits for the next byte, so the last part is never empty.
      if (pending_bytes_ == part_bytes_) send_part();
      const Bytes piece = bytes.first(std::min(bytes.size(), part_bytes_ - pending_bytes_));
      pending_.push_back({piece, owner});
      pending_bytes_ += piece.size();
      size_ += piece.size();
      bytes = bytes.subspan(piece.size());
    }
  }

  ObjectInfo commit() override {
    const std::vector<Piece> tail = pending_;
    Published published;
    if (upload_) {
      send_part();
      wait_for_room(0);
      published = upload_->complete(replies_, io_);
    } else {
      published = protocol_->put(bytes_in(tail), io_);
    }
    if (!published.version && published.repeated) published.version = version_if_ours(tail);
    pending_.clear();
    clean_up();
    if (published.version && published.version->empty()) {
      published.version = store_.stat(key_, io_).value_or(ObjectInfo{}).version;
    }
    if (published.version) return {key_, size_, std::move(*published.version)};
    if (options_.overwrite) {
      fail(ErrorKind::kUnavailable, "{}: the store has dropped the upload; write it again",
           store_.url(key_));
    }
    fail(ErrorKind::kChanged, "{}: already exists; remove it or choose another name",
         store_.url(key_));
  }

 private:
  void send_part() {
    if (!upload_) protocol_->begin(upload_, io_);
    wait_for_room(options_.max_bytes_in_flight -
                  std::min(options_.max_bytes_in_flight, part_bytes_));
    const size_t index = replies_.size();
    if (index == kMaxParts) {
      fail(ErrorKind::kInvalidData, "{}: {} is too large for one object; split it",
           store_.url(key_), format_bytes(size_));
    }
    Exchange exchange = upload_->part(static_cast<int>(index + 1));
    exchange.request.body = bytes_in(pending_);
    const uint64_t bytes = std::exchange(pending_bytes_, 0);
    {
      const std::lock_guard lock(mutex_);
      replies_.emplace_back();
      bytes_in_flight_ += bytes;
    }
    start_exchange(store_, std::move(exchange), {stop_parts_.get_token(), io_.counters},
                   [this, index, bytes, pieces = std::exchange(pending_, {})](
                       std::exception_ptr error, Outcome outcome) mutable {
                     pieces.clear();
                     const std::lock_guard lock(mutex_);
                     replies_[index] = std::move(outcome.reply);
                     if (error && !error_) {
                       error_ = std::move(error);
                       stop_parts_.request_stop();
                     }
                     bytes_in_flight_ -= bytes;
                     changed_.notify_one();
                   });
    if (size_ > options_.size_hint.value_or(0) &&
        ++unplanned_parts_ % kUnplannedPartsPerDoubling == 0) {
      part_bytes_ = std::min(2 * part_bytes_, kMaxPartBytes);
    }
  }

  /// Waits until at most this many bytes are on their way, and throws a part's failure.
  void wait_for_room(uint64_t bytes) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return bytes_in_flight_ <= bytes; });
    if (error_) std::rethrow_exception(error_);
  }

  /// After a lost reply, the object that is in the way may be this one. It is taken to be if it has
  /// the same size and ends in the same bytes.
  std::optional<std::string> version_if_ours(const std::vector<Piece>& tail) {
    std::string ending;
    for (const Piece& piece : tail) ending += text_of(piece.bytes);
    ending.erase(0, ending.size() - std::min(ending.size(), kComparedBytes));
    const auto object = store_.stat(key_, io_);
    if (!object || object->size != size_) return std::nullopt;
    std::string stored(ending.size(), '\0');
    read_into(store_, *object, size_ - stored.size(), std::as_writable_bytes(std::span(stored)),
              io_);
    return stored == ending ? std::optional(object->version) : std::nullopt;
  }

  void clean_up() noexcept {
    if (!upload_) return;
    stop_parts_.request_stop();
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return bytes_in_flight_ == 0; });
    }
    try {
      run_with_grace(io_.stop, [&](std::stop_token stop) {
        upload_->clean_up({std::move(stop), io_.counters});
      });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The outcome of the write is what the caller needs to hear.
    }
    upload_.reset();
  }

  RemoteStore& store_;
  const std::string key_;
  const std::unique_ptr<UploadProtocol> protocol_;
  const WriteOptions options_;
  const IoContext io_;
  std::stop_source stop_parts_;
  const std::stop_callback<std::function<void()>> forward_stop_;

  std::unique_ptr<PartedUpload> upload_;
  uint64_t part_bytes_;
  size_t unplanned_parts_ = 0;
  std::vector<Piece> pending_;
  uint64_t pending_bytes_ = 0;
  uint64_t size_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<http::Reply> replies_;
  uint64_t bytes_in_flight_ = 0;
  std::exception_ptr error_;
};

}  // namespace

std::unique_ptr<ObjectWriter> make_writer(RemoteStore& store, std::string key,
                                          std::unique_ptr<UploadProtocol> protocol,
                                          const WriteOptions& options, const IoContext& io) {
  if (key.empty() || key.ends_with('/')) {
    fail(ErrorKind::kUsage, "{}: names a folder; add the name of a file", store.url(key));
  }
  return std::make_unique<Writer>(store, std::move(key), std::move(protocol), options, io);
}

}  // namespace headrace::remote
