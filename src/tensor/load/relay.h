#pragma once

#include <array>
#include <deque>
#include <vector>

#include "base/buffer.h"
#include "tensor/load/cluster_wants.h"
#include "tensor/load/delivery.h"

namespace headrace::loading {

/// Sends full blocks to the other hosts that want them, just the bytes that each wants. There one
/// rank receives them, and a thread of its own, the forwarder, delivers them as if from the store.
///
/// It works in rounds. In each, every rank offers the blocks that it happens to have, all derive
/// from the offers what fits, and one collective moves that.
class Relay {
 public:
  /// `local` leads to the ranks of this host.
  Relay(ClusterLink& link, const ClusterWants& wants, const Routes& local, const Budget& budget,
        Job& job);

  /// Whether another host wants some of `range`.
  bool wants(Range range) const;
  /// Releases the shared block once it has been sent. Never waits.
  void send(std::byte* block, Range range);
  /// Says that no more blocks will come.
  void close();
  /// Collective; returns once every rank has closed and sent all.
  void run();

 private:
  struct Offer {
    uint64_t room;  ///< How much the rank can receive.
    uint64_t closed;
    uint64_t count;
    std::array<Range, 60> blocks;
  };
  /// What this rank does in one round.
  struct Round {
    /// For each of its first blocks, the ranks that get some of it.
    std::vector<std::vector<ClusterWants::Taker>> sent;
    std::vector<std::vector<Range>> received;  ///< From each rank.
    std::vector<uint64_t> send_sizes;
    std::vector<uint64_t> receive_sizes;
    bool moves = false;  ///< Whether any rank sends.
  };
  struct Arrival {
    std::byte* buffer;
    std::vector<std::vector<Range>> blocks;
  };

  Offer make_offer();
  Round agree_on(std::vector<Offer> offers, size_t first_sender) const;
  Bytes pack(const Round& round);
  void exchange(Round round);
  void forward();

  ClusterLink& link_;
  const ClusterWants& wants_;
  const Routes local_;
  Job& job_;
  const uint64_t round_bytes_;
  /// So many blocks are worth a round without waiting for more.
  const size_t enough_blocks_;
  const Buffer buffers_;
  Inbox<Arrival> arrivals_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<std::byte*, Range>> waiting_;
  std::vector<std::byte*> free_buffers_;
  bool closed_ = false;
};

}  // namespace headrace::loading
