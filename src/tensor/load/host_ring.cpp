#include "tensor/load/host_ring.h"

namespace headrace::loading {

HostRing::HostRing(HostLink& link, const RangeIndex<Want>& wants, Destinations& destinations,
                   const ReadPolicy& policy, Job& job)
    : link_(link),
      wants_(wants),
      destinations_(destinations),
      job_(job),
      block_bytes_(policy.block_bytes),
      unreserved_(policy.ring_bytes / policy.block_bytes),
      consumers_left_(unreserved_) {
  for (uint64_t slot = unreserved_; slot-- > 0;) free_slots_.push_back(slot);
  link.listen(
      [this](int sender, std::string_view note) { receive(sender, decode_one<Note>(note)); });
}

std::vector<Block> HostRing::reserve(Range read) {
  std::vector<Block> blocks;
  for (Address begin = read.begin; begin < read.end; begin += block_bytes_) {
    const Range part{begin, std::min(begin + block_bytes_, read.end)};
    Block block{{part.end, part.begin}};
    wants_.for_each_overlapping(part, [&](const Want& want) {
      if (want.owner == link_.rank() || want.footprint.bytes_in(part) == 0) return;
      block.range.begin = std::min(block.range.begin, std::max(want.extent().begin, part.begin));
      block.range.end = std::max(block.range.end, std::min(want.extent().end, part.end));
      if (std::ranges::find(block.consumers, want.owner) == block.consumers.end()) {
        block.consumers.push_back(static_cast<int>(want.owner));
      }
    });
    if (!block.consumers.empty()) blocks.push_back(std::move(block));
  }
  const auto lock = job_.wait([&] { return unreserved_ >= blocks.size(); });
  unreserved_ -= blocks.size();
  return blocks;
}

std::byte* HostRing::take_slot() {
  const std::lock_guard lock(mutex_);
  const uint64_t slot = free_slots_.back();
  free_slots_.pop_back();
  return link_.memory(link_.rank()) + slot * block_bytes_;
}

void HostRing::publish(const std::byte* slot, const Block& block) {
  const Note note{(slot - link_.memory(link_.rank())) / block_bytes_, block.range};
  {
    const std::lock_guard lock(mutex_);
    consumers_left_[note.slot] = block.consumers.size();
  }
  for (const int consumer : block.consumers) link_.send_note(consumer, encode_one(note));
}

void HostRing::resume() {
  std::vector<std::pair<int, Note>> notes;
  {
    const std::lock_guard lock(mutex_);
    notes.swap(waiting_);
  }
  for (const auto& [sender, note] : notes) receive(sender, note);
}

void HostRing::receive(int sender, const Note& note) {
  std::unique_lock lock(mutex_);
  if (note.range.size() == 0) {
    if (--consumers_left_[note.slot] > 0) return;
    free_slots_.push_back(note.slot);
    lock.unlock();
    job_.update([&] { ++unreserved_; });
  } else if (destinations_.accepts(note.range)) {
    lock.unlock();
    const Bytes bytes(link_.memory(sender) + note.slot * block_bytes_, note.range.size());
    bytes_received_ += destinations_.write(note.range.begin, bytes);
    link_.send_note(sender, encode_one(Note{note.slot}));
  } else {
    waiting_.emplace_back(sender, note);
  }
}

}  // namespace headrace::loading
