#include "bench/workloads/ceiling.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <latch>
#include <list>

#include "base/buffer.h"
#include "base/error.h"
#include "base/parallel.h"
#include "bench/support/json.h"
#include "store/distance.h"
#include "store/operations.h"

namespace headrace::bench {
namespace {

constexpr uint64_t kNearReadSize = 16 * kMiB;
constexpr uint64_t kFarReadSize = 8 * kMiB;
constexpr double kNearSeconds = 0.005;
// Requests in flight for each host.
constexpr int kLocalReadsInFlight = 16;
constexpr int kFarReadsInFlight = 128;
constexpr int kSmallReadsInFlight = 512;
constexpr int kMostReadsInFlight = 1024;  // Under `s3-dilated`, twice as many gain nothing.
/// Beyond this time to the first byte, the requests in flight grow in step with it.
constexpr double kFarSeconds = 0.04;

struct FetchPiece {
  ReadRequest request;
  uint64_t position = 0;  ///< In the rank's memory.
};

/// One pass over the pieces. Each lane takes the next piece when its own is done.
class Fetch {
 public:
  Fetch(Store& store, std::span<const FetchPiece> pieces, MutableBytes memory, const IoContext& io,
        size_t lanes)
      : store_(store), pieces_(pieces), memory_(memory), io_(io), running_(lanes) {
    for (size_t i = 0; i < lanes; ++i) lanes_.emplace_back(*this).start_next();
  }

  /// Returns the bytes received.
  uint64_t wait() {
    running_.wait();
    if (failure_) std::rethrow_exception(failure_);
    return received_;
  }

 private:
  class Lane : public ReadSink {
   public:
    explicit Lane(Fetch& fetch) : fetch_(fetch) {}

    void start_next() {
      const size_t next = fetch_.next_++;
      if (fetch_.failed_ || next >= fetch_.pieces_.size()) return fetch_.running_.count_down();
      const FetchPiece& piece = fetch_.pieces_[next];
      rest_ = fetch_.memory_.subspan(piece.position, *piece.request.length);
      fetch_.store_.read(piece.request, *this, fetch_.io_);
    }

    MutableBytes next_destination() override { return rest_; }

    void write(Bytes bytes) override {
      if (bytes.data() != rest_.data()) std::memcpy(rest_.data(), bytes.data(), bytes.size());
      rest_ = rest_.subspan(bytes.size());
      fetch_.received_ += bytes.size();
    }

    void finish(std::exception_ptr error) noexcept override {
      if (error && !fetch_.failed_.exchange(true)) fetch_.failure_ = error;
      start_next();
    }

   private:
    Fetch& fetch_;
    MutableBytes rest_;
  };

  Store& store_;
  std::span<const FetchPiece> pieces_;
  MutableBytes memory_;
  IoContext io_;
  std::latch running_;
  std::list<Lane> lanes_;
  std::atomic<size_t> next_ = 0;
  std::atomic<uint64_t> received_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

class CeilingWorker : public NativeWorker {
 public:
  explicit CeilingWorker(const WorkerSetup& setup)
      : store_(setup.location().store),
        stop_(setup.stop),
        memory_bytes_(setup.message.at("memory_bytes")),
        preallocated_(setup.message.at("preallocated")) {
    const Json& reads = setup.message.at("reads");
    const double latency = reads.empty() ? 0 : latency_of(reads[0][0]);
    for (const Json& read : reads) expected_ += read[2].get<uint64_t>();
    const size_t for_host =
        settings_from<CeilingSettings>(setup.params)
            .connections.value_or(reads_in_flight(latency, expected_ < reads.size() * kMiB));
    lanes_ = std::max<size_t>(for_host / setup.local_size, 2);
    const uint64_t read_size = latency < kNearSeconds
                                   ? kNearReadSize
                                   : std::clamp<uint64_t>(expected_ / lanes_, kMiB, kFarReadSize);
    for (const Json& read : reads) add_pieces(read[0], read[1], read[2], read_size);
  }

  void prepare(const Json& /*message*/) override {
    if (!preallocated_) return;
    memory_ = Buffer(memory_bytes_);
    std::memset(memory_.data(), 1, memory_.size());
  }

