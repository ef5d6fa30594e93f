#pragma once

#include "tensor/load/host_ring.h"

namespace headrace::loading {

/// Takes the bytes of one read to everyone on this host who wants them: straight to this rank's
/// destinations, and through the ring to the others. Bytes that nobody wants may be skipped.
class Delivery final : public Receiver {
 public:
  /// Waits until there is room for the whole read. A rank that is alone has no `ring`.
  Delivery(Range read, Destinations& destinations, HostRing* ring, Job& job);

  MutableBytes destination(Address address) override;
  void write(Address address, Bytes bytes) override;
  /// Must follow the last write if bytes were skipped.
  void flush();
  /// How much this rank's own destinations took.
  uint64_t bytes_kept() const { return bytes_kept_; }

 private:
  /// The place of `address` in the current block.
  std::byte* in_slot(Address address);

  Destinations& destinations_;
  HostRing* ring_;
  std::vector<Block> blocks_;
  size_t current_ = 0;
  std::byte* slot_ = nullptr;
  uint64_t bytes_kept_ = 0;
};

}  // namespace headrace::loading
