#pragma once

#include <map>

#include "base/checksum.h"

namespace headrace {

/// The CRC-32 of bytes that are seen in any order, some of them more than once.
class PartialCrc {
 public:
  void add(uint64_t offset, Bytes bytes);

  /// How many bytes from the start have all been seen.
  uint64_t known() const;
  /// The first byte after `known` that has been seen; `size` if there is none.
  uint64_t end_of_gap(uint64_t size) const;
  /// Of the `known` bytes.
  uint32_t value() const;

 private:
  struct Run {
    uint64_t end;
    Checksum checksum;
  };

  /// By where they begin. No two touch, and the first begins at 0, even if it is empty.
  std::map<uint64_t, Run> runs_{{0, Run{0, {CrcKind::kCrc32}}}};
};

}  // namespace headrace
