#pragma once

#include <vector>

#include "store/store.h"

namespace headrace {

/// An object whose bytes are produced a block at a time, just before they are sent. It is used by
/// one thread, must outlive the writer, and gives the same bytes each time that it is asked.
class BlockSource {
 public:
  static constexpr uint64_t kMinMemoryBytes = 8 * kKiB;

  virtual ~BlockSource() = default;

  virtual uint64_t size() const = 0;
  /// What the writer cuts its blocks from; at least kMinMemoryBytes.
  virtual MutableBytes memory() const = 0;
  /// Adds to `pieces`, none empty, where the bytes from `offset` will lie after the next `fill`: in
  /// `block`, or in memory that lasts as long as the source. Returns their number, from 1 to
  /// `max_length`.
  virtual uint64_t place(uint64_t offset, uint64_t max_length, MutableBytes block,
                         std::vector<Bytes>& pieces) = 0;
  /// Produces all that has been placed since the last time.
  virtual void fill() = 0;
};

/// Appends all of `source`, asking for each byte once and in order. The writer's limit on bytes in
/// flight should be half of the source's memory. Where that is less than a part, more is taken.
void append_in_order(ObjectWriter& writer, BlockSource& source);

}  // namespace headrace
