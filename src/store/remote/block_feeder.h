#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "store/block_source.h"
#include "store/http/message.h"

namespace headrace::remote {

/// Carries a source's blocks from the thread that writes to the requests that send them. An attempt
/// holds a few blocks, however long its part is, and pauses when it has none.
///
/// It cannot deadlock. An attempt that holds a block waits only for its socket, and gives its
/// blocks back as they drain or when it is dropped. An attempt that is paused holds none. The
/// source never waits for an attempt. Each attempt is held to its share, so a stalled one starves
/// no other.
class BlockFeeder {
 public:
  /// `on_work` is called on a transport thread when `feed` may have something to do.
  BlockFeeder(BlockSource& source, size_t wanted_parts, std::function<void()> on_work);

  /// How many parts at once the memory can keep busy.
  size_t max_parts() const { return max_parts_; }
  /// A range of the source. The feeder must outlive its readers.
  std::shared_ptr<http::Body> body(uint64_t offset, uint64_t size);
  /// Fills one batch of blocks, for the earliest parts first. False if none was wanted.
  bool feed();

 private:
  class RangeBody;
  class Reader;

  struct Block {
    std::byte* memory = nullptr;
    std::vector<Bytes> pieces;
  };

  /// One attempt's blocks.
  struct Stream {
    uint64_t next = 0;  ///< The first byte not yet placed; only `feed` uses it.
    uint64_t end = 0;
    std::deque<Block> ready;
    size_t held = 0;  ///< Being filled, ready or being sent.
    Wake wake;        ///< Set while the attempt is paused.
    bool closed = false;
  };

  /// Null if the stream has its share, or no block is free.
  std::byte* take_block(Stream& stream);

  BlockSource& source_;
  const std::function<void()> on_work_;
  uint64_t block_bytes_ = 0;
  size_t max_parts_ = 0;
  size_t share_ = 0;

  std::mutex mutex_;
  std::vector<std::byte*> free_;
  std::multimap<uint64_t, std::shared_ptr<Stream>> streams_;  ///< By where they start.
};

}  // namespace headrace::remote
