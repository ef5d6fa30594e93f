#include "tensor/load/delivery.h"

#include <cstring>

namespace headrace::loading {

Delivery::Delivery(Range read, Destinations& destinations, HostRing* ring, Job& job)
    : destinations_(destinations), ring_(ring) {
  job.wait([&] { return destinations.accepts(read); });
  if (ring != nullptr) blocks_ = ring->reserve(read);
}

MutableBytes Delivery::destination(Address address) {
  if (current_ == blocks_.size() || address < blocks_[current_].range.begin) {
    return destinations_.run_at(address);
  }
  return {in_slot(address), blocks_[current_].range.end - address};
}

void Delivery::write(Address address, Bytes bytes) {
  // First, since `bytes` may lie in a slot, which is reused once it has been published.
  bytes_kept_ += destinations_.write(address, bytes);
  const Address end = address + bytes.size();
  while (current_ < blocks_.size() && blocks_[current_].range.begin < end) {
    const Range block = blocks_[current_].range;
    const Range part{std::max(address, block.begin), std::min(end, block.end)};
    if (part.begin < part.end) {
      const std::byte* from = bytes.data() + (part.begin - address);
      std::byte* to = in_slot(part.begin);
      if (to != from) std::memcpy(to, from, part.size());
    }
    if (end < block.end) break;
    flush();
  }
}

void Delivery::flush() {
  if (current_ < blocks_.size()) ring_->publish(std::exchange(slot_, nullptr), blocks_[current_++]);
}

std::byte* Delivery::in_slot(Address address) {
  if (slot_ == nullptr) slot_ = ring_->take_slot();
  return slot_ + (address - blocks_[current_].range.begin);
}

}  // namespace headrace::loading
