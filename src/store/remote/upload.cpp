#include "store/remote/upload.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/parallel.h"
#include "base/units.h"
#include "store/remote/part_sender.h"
#include "store/write_object.h"

namespace headrace::remote {
namespace {

constexpr uint64_t kMinPartBytes = 5 * kMiB;
/// Also the most that goes up in one request.
constexpr uint64_t kUsualPartBytes = 8 * kMiB;
constexpr uint64_t kMaxPartBytes = 5 * kGiB;
constexpr size_t kMaxParts = 10'000;
/// Leaves parts to spare, in case the size hint is too low.
constexpr uint64_t kPartsForHint = 5'000;
constexpr size_t kUnplannedPartsPerDoubling = 500;
constexpr double kCleanUpSecondsAfterStop = 0.7;

/// Parts are smaller than usual if that gives more connections one each. R2 wants them all equal.
uint64_t part_bytes_for(uint64_t size) {
  if (size <= kUsualPartBytes) return kUsualPartBytes;
  const uint64_t spread =
      std::clamp(ceil_div(size, PartSender::kMaxPartsInFlight), kMinPartBytes, kUsualPartBytes);
  return std::min(round_up(std::max(spread, size / kPartsForHint), 256 * kKiB), kMaxPartBytes);
}

/// Runs `body` with a token that follows `stop` after a grace, so that it can still send requests.
void run_with_grace(const std::stop_token& stop, const std::function<void(std::stop_token)>& body) {
  std::stop_source late;
  const std::jthread timer = start_thread([&](const std::stop_token& done) {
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
      : store_(store.shared_from_this(), &store),
        key_(std::move(key)),
        url_(store.url(key_)),
        protocol_(std::move(protocol)),
        options_(options),
        io_(std::move(io)),
        part_bytes_(part_bytes_for(options.size_hint.value_or(0))) {
    clear_pending();
  }

  ~Writer() override { clean_up(); }

  void append(Bytes bytes, std::shared_ptr<const void> owner) override {
    throw_if_stopped(io_.stop);
    while (!bytes.empty()) {
      // A full part waits for the next byte, so the last part is never empty.
      if (pending_.size == part_bytes_) send_pending();
      const Bytes piece = bytes.first(std::min(bytes.size(), part_bytes_ - pending_.size));
      pending_.pieces.push_back(piece);
      pending_.size += piece.size();
      if (pending_.checksum) pending_.checksum->add(piece);
      if (owner) {
        pending_.owners.push_back(owner);
        pending_.owned_bytes += piece.size();
      }
      size_ += piece.size();
      bytes = bytes.subspan(piece.size());
    }
  }

  bool pull_from(BlockSource& source) override {
    if (size_ > 0 || source.size() <= kUsualPartBytes) return false;
    size_ = source.size();
    if (size_ > kMaxParts * kMaxPartBytes) fail_too_large();
    sender().send_all(source, part_bytes_for(size_));
    return true;
  }

  ObjectInfo commit() override {
    std::optional<Checksum> checksum = pending_.checksum;
    Published published;
    if (upload_) {
      if (pending_.size > 0) send_pending();
      std::vector<SentPart> parts;
      std::tie(parts, checksum) = sender().finish();
      published = upload_->complete(std::move(parts), checksum, io_);
    } else {
      published = protocol_->put(pending_.pieces, checksum, io_);
      clear_pending();
    }
    std::string version = published.version ? *published.version : version_if_ours(published);
    clean_up();
    if (checksum && published.checksum && published.checksum->kind == checksum->kind &&
        published.checksum != checksum) {
      if (options_.overwrite) throw UploadLost(url_, "the object was stored damaged");
      fail(ErrorKind::kUnavailable,
           "{}: the object was stored damaged; remove it and write it again", url_);
    }
    if (version.empty()) version = store_->stat(key_, io_).value_or(ObjectInfo{}).version;
    return {key_, size_, std::move(version)};
  }

 private:
  [[noreturn]] void fail_too_large() const {
    fail(ErrorKind::kInvalidData, "{}: {} is too large for one object; split it", url_,
         format_bytes(size_));
  }

  PartSender& sender() {
    if (sender_) return *sender_;
    protocol_->begin(upload_, io_);
    return sender_.emplace(*store_, *upload_, url_, options_, io_);
  }

  void clear_pending() {
    pending_ = {};
    if (options_.verify) pending_.checksum = Checksum{kUploadCrc};
  }

  void send_pending() {
    if (sender().count() == kMaxParts) fail_too_large();
    sender().send(std::exchange(pending_, {}));
    clear_pending();
    if (size_ > options_.size_hint.value_or(0) &&
        ++unplanned_parts_ % kUnplannedPartsPerDoubling == 0) {
      part_bytes_ = std::min(2 * part_bytes_, kMaxPartBytes);
    }
  }

  /// The store also refuses a request that it has carried out before, whose reply was lost here or
  /// at a proxy. Only the token shows that. Throws unless the object has it.
  std::string version_if_ours(const Published& refusal) {
    std::optional<Occupant> occupant;
    try {
      occupant = protocol_->occupant(io_);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kPermissionDenied) throw;
      if (refusal.exists && refusal.repeated) {
        fail(ErrorKind::kUnavailable,
             "{}: exists, but a reply was lost, and without permission to read it there is no "
             "telling whether this write made it; write it again under another name",
             url_);
      }
    }
    if (occupant && occupant->is_ours) return occupant->version;
    if (!options_.overwrite && (refusal.exists || occupant)) {
      fail(ErrorKind::kChanged, "{}: already exists; remove it or choose another name", url_);
    }
    throw UploadLost(url_, "the store has dropped the upload");
  }

  void clean_up() noexcept {
    sender_.reset();
    if (!upload_) return;
    try {
      run_with_grace(io_.stop, [&](std::stop_token stop) {
        upload_->clean_up({std::move(stop), io_.counters});
      });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The outcome of the write is what the caller needs to hear.
    }
    upload_.reset();
  }

  const std::shared_ptr<RemoteStore> store_;
  const std::string key_;
  const std::string url_;
  const std::unique_ptr<UploadProtocol> protocol_;
  const WriteOptions options_;
  const IoContext io_;

  std::unique_ptr<PartedUpload> upload_;
  std::optional<PartSender> sender_;
  uint64_t part_bytes_;
  size_t unplanned_parts_ = 0;
  PartSender::Content pending_;
  uint64_t size_ = 0;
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
