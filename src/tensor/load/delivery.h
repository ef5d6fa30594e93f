#pragma once

#include "tensor/load/shared_blocks.h"

namespace headrace::loading {

class Relay;

/// Where a rank can send stored bytes.
struct Routes {
  Destinations& destinations;
  SharedBlocks* shared = nullptr;  ///< Null for a rank that shares with nobody.
  Relay* relay = nullptr;          ///< Null unless the bytes may have to go to other hosts.
};

/// Takes the bytes of one range, in rising order, to everyone who wants them. It goes through the
/// range a stretch at a time, and holds one block for the stretch: a shared block if others want
/// some of it, else a staging block if this rank stages some, else none.
class Delivery {
 public:
  Delivery(Range range, const Routes& routes) : end_(range.end), routes_(routes) {}

  /// How many bytes from `address` on `write` can take. Zero means that a read must pause until
  /// `wake` is called; without a `wake` it waits instead.
  uint64_t room(Address address, const Wake* wake);
  /// Where the bytes from `address` on belong, if that is one run of memory.
  MutableBytes destination(Address address) const;
  void write(Address address, Bytes bytes);

  /// Waits for room as it writes. Bytes that nobody wants may be skipped, if `flush` follows.
  void put(Address address, Bytes bytes);
  void flush();

 private:
  void plan_stretch(Address address);

  const Address end_;
  const Routes routes_;

  std::optional<Range> stretch_;
  bool has_room_ = false;
  std::optional<Share> share_;
  bool relayed_ = false;
  std::byte* shared_block_ = nullptr;
  Parcel parcel_;
};

}  // namespace headrace::loading
