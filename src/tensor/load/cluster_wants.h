#pragma once

#include <vector>

#include "tensor/load/cluster_link.h"
#include "tensor/planner.h"

namespace headrace::loading {

/// What each host of a cluster wants. All ranks hold the same.
class ClusterWants {
 public:
  /// A host that wants bytes of a range, and its one rank that does, or kShared.
  struct Taker {
    int64_t host;
    int64_t rank;
    uint64_t bytes;
  };

  /// Collective. `host_wants` are those of this host, each owned by a rank of it.
  ClusterWants(ClusterLink& link, const WantSource& host_wants, const ReadPolicy& policy);

  /// An owner is a rank of the cluster.
  WantSource source() const;
  std::vector<Taker> takers_of(Range range) const;
  /// The runs of `range` that a host wants, in order.
  void for_each_run(int64_t host, Range range, const std::function<void(Range)>& visit) const;
  /// The position of a rank of the cluster within this host, or kShared.
  int64_t local_rank(int64_t owner) const;

  /// The rank of the cluster that makes a read which these several hosts want. Every rank must ask
  /// for the same reads in the same order.
  int64_t choose_reader(Range read, int64_t owner, const std::vector<Taker>& takers);

 private:
  struct HostWant {
    Want want;
    int64_t host;

    Range extent() const { return want.extent(); }
  };
  struct Turns {
    uint64_t bytes_read = 0;
    size_t next_reader = 0;
  };

  const ClusterLink& link_;
  RangeIndex<HostWant> wants_;
  std::vector<Turns> turns_;  ///< Of each host.
};

}  // namespace headrace::loading
