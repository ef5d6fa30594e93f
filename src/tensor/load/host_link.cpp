#include "tensor/load/host_link.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/parallel.h"
#include "base/units.h"

namespace headrace::loading {
namespace {

/// How long a closing link tries to send its last words.
constexpr int kLingerMilliseconds = 1000;

}  // namespace

HostLink::HostLink(const HostGroup& group, uint64_t memory_bytes, Job& job)
    : job_(job),
      rank_(group.rank),
      timeout_seconds_(group.timeout_seconds),
      beat_seconds_(std::clamp(timeout_seconds_ / 8, 0.001, 1.0)),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!wake_) fail_errno("an event descriptor", "create");
  std::vector<Member> members = join_host(group, memory_bytes, job.io().stop);
  peers_ = std::vector<Peer>(members.size());
  for (size_t rank = 0; rank < members.size(); ++rank)
    peers_[rank].member = std::move(members[rank]);
  peers_[rank_].closed = true;
  thread_ = start_thread([this](const std::stop_token& stop) { serve(stop); });
}

std::vector<std::string> HostLink::all_gather(std::string_view mine) {
  broadcast(Kind::kGathered, mine);
  job_.update([&] { peers_[rank_].gathered.emplace_back(mine); });
  const auto lock = job_.wait([&] {
    return std::ranges::none_of(peers_, [](const Peer& peer) { return peer.gathered.empty(); });
  });
  std::vector<std::string> all;
  for (Peer& peer : peers_) {
    all.push_back(std::move(peer.gathered.front()));
    peer.gathered.pop_front();
  }
  return all;
}

void HostLink::finish() {
  broadcast(Kind::kFinished, {});
  job_.update([&] { peers_[rank_].finished = true; });
  job_.wait([&] { return std::ranges::all_of(peers_, &Peer::finished); });
}

void HostLink::abort(const std::exception_ptr& error) noexcept {
  broadcast(Kind::kFailed, encode_failure(error, fmt::format("local rank {}", rank_)));
}

void HostLink::listen(Listener listener) {
  job_.update([&] { listener_ = std::move(listener); });
}

void HostLink::close() {
  if (!thread_.joinable()) return;
  thread_.request_stop();
  eventfd_write(wake_.get(), 1);
  thread_.join();
}

void HostLink::send(int rank, Kind kind, std::string_view body) {
  const Header header{kind, body.size()};
  const std::lock_guard lock(outbox_mutex_);
  Peer& peer = peers_[rank];
  peer.outbox.append(encode_one(header)).append(body);
  flush(peer);
  if (!peer.outbox.empty()) eventfd_write(wake_.get(), 1);
}

void HostLink::broadcast(Kind kind, std::string_view body) {
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    if (rank != rank_) send(rank, kind, body);
  }
}

void HostLink::flush(Peer& peer) {
  while (peer.sent < peer.outbox.size()) {
    const ssize_t count = ::send(peer.member.socket.get(), peer.outbox.data() + peer.sent,
                                 peer.outbox.size() - peer.sent, MSG_NOSIGNAL);
    if (count < 0 && errno == EAGAIN) return;
    // The peer is gone, which `receive` reports once it has read the peer's last words.
    if (count < 0) break;
    peer.sent += count;
  }
  peer.outbox.clear();
  peer.sent = 0;
}

void HostLink::serve(const std::stop_token& stop) {
  std::vector<pollfd> watched(peers_.size() + 1, {wake_.get(), POLLIN});
  for (double next_beat = monotonic_seconds() + beat_seconds_;;) {
    const bool closing = stop.stop_requested();
    bool sending = false;
    {
      const std::lock_guard lock(outbox_mutex_);
      for (size_t rank = 0; rank < peers_.size(); ++rank) {
        Peer& peer = peers_[rank];
        flush(peer);
        sending = sending || !peer.outbox.empty();
        watched[rank] = {peer.closed ? -1 : peer.member.socket.get(),
                         static_cast<short>(peer.outbox.empty() ? POLLIN : POLLIN | POLLOUT)};
      }
    }
    if (closing && !sending) return;
    const int wait = closing ? kLingerMilliseconds : static_cast<int>(beat_seconds_ * 1000);
    if (poll(watched.data(), watched.size(), wait) == 0 && closing) return;
    eventfd_t wakes = 0;
    if (watched.back().revents != 0) eventfd_read(wake_.get(), &wakes);
    for (int rank = 0; rank < std::ssize(peers_); ++rank) {
      if ((watched[rank].revents & ~POLLOUT) != 0) receive(rank);
    }
    if (!closing && monotonic_seconds() >= next_beat) {
      beat();
      next_beat = monotonic_seconds() + beat_seconds_;
    }
  }
}

/// Silence is counted in this rank's own beats, so a job that was suspended whole goes on.
void HostLink::beat() {
  broadcast(Kind::kAlive, {});
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    Peer& peer = peers_[rank];
    if (peer.closed || peer.finished) continue;
    peer.silent_seconds += beat_seconds_;
    if (peer.silent_seconds <= timeout_seconds_) continue;
    peer.closed = true;
    job_.fail(std::make_exception_ptr(PeerError(
        ErrorKind::kUnavailable,
        fmt::format("local rank {} has not answered for {}, the group's timeout; it is stopped or "
                    "frozen",
                    rank, format_seconds(timeout_seconds_)))));
  }
}

void HostLink::receive(int rank) {
  Peer& peer = peers_[rank];
  std::array<char, 64 * kKiB> block;
  const ssize_t count = recv(peer.member.socket.get(), block.data(), block.size(), 0);
  if (count < 0 && errno == EAGAIN) return;
  if (count <= 0) {
    peer.closed = true;
    if (peer.finished) return;
    job_.fail(std::make_exception_ptr(
        PeerError(ErrorKind::kUnavailable,
                  fmt::format("local rank {} died during the load; see its log", rank))));
    return;
  }

  peer.silent_seconds = 0;
  std::string_view rest = peer.inbox.append(block.data(), count);
  while (rest.size() >= sizeof(Header)) {
    const auto header = decode_one<Header>(rest);
    if (rest.size() - sizeof header < header.size) break;
    const std::string_view body = rest.substr(sizeof header, header.size);
    rest.remove_prefix(sizeof header + header.size);
    try {
      handle(rank, header.kind, body);
    } catch (...) {
      job_.fail(std::current_exception());
    }
  }
  peer.inbox.erase(0, peer.inbox.size() - rest.size());
}

void HostLink::handle(int rank, Kind kind, std::string_view body) {
  switch (kind) {
    case Kind::kNote:
      job_.throw_if_failed();
      return listener_(rank, body);
    case Kind::kGathered:
      return job_.update([&] { peers_[rank].gathered.emplace_back(body); });
    case Kind::kFinished:
      return job_.update([&] { peers_[rank].finished = true; });
    case Kind::kFailed:
      throw decode_failure(body);
    case Kind::kAlive:
      return;
  }
}

}  // namespace headrace::loading
