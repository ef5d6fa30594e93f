#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "tensor/load/host_join.h"
#include "tensor/load/job.h"
#include "tensor/load/peers.h"

namespace headrace::loading {

/// Messages between the ranks of a host, received on a thread of the link's own. A rank that fails,
/// dies or stays silent for the group's timeout fails the job of every other.
class HostLink final : public Peers {
 public:
  using Listener = std::function<void(int sender, std::string_view note)>;

  HostLink(const HostGroup& group, uint64_t memory_bytes, Job& job);
  ~HostLink() override { close(); }

  int rank() const override { return rank_; }
  std::vector<std::string> all_gather(std::string_view mine) override;
  void finish() override;
  void abort(const std::exception_ptr& error) noexcept override;

  int size() const { return static_cast<int>(peers_.size()); }
  std::byte* memory(int rank) const { return peers_[rank].member.memory.get(); }
  /// Must come before an `all_gather` that precedes the first note. The listener must not block.
  void listen(Listener listener);
  /// Never blocks.
  void send_note(int rank, std::string_view note) { send(rank, Kind::kNote, note); }
  /// Once this returns, the listener is not called again.
  void close();

 private:
  enum class Kind : uint64_t { kNote, kGathered, kFinished, kFailed, kAlive };
  struct Header {
    Kind kind;
    uint64_t size;
  };
  struct Peer {
    Member member;
    std::string inbox;
    bool closed = false;
    double silent_seconds = 0;
    // Under `outbox_mutex_`.
    std::string outbox;
    size_t sent = 0;
    // Under the job's lock.
    std::deque<std::string> gathered;
    bool finished = false;
  };

  void send(int rank, Kind kind, std::string_view body);
  void broadcast(Kind kind, std::string_view body);
  static void flush(Peer& peer);
  void serve(const std::stop_token& stop);
  void beat();
  void receive(int rank);
  void handle(int rank, Kind kind, std::string_view body);

  Job& job_;
  const int rank_;
  const double timeout_seconds_;
  const double beat_seconds_;
  std::vector<Peer> peers_;
  std::mutex outbox_mutex_;
  Listener listener_;  ///< Set under the job's lock, which is taken before each call.
  FileDescriptor wake_;
  std::jthread thread_;
};

}  // namespace headrace::loading
