#include "tensor/load/delivery.h"

#include <cstring>

#include "tensor/load/relay.h"

namespace headrace::loading {

uint64_t Delivery::room(Address address, const Wake* wake) {
  if (stretch_ && address >= stretch_->end) flush();
  if (!stretch_) plan_stretch(address);
  if (!has_room_ && share_) {
    shared_block_ = routes_.shared->pool().take(wake);
    has_room_ = shared_block_ != nullptr;
  } else if (!has_room_) {
    has_room_ = routes_.destinations.staging().open(parcel_, wake);
  }
  return has_room_ ? stretch_->end - address : 0;
}

void Delivery::plan_stretch(Address address) {
  Range range{address, end_};
  if (routes_.shared != nullptr) {
    const Range block{address,
                      std::min(address + routes_.shared->pool().shape().block_bytes, end_)};
    Share share = routes_.shared->find_takers(block);
    relayed_ = routes_.relay != nullptr && routes_.relay->wants(block);
    if (relayed_) share.range = block;
    if (share.range.begin == address) {
      stretch_ = share.range;
      share_ = std::move(share);
      return;
    }
    range.end = share.range.begin;
  }
  parcel_ = routes_.destinations.staging().plan(range);
  stretch_ = parcel_.range;
}

MutableBytes Delivery::destination(Address address) const {
  if (share_) return {shared_block_ + (address - stretch_->begin), stretch_->end - address};
  const MutableBytes run = routes_.destinations.run_at(address);
  return run.empty() ? parcel_.run_at(address) : run;
}

void Delivery::write(Address address, Bytes bytes) {
  routes_.destinations.write(address, bytes);
  if (!share_) {
    parcel_.write(address, bytes);
  } else if (std::byte* to = destination(address).data(); to != bytes.data()) {
    std::memcpy(to, bytes.data(), bytes.size());
  }
  if (address + bytes.size() == stretch_->end) flush();
}

void Delivery::put(Address address, Bytes bytes) {
  while (!bytes.empty()) {
    const uint64_t size = std::min(room(address, nullptr), bytes.size());
    write(address, bytes.first(size));
    address += size;
    bytes = bytes.subspan(size);
  }
}

void Delivery::flush() {
  if (!stretch_) return;
  if (share_) {
    routes_.shared->publish(shared_block_, std::move(*share_), relayed_);
    if (relayed_) routes_.relay->send(shared_block_, *stretch_);
  } else {
    routes_.destinations.staging().send(std::exchange(parcel_, {}));
  }
  share_.reset();
  stretch_.reset();
  has_room_ = false;
}

}  // namespace headrace::loading
