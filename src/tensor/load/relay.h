#pragma once

#include <array>
#include <vector>

#include "base/buffer.h"
#include "tensor/load/cluster_link.h"
#include "tensor/load/delivery.h"

namespace headrace::loading {

/// Reads that several hosts want. One rank fetches each, and sends every other host just the bytes
/// that it wants; there one rank receives them and delivers them as if they came from the store.
/// This happens in rounds of bounded size, while the reads of the next rounds are in flight.
class Relay {
 public:
  /// Collective. `host_wants` are those of this host, each owned by a rank of it.
  Relay(ClusterLink& link, const WantSource& host_wants, const Checkpoint& checkpoint,
        const ReadPolicy& policy, Job& job);

  /// The wants of all hosts. An owner is a rank of the cluster.
  WantSource wants() const;
  /// The position of a rank of the cluster within this host, or kShared.
  int64_t local_rank(int64_t owner) const;

  bool is_relayed(Range read) const { return takers_of(read).size() > 1; }
  /// Every rank adds all relayed reads, in order, before the first is delivered.
  void add(Range read, int64_t owner);
  /// Every rank calls this for the same reads in the same order. It is collective.
  void deliver(Range read, Destinations& destinations, HostRing* ring);
  uint64_t bytes_received() const { return bytes_received_; }

 private:
  struct HostWant {
    Want want;
    int64_t host;

    Range extent() const { return want.extent(); }
  };
  /// A host that wants bytes of a read, and the rank through which they enter it.
  struct Taker {
    int64_t host;
    int64_t rank;
    uint64_t bytes;
  };
  /// A read that this rank makes.
  struct Fetch {
    Range range;
    std::vector<Taker> takers;
  };
  /// A read whose bytes this rank brings to its host.
  struct Arrival {
    Range range;
    int reader;
    uint64_t bytes;
  };
  struct Round {
    Address begin = 0;
    std::vector<Fetch> fetches;
    std::vector<Arrival> arrivals;
    std::atomic<uint64_t> missing = 0;  ///< Of the fetches that have started.
  };
  struct Traffic {
    uint64_t fetched = 0;
    uint64_t sent = 0;
    uint64_t received = 0;
  };
  struct HostTurns {
    uint64_t bytes_fetched = 0;
    size_t next_reader = 0;
    size_t next_taker = 0;
  };

  std::vector<Taker> takers_of(Range read) const;
  void for_each_run(int64_t host, Range read, const std::function<void(Range)>& visit) const;
  void start_fetches(size_t round);
  void exchange();

  ClusterLink& link_;
  const Checkpoint& checkpoint_;
  const ReadPolicy& policy_;
  Job& job_;
  RangeIndex<HostWant> wants_;
  std::deque<Round> rounds_;
  std::vector<Traffic> traffic_;  ///< Of each rank, in the last round.
  std::vector<HostTurns> turns_;

  size_t started_ = 0;
  size_t exchanged_ = 0;
  std::array<Buffer, 3> fetched_;
  Buffer send_;
  Buffer receive_;
  size_t next_arrival_ = 0;
  std::vector<const std::byte*> unread_;  ///< For each reader, its next bytes of this round.
  uint64_t bytes_received_ = 0;
};

}  // namespace headrace::loading
