#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace headrace {

/// Numbers the bytes of all objects of a checkpoint in one line, with the objects far apart.
using Address = uint64_t;

inline constexpr int kOffsetBits = 44;
inline constexpr uint64_t kMaxObjectBytes = uint64_t{1} << (kOffsetBits - 1);
inline constexpr uint64_t kMaxObjects = uint64_t{1} << (63 - kOffsetBits);

inline Address address_of(uint32_t object, uint64_t offset) {
  return (Address{object} << kOffsetBits) + offset;
}
inline uint32_t object_of(Address address) { return address >> kOffsetBits; }
inline uint64_t offset_of(Address address) { return address % (Address{1} << kOffsetBits); }

/// From `begin` up to, not including, `end`.
struct Range {
  Address begin = 0;
  Address end = 0;

  uint64_t size() const { return end - begin; }
};

/// The stored bytes that a box touches: equal runs in rising order, repeated at nested strides.
/// It stays this small however many runs there are, and is plain data that ranks send each other.
/// A layout that is deeper, or whose repeats overlap, is described by a superset.
struct Footprint {
  struct Level {
    uint64_t count = 0;
    uint64_t stride = 0;
    bool operator==(const Level&) const = default;
  };

  Address begin = 0;
  uint64_t run = 0;
  uint64_t depth = 0;
  std::array<Level, 4> levels{};  ///< Innermost first.

  Address end() const;
  Range extent() const { return {begin, end()}; }
  uint64_t runs() const;
  uint64_t bytes() const { return run * runs(); }
  uint64_t bytes_in(Range range) const {
    return bytes_before(range.end) - bytes_before(range.begin);
  }

  /// Adds an outer level.
  void repeat(uint64_t count, uint64_t stride);
  /// Joins the runs of the innermost level, taking in the gaps between them.
  void close_inner_gaps();
  uint64_t inner_gap() const { return levels[0].stride - run; }

  /// Calls `visit(Range)` for the part of each run that lies in `range`.
  template <typename Visit>
  void for_each_run(Range range, const Visit& visit) const {
    const uint64_t last = bytes_before(range.end);
    for (uint64_t position = bytes_before(range.begin); position < last;) {
      const Address start = start_of_run(position / run) + position % run;
      const uint64_t size = std::min(run - position % run, last - position);
      visit(Range{start, start + size});
      position += size;
    }
  }

 private:
  uint64_t bytes_before(Address address) const;
  Address start_of_run(uint64_t index) const;
};

/// Finds the items that overlap a range. An item has an `extent()`.
template <typename Item>
class RangeIndex {
 public:
  RangeIndex() = default;
  explicit RangeIndex(std::vector<Item> items) : items_(std::move(items)) {
    std::stable_sort(items_.begin(), items_.end(), [](const Item& a, const Item& b) {
      return a.extent().begin < b.extent().begin;
    });
    Address reach = 0;
    for (const Item& item : items_) reach_.push_back(reach = std::max(reach, item.extent().end));
  }

  /// In order of their first byte.
  const std::vector<Item>& items() const { return items_; }

  template <typename Visit>
  void for_each_overlapping(Range range, const Visit& visit) const {
    size_t i = std::upper_bound(reach_.begin(), reach_.end(), range.begin) - reach_.begin();
    for (; i < items_.size(); ++i) {
      const Range extent = items_[i].extent();
      if (extent.begin >= range.end) break;
      if (extent.end > range.begin) visit(items_[i]);
    }
  }

 private:
  std::vector<Item> items_;
  std::vector<Address> reach_;  ///< The furthest end among the items up to each one.
};

}  // namespace headrace
