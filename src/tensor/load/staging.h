#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <shared_mutex>

#include "tensor/load/block_pool.h"
#include "tensor/load/element_order.h"
#include "tensor/load/inbox.h"
#include "tensor/load/job.h"
#include "tensor/strided_copy.h"

namespace headrace::loading {

/// What the staged targets take from one range of stored bytes: at most a block of tiles.
struct Parcel {
  struct Part {
    StridedCopy copy;
    uint64_t offset = 0;
    std::byte* aside = nullptr;  ///< If set, it goes there and not into the block.
  };

  /// `bytes` may already lie where `run_at` said.
  void write(Address address, Bytes bytes);
  MutableBytes run_at(Address address) const;

  Range range;
  std::vector<Part> parts;
  std::vector<std::pair<Tile, uint64_t>> tiles;  ///< Each with its offset.
  std::byte* block = nullptr;                    ///< Needed if there are tiles.
  uint64_t bytes_written = 0;
};

/// Packs the bytes of staged targets into blocks, in any order, and has threads of its own, the
/// stagers, give each full block to the TileSink.
class Staging {
 public:
  Staging(TileSink* sink, Job& job) : sink_(sink), job_(job) {}

  /// Returns null, or the row-major memory that the caller must fill for a piece that cannot be
  /// cut into tiles.
  std::byte* add(const Piece& piece, const TensorTarget& target, const StridedCopy& copy);
  bool empty() const { return entries_.items().empty() && added_.empty(); }
  /// Ends the adding.
  void start(const PoolShape& shape);

  bool wants(Range range) const;
  /// The parcel for the longest start of `range` that fits a block. No byte may be in two parcels.
  Parcel plan(Range range);
  /// Gives `parcel` its block, if it needs one. As `BlockPool::take`; false means pause.
  bool open(Parcel& parcel, const Wake* wake);
  /// Once all of its wanted bytes have been written.
  void send(Parcel parcel);
  /// All of the above for bytes that are at hand.
  void put(Address address, Bytes bytes);

  /// Waits until all parcels are committed, and commits what was set aside.
  void finish();

 private:
  struct Entry {
    Piece piece;
    Footprint footprint;
    ElementOrder order;
    /// Where the piece starts in its target, if it takes flat tiles.
    std::optional<int64_t> flat_start;

    Range extent() const { return footprint.extent(); }
  };
  /// As large and as aligned as any element.
  using Element = std::array<std::byte, 16>;

  uint64_t packed_size(Range range) const;
  void pack(const Entry& entry, int64_t first, int64_t last, uint64_t& used, Parcel& parcel) const;
  void set_aside(const Entry& entry, int64_t element, Parcel& parcel);
  static Tile tile_of(const Entry& entry, Box box, int64_t first, int64_t count);
  std::byte* allocate(uint64_t size);
  void commit(std::span<const Tile> tiles);
  void stage(bool allocates);
  void count(uint64_t bytes);

  TileSink* const sink_;
  Job& job_;
  std::vector<Entry> added_;
  RangeIndex<Entry> entries_;
  std::atomic<uint64_t> missing_ = 0;
  std::optional<BlockPool> pool_;
  Inbox<Parcel> full_;

  std::shared_mutex sink_mutex_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  std::vector<Tile> whole_pieces_;

  /// Elements that a range's end cuts in two, which happens only in files with odd offsets.
  std::mutex aside_mutex_;
  std::map<std::pair<const Entry*, int64_t>, Element> aside_;
};

}  // namespace headrace::loading
