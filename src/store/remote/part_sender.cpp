#include "store/remote/part_sender.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/parallel.h"
#include "base/units.h"
#include "store/distance.h"
#include "store/write_object.h"

namespace headrace::remote {
namespace {

constexpr size_t kFirstPartsInFlight = 16;
/// One more part may fly for each of these that has left in the last second. So the number grows
/// while connections are faster than that, and a slow link is not cut into trickles that time out.
constexpr double kBytesThatEarnAPart = kMiB;
constexpr std::chrono::milliseconds kWindowRecheck(10);

}  // namespace

PartSender::PartSender(RemoteStore& store, PartedUpload& upload, std::string url,
                       const WriteOptions& options, const IoContext& io)
    : store_(store),
      upload_(upload),
      url_(std::move(url)),
      options_(options),
      counters_(io.counters),
      forward_stop_(io.stop, [this] { stop_parts_.request_stop(); }) {}

PartSender::~PartSender() {
  stop_parts_.request_stop();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return parts_in_flight_ == 0; });
}

size_t PartSender::max_parts() const {
  return is_near(store_) ? static_cast<size_t>(near_server_requests()) : kMaxPartsInFlight;
}

size_t PartSender::window() {
  const double now = monotonic_seconds();
  bytes_in_last_second_ *= std::exp(std::exchange(measured_at_, now) - now);
  bytes_in_last_second_ += static_cast<double>(sent_.exchange(0));
  return std::min(
      kFirstPartsInFlight + static_cast<size_t>(bytes_in_last_second_ / kBytesThatEarnAPart),
      feeder_ ? feeder_->max_parts() : max_parts());
}

void PartSender::wait_until(const std::function<bool()>& is_done) {
  std::unique_lock lock(mutex_);
  while (!error_ && !is_done()) {
    if (!std::exchange(feeder_has_work_, false)) {
      changed_.wait_for(lock, kWindowRecheck);
      continue;
    }
    lock.unlock();
    const bool fed = feeder_ && feeder_->feed();
    lock.lock();
    feeder_has_work_ |= fed;
  }
  if (!error_) return;
  try {
    std::rethrow_exception(error_);
  } catch (const Error& error) {
    if (upload_.learn_from(error)) throw UploadLost(url_, "the store refused a part's checksum");
    throw;
  }
}

void PartSender::start(std::shared_ptr<http::Body> body, Content content) {
  const size_t index = sizes_.size();
  const auto part =
      std::make_shared<PartBody>(std::move(body), options_.verify, content.checksum, sent_);
  Exchange exchange = upload_.part(static_cast<int>(index + 1), part);
  exchange.request.pulled_body = part;
  sizes_.push_back(content.size);
  const uint64_t size = content.size;
  const uint64_t owned_bytes = content.owned_bytes;
  std::function<void(std::exception_ptr, Outcome)> done =
      [this, index, part, size, owned_bytes, owners = std::move(content.owners)](
          std::exception_ptr error, const Outcome& outcome) mutable {
        owners.clear();
        if (!error && outcome.reply.status == 404) {
          error = std::make_exception_ptr(UploadLost(url_, "the store has dropped the upload"));
        }
        const std::lock_guard lock(mutex_);
        parts_[index] = {std::string(outcome.reply.header("etag")), part->checksum()};
        if (error && !error_) {
          error_ = std::move(error);
          stop_parts_.request_stop();
        }
        --parts_in_flight_;
        bytes_in_flight_ -= size;
        owned_bytes_in_flight_ -= owned_bytes;
        changed_.notify_one();
      };
  {
    const std::lock_guard lock(mutex_);
    parts_.emplace_back();
    ++parts_in_flight_;
    bytes_in_flight_ += size;
    owned_bytes_in_flight_ += owned_bytes;
    peak_bytes_in_flight_ = std::max(peak_bytes_in_flight_, bytes_in_flight_);
  }
  start_exchange(store_, std::move(exchange), {stop_parts_.get_token(), counters_},
                 std::move(done));
}

void PartSender::send(Content content) {
  wait_until([&] {
    const bool fits = owned_bytes_in_flight_ == 0 || content.owned_bytes == 0 ||
                      owned_bytes_in_flight_ + content.owned_bytes <= options_.max_bytes_in_flight;
    return fits && parts_in_flight_ < window();
  });
  std::shared_ptr<http::Body> body = body_of(std::move(content.pieces));
  start(std::move(body), std::move(content));
}

void PartSender::send_all(BlockSource& source, uint64_t part_bytes) {
  BlockFeeder& feeder = feeder_.emplace(
      source, std::min<uint64_t>(max_parts(), ceil_div(source.size(), part_bytes)), [this] {
        const std::lock_guard lock(mutex_);
        if (!std::exchange(feeder_has_work_, true)) changed_.notify_one();
      });
  for (uint64_t offset = 0; offset < source.size(); offset += part_bytes) {
    wait_until([&] { return parts_in_flight_ < window(); });
    const uint64_t size = std::min(part_bytes, source.size() - offset);
    start(feeder.body(offset, size), {.size = size});
  }
  wait_until([&] { return parts_in_flight_ == 0; });
}

std::pair<std::vector<SentPart>, std::optional<Checksum>> PartSender::finish() {
  wait_until([&] { return parts_in_flight_ == 0; });
  log_at(LogLevel::kDebug, "{}: sent {} parts, with at most {} in flight", url_, parts_.size(),
         format_bytes(peak_bytes_in_flight_));
  Checksum whole{kUploadCrc};
  for (size_t i = 0; i < parts_.size(); ++i) {
    whole.append(parts_[i].checksum.value_or(Checksum()).value, sizes_[i]);
  }
  return {std::move(parts_), options_.verify ? std::optional(whole) : std::nullopt};
}

}  // namespace headrace::remote
