#pragma once

#include <atomic>
#include <optional>

#include "tensor/load/cluster_wants.h"

namespace headrace::loading {

/// The reads of all ranks that share, and who makes each. Every rank derives the same.
class ReadPlan {
 public:
  /// Collective. `host` and `cluster` are null unless reads are shared there.
  ReadPlan(std::span<const Footprint> mine, Peers* host, ClusterLink* cluster,
           const ReadPolicy& policy);

  /// Those of this host; an owner is a rank of it.
  const RangeIndex<Want>& host_wants() const { return host_wants_; }
  /// Null unless some bytes travel between hosts.
  const ClusterWants* cluster_wants() const { return relays_ ? &*cluster_wants_ : nullptr; }
  const std::vector<Span>& spans() const { return spans_; }
  uint64_t read_size() const { return read_size_; }
  uint64_t read_count() const { return read_count_; }
  /// The part of the bytes that several ranks want.
  double shared_part() const;

  /// Visits this rank's reads in order of address, and returns how many of the bytes that it wants
  /// are left to other ranks. Call it once.
  uint64_t for_each_own_read(const std::function<void(Range)>& visit);
  /// The part of all ranks' reads that it has gone through. Any thread may ask.
  double visited_part() const {
    return static_cast<double>(visited_bytes_) /
           static_cast<double>(std::max<uint64_t>(total_bytes_, 1));
  }

 private:
  bool is_own(Range read, int64_t owner);
  std::optional<int64_t> choose_local_reader(Range read, int64_t owner);

  const int local_rank_;
  const ClusterLink* const cluster_;
  RangeIndex<Want> host_wants_;
  std::optional<ClusterWants> cluster_wants_;
  bool relays_ = false;
  std::vector<Span> spans_;
  uint64_t total_bytes_ = 0;
  std::atomic<uint64_t> visited_bytes_ = 0;
  uint64_t read_size_ = 0;
  uint64_t read_count_ = 0;
  std::vector<uint64_t> bytes_assigned_;  ///< Of shared reads, to each rank of this host.
};

}  // namespace headrace::loading