  Json run() override {
    if (!preallocated_) memory_ = Buffer(memory_bytes_);
    IoCounters counters;
    Fetch fetch(*store_, pieces_, memory_.bytes(), {stop_, &counters}, lanes_);
    std::memset(memory_.data() + filled_, 2, memory_.size() - filled_);
    received_ = fetch.wait();
    return report_of(counters);
  }

  Json verify() override { return {{"received", received_}, {"expected", expected_}}; }

  void release() override { memory_ = Buffer(); }

 private:
  /// The mean of a few requests, or 0 as soon as one is quick.
  double latency_of(const std::string& key) const {
    constexpr int kLatencyProbes = 4;
    double total = 0;
    for (int probe = 0; probe < kLatencyProbes; ++probe) {
      const double start = monotonic_seconds();
      read_bytes(*store_, {key, 0, 1}, 1, {stop_});
      const double seconds = monotonic_seconds() - start;
      if (seconds < kNearSeconds) return 0;
      total += seconds;
    }
    return total / kLatencyProbes;
  }

  int reads_in_flight(double latency, bool small_reads) const {
    if (latency < kNearSeconds) {
      return store_->capabilities().remote ? near_server_requests() : kLocalReadsInFlight;
    }
    if (small_reads) return kSmallReadsInFlight;
    return static_cast<int>(std::clamp<double>(kFarReadsInFlight * latency / kFarSeconds,
                                               kFarReadsInFlight, kMostReadsInFlight));
  }

  void add_pieces(const std::string& key, uint64_t offset, uint64_t length, uint64_t read_size) {
    for (uint64_t done = 0; done < length; done += read_size) {
      const uint64_t size = std::min(read_size, length - done);
      memory_bytes_ = std::max(memory_bytes_, size);
      if (position_ + size > memory_bytes_) position_ = 0;
      pieces_.push_back({{key, offset + done, size}, position_});
      position_ += size;
      filled_ = std::max(filled_, position_);
    }
  }

  std::shared_ptr<Store> store_;
  std::stop_token stop_;
  uint64_t memory_bytes_;
  bool preallocated_;
  std::vector<FetchPiece> pieces_;
  uint64_t position_ = 0;
  uint64_t filled_ = 0;  ///< How much of the memory the pieces cover.
  uint64_t expected_ = 0;
  uint64_t received_ = 0;
  size_t lanes_ = 0;
  Buffer memory_;
};

}  // namespace

void CeilingSettings::bind(Keys& keys) {
  keys.add(connections, "ceiling_connections",
           "The requests that `ceiling` or `crt` keeps in flight for each host (default: by the "
           "latency)")
      .between(1, 4096)
      .per_arm();
}

std::vector<ReadRequest> reads_across(std::span<const ObjectInfo> objects, uint64_t begin,
                                      uint64_t length) {
  uint64_t total = 0;
  for (const ObjectInfo& object : objects) total += object.size;
  std::vector<ReadRequest> reads;
  if (total == 0) return reads;
  begin %= total;
  for (size_t i = 0; length > 0; i = (i + 1) % objects.size()) {
    const uint64_t skipped = std::min(begin, objects[i].size);
    const uint64_t taken = std::min(length, objects[i].size - skipped);
    if (taken > 0) reads.push_back({objects[i].key, skipped, taken});
    begin -= skipped;
    length -= taken;
  }
  return reads;
}

Json ceiling_setup(const std::string& url, const CeilingTask& task) {
  Json reads = Json::array();
  for (const ReadRequest& read : task.reads) reads.push_back({read.key, read.offset, *read.length});
  return {{"url", url},
          {"reads", std::move(reads)},
          {"memory_bytes", task.memory_bytes},
          {"preallocated", task.preallocated}};
}

void check_ceiling(const Json& evidence) {
  if (evidence.at("received") == evidence.at("expected")) return;
  fail(ErrorKind::kInvalidData, "received {} of {} bytes", dump(evidence.at("received")),
       dump(evidence.at("expected")));
}

Loader crt_loader() {
  return {.name = "crt",
          .role = Role::kCeiling,
          .driver = "headrace.bench.crt:Crt",
          .packages = "awscrt"};
}

std::unique_ptr<NativeWorker> make_ceiling_worker(const WorkerSetup& setup) {
  return std::make_unique<CeilingWorker>(setup);
}

}  // namespace headrace::bench
