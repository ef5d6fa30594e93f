#pragma once

#include <atomic>

#include "store/store.h"

namespace headrace {

struct FileCopyOptions {
  size_t blocks_ahead = 16;  ///< See `read_in_order`. The writer may hold as many again.
  /// Whether the bytes are checked against the source's checksum, and sent with one.
  bool verify = true;
  /// Whether a large local copy that was cut short goes on where it stopped.
  bool resume = false;
  std::atomic<uint64_t>* bytes_done = nullptr;  ///< Is added to, what was there already included.
};

/// Streams that version of `object` to `destination`, where it is complete or invisible.
ObjectInfo copy_file(Store& source, const ObjectInfo& object, const Location& destination,
                     const FileCopyOptions& options, const IoContext& io);

}  // namespace headrace
