#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "store/remote/block_feeder.h"
#include "store/remote/upload.h"

namespace headrace::remote {

/// Keeps as many of one upload's parts in flight as the link rewards. For one thread, which also
/// produces the blocks of a source while it waits. Destroying it cancels the parts and awaits them.
class PartSender {
 public:
  /// What 100 Gbit/s takes at 50 MB/s for each connection.
  static constexpr size_t kMaxPartsInFlight = 256;

  /// A part that is in memory.
  struct Content {
    std::vector<Bytes> pieces;
    uint64_t size = 0;
    std::optional<Checksum> checksum;
    /// Dropped when the part has been sent. Only `owned_bytes` count against the limit in flight.
    std::vector<std::shared_ptr<const void>> owners;
    uint64_t owned_bytes = 0;
  };

  PartSender(RemoteStore& store, PartedUpload& upload, std::string url, const WriteOptions& options,
             const IoContext& io);
  PartSender(const PartSender&) = delete;
  ~PartSender();

  size_t count() const { return sizes_.size(); }
  // Each of these throws the failure of any earlier part.

  void send(Content content);
  /// Sends all of `source` in parts of `part_bytes`, and waits for them.
  void send_all(BlockSource& source, uint64_t part_bytes);
  /// Waits for every part, and returns them with the checksum of them all.
  std::pair<std::vector<SentPart>, std::optional<Checksum>> finish();

 private:
  size_t max_parts() const;
  size_t window();
  void wait_until(const std::function<bool()>& is_done);
  void start(std::shared_ptr<http::Body> body, Content content);

  RemoteStore& store_;
  PartedUpload& upload_;
  const std::string url_;
  const WriteOptions options_;
  IoCounters* const counters_;
  std::stop_source stop_parts_;
  const std::stop_callback<std::function<void()>> forward_stop_;
  std::optional<BlockFeeder> feeder_;
  std::vector<uint64_t> sizes_;

  std::atomic<uint64_t> sent_ = 0;  ///< Since `measured_at_`.
  double measured_at_ = 0;
  double bytes_in_last_second_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool feeder_has_work_ = false;
  std::vector<SentPart> parts_;
  size_t parts_in_flight_ = 0;
  uint64_t bytes_in_flight_ = 0;
  uint64_t owned_bytes_in_flight_ = 0;
  uint64_t peak_bytes_in_flight_ = 0;
  std::exception_ptr error_;
};

}  // namespace headrace::remote
