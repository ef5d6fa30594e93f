#include "wiretap.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

namespace headrace::test {

Wiretap::Wiretap(int server_port, std::function<Verdict(std::string&)> on_sent)
    : on_sent_(std::move(on_sent)) {
  listen(listener_.socket.get(), SOMAXCONN);
  acceptor_ = std::jthread([this, server_port] {
    std::vector<FileDescriptor> clients;
    std::vector<std::jthread> threads;
    while (FileDescriptor client{accept4(listener_.socket.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
      threads.emplace_back([this, server_port, fd = client.get()] {
        relay(fd, server_port);
        shutdown(fd, SHUT_RDWR);
      });
      clients.push_back(std::move(client));
    }
    for (const FileDescriptor& client : clients) shutdown(client.get(), SHUT_RDWR);
  });
}

Wiretap::~Wiretap() { shutdown(listener_.socket.get(), SHUT_RDWR); }

std::string Wiretap::url() const { return fmt::format("http://127.0.0.1:{}", listener_.port); }

void Wiretap::relay(int client, int server_port) const {
  const FileDescriptor server(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{AF_INET, htons(server_port), {htonl(INADDR_LOOPBACK)}};
  if (connect(server.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return;
  std::array<pollfd, 2> ends{{{client, POLLIN}, {server.get(), POLLIN}}};
  std::array<char, 256 * kKiB> block{};
  bool loses_reply = false;
  while (poll(ends.data(), ends.size(), -1) > 0) {
    const bool from_client = ends[0].revents != 0;
    const ssize_t count = recv(from_client ? client : server.get(), block.data(), block.size(), 0);
    if (count <= 0 || (loses_reply && !from_client)) return;
    std::string bytes(block.data(), count);
    if (from_client && on_sent_(bytes) == kLoseReply) loses_reply = true;
    send(from_client ? server.get() : client, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
}

}  // namespace headrace::test
