#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "base/checksum.h"

namespace headrace::serve {

/// The CRCs of some bytes.
struct Checksums {
  Checksum crc32c{CrcKind::kCrc32c};
  std::optional<Checksum> other;  ///< Of the kind that the client chose, if that is another.

  void add(Bytes bytes);
  /// As `add` for `size` bytes that have these CRCs.
  void append(const Checksums& next, uint64_t size);
};

/// A client's own names and values.
using Metadata = std::map<std::string, std::string>;

/// What an upload leaves beside its bytes. A file that was put there in another way has none.
struct Attributes {
  std::optional<Checksums> checksums;
  Metadata metadata;
};

/// Keeps attributes on the file, so that they outlive the server, or in memory where the file
/// system takes none. They hold for one `generation` of the file only. Thread-safe.
class AttributeKeeper {
 public:
  void set(int file, uint64_t generation, const Attributes& attributes);
  Attributes get(int file, uint64_t generation) const;
  void forget(uint64_t generation);

 private:
  mutable std::mutex mutex_;
  std::map<uint64_t, Attributes> in_memory_;
};

}  // namespace headrace::serve
