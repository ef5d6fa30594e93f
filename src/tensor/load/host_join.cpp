#include "tensor/load/host_join.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/digest.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/units.h"

namespace headrace::loading {
namespace {

constexpr int kProtocolVersion = 1;
constexpr int kStopPollMilliseconds = 50;

/// Travels with the descriptor of the sender's memory.
struct Greeting {
  int rank;
  int size;
  uint64_t memory_bytes;
};

struct GreetingMessage {
  GreetingMessage() = default;
  GreetingMessage(const GreetingMessage&) = delete;

  Greeting greeting{};
  iovec body{&greeting, sizeof greeting};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &body,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

std::shared_ptr<std::byte> map_memory(const FileDescriptor& file, uint64_t size, int protection) {
  void* data = mmap(nullptr, size, protection, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) fail_errno("shared memory", "map");
  return {static_cast<std::byte*>(data), [size](std::byte* mapping) { munmap(mapping, size); }};
}

FileDescriptor new_socket() {
  FileDescriptor created(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!created) fail_errno("a socket between ranks", "create");
  return created;
}

bool is_same_user(const FileDescriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

/// Each rank listens for those above it and connects to those below it.
class Joiner {
 public:
  Joiner(const HostGroup& group, uint64_t memory_bytes, const std::stop_token& stop)
      : group_(group),
        memory_bytes_(memory_bytes),
        stop_(stop),
        deadline_(monotonic_seconds() + group.timeout_seconds),
        memory_(memfd_create("headrace", MFD_CLOEXEC)),
        members_(group.size) {
    if (!memory_ || ftruncate(memory_.get(), static_cast<off_t>(memory_bytes)) != 0) {
      fail_errno("shared memory", "create");
    }
    members_[group.rank].memory = map_memory(memory_, memory_bytes, PROT_READ | PROT_WRITE);
  }

  std::vector<Member> join() && {
    const FileDescriptor listener = new_socket();
    if (call_with_address(bind, listener, group_.rank) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0) {
      fail_errno(fmt::format("the socket of rank {} of this host", group_.rank), "open");
    }
    std::vector<FileDescriptor> below;
    below.reserve(group_.rank);
    for (int rank = 0; rank < group_.rank; ++rank) greet(below.emplace_back(connect_to(rank)));
    for (int rank = group_.rank + 1; rank < group_.size; ++rank) {
      FileDescriptor socket = accept_from(listener);
      greet(socket);
      admit(std::move(socket));
    }
    for (FileDescriptor& socket : below) admit(std::move(socket));
    return std::move(members_);
  }

 private:
  int call_with_address(int (*call)(int, const sockaddr*, socklen_t), const FileDescriptor& socket,
                        int rank) const {
    const std::string name = fmt::format("headrace-{}-{:.32}-{}", kProtocolVersion,
                                         sha256_hex(bytes_of(group_.id)), rank);
    sockaddr_un address{.sun_family = AF_UNIX};
    name.copy(address.sun_path + 1, name.size());
    return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
                offsetof(sockaddr_un, sun_path) + 1 + name.size());
  }

  void check_patience() const {
    throw_if_stopped(stop_);
    if (monotonic_seconds() < deadline_) return;
    fail(ErrorKind::kUnavailable,
         "not all {} ranks of this host joined the load within {}; each must make the same call, "
         "as the same user and in the same network namespace",
         group_.size, format_seconds(group_.timeout_seconds));
  }

  void wait_until_readable(const FileDescriptor& socket) const {
    pollfd watched{socket.get(), POLLIN};
    while (poll(&watched, 1, kStopPollMilliseconds) <= 0) check_patience();
  }

  FileDescriptor connect_to(int rank) const {
    for (double pause = 0.0005;; pause = std::min(pause * 1.5, 0.02)) {
      FileDescriptor socket = new_socket();
      if (call_with_address(connect, socket, rank) == 0 && is_same_user(socket)) return socket;
      check_patience();
      sleep_for(pause, stop_);
    }
  }

  FileDescriptor accept_from(const FileDescriptor& listener) const {
    for (;; check_patience()) {
      wait_until_readable(listener);
      FileDescriptor socket(
          accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (!socket) fail_errno("a rank of this host", "accept");
      if (is_same_user(socket)) return socket;
    }
  }

  /// A failure to send shows as a missing answer.
  void greet(const FileDescriptor& socket) const {
    GreetingMessage message;
    message.greeting = {group_.rank, group_.size, memory_bytes_};
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    *rights = {
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    const int descriptor = memory_.get();
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    sendmsg(socket.get(), &message.header, MSG_NOSIGNAL);
  }

  void admit(FileDescriptor socket) {
    wait_until_readable(socket);
    GreetingMessage message;
    const ssize_t count = recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC);
    const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    if (count != sizeof(Greeting) || rights == nullptr) {
      fail(ErrorKind::kUnavailable, "a rank of this host stopped as the load began; see its log");
    }
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    const FileDescriptor memory(descriptor);
    const auto [rank, size, memory_bytes] = message.greeting;
    if (size != group_.size || members_.at(rank).memory) {
      fail(ErrorKind::kUsage, "the ranks of this host disagree: one is rank {} of {}, one {} of {}",
           group_.rank, group_.size, rank, size);
    }
    members_[rank] = {std::move(socket), map_memory(memory, memory_bytes, PROT_READ)};
  }

  const HostGroup& group_;
  const uint64_t memory_bytes_;
  const std::stop_token& stop_;
  const double deadline_;
  const FileDescriptor memory_;
  std::vector<Member> members_;
};

}  // namespace

std::vector<Member> join_host(const HostGroup& group, uint64_t memory_bytes,
                              const std::stop_token& stop) {
  if (group.rank < 0 || group.rank >= group.size) {
    fail(ErrorKind::kUsage, "a group of {} has no rank {}", group.size, group.rank);
  }
  return Joiner(group, memory_bytes, stop).join();
}

}  // namespace headrace::loading
