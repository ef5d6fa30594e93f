#pragma once

#include <deque>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "store/store.h"

namespace headrace {

struct Extent {
  uint64_t offset = 0;
  uint64_t length = 0;

  uint64_t end() const { return offset + length; }
};

struct ObjectExtent {
  const ObjectInfo* object = nullptr;
  Extent extent;  ///< Not empty.
};

/// Reads them all in parallel, with one request for those that lie close together.
std::vector<std::string> read_extents(Store& store, std::span<const ObjectExtent> extents,
                                      const IoContext& io);

/// Those parts of one object, or of one extent of it, that have been read so far.
class SparseObject {
 public:
  /// Offsets count from the start of `whole`, whose first bytes are `head`.
  SparseObject(Store& store, const ObjectExtent& whole, std::string head, IoContext io);
  /// An object that is in memory as a whole. `bytes` must outlive it.
  explicit SparseObject(Bytes bytes);

  uint64_t size() const { return whole_.extent.length; }
  /// Reads what is missing of `extents`, in one round trip. Throws kInvalidData past the end.
  void fetch(const std::vector<Extent>& extents);
  /// Fetches it if need be. The view lasts as long as this object.
  std::string_view at(Extent extent);
  /// What follows `offset` and has been read, which may be nothing.
  std::string_view held_from(uint64_t offset) const;

 private:
  std::optional<std::string_view> find(Extent extent) const;
  void add(uint64_t offset, std::string bytes);

  Store* store_ = nullptr;
  ObjectExtent whole_;
  IoContext io_;
  std::deque<std::string> buffers_;
  std::map<uint64_t, std::string_view> pieces_;  ///< By offset. None lies inside another.
};

}  // namespace headrace
