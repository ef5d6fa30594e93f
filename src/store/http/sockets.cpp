#include "store/http/sockets.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <unordered_set>

#include "store/descriptor_budget.h"

namespace headrace::http {
namespace {

struct OpenSockets {
  std::mutex mutex;
  std::unordered_set<int> all;
};

// Never destroyed, since the loops outlive `main`.
OpenSockets* const open_sockets = new OpenSockets;

}  // namespace

int open_counted_socket(int family, int type, int protocol) {
  const size_t allowed = DescriptorBudget::current().sockets;
  const std::lock_guard lock(open_sockets->mutex);
  if (open_sockets->all.size() >= allowed) {
    errno = EMFILE;
    return -1;
  }
  const int opened = socket(family, type | SOCK_CLOEXEC, protocol);
  if (opened >= 0) open_sockets->all.insert(opened);
  return opened;
}

int close_counted_socket(int socket) {
  const std::lock_guard lock(open_sockets->mutex);
  open_sockets->all.erase(socket);
  return close(socket);
}

void close_inherited_sockets() {
  for (const int socket : open_sockets->all) close(socket);
  open_sockets->all.clear();
}

}  // namespace headrace::http
