#pragma once

#include <memory>
#include <stop_token>
#include <vector>

#include "base/file.h"
#include "tensor/load.h"

namespace headrace::loading {

/// One rank of a host, as another sees it.
struct Member {
  FileDescriptor socket;              ///< None for the rank itself.
  std::shared_ptr<std::byte> memory;  ///< Only its own rank may write to it.
};

/// Connects the ranks of a host to each other, and gives each `memory_bytes` of shared memory, of
/// which only the touched pages exist. Sockets are abstract and the memory is a memfd: neither has
/// a file, so nothing outlives the processes and /dev/shm plays no part. Only processes of the same
/// user are admitted.
std::vector<Member> join_host(const HostGroup& group, uint64_t memory_bytes,
                              const std::stop_token& stop);

}  // namespace headrace::loading
