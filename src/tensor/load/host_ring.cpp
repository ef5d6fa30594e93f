#include "tensor/load/host_ring.h"

#include <sys/mman.h>

namespace headrace::loading {

HostRing::HostRing(HostLink& link, const RangeIndex<Want>& wants, Destinations& destinations,
                   const ReadPolicy& policy, Job& job)
    : link_(link),
      wants_(wants),
      destinations_(destinations),
      job_(job),
      block_bytes_(policy.block_bytes),
      slots_(policy.ring_bytes / policy.block_bytes),
      kept_slots_(policy.kept_bytes / policy.block_bytes),
      consumers_left_(slots_) {
  for (uint64_t slot = 0; slot < slots_; ++slot) free_slots_.push(slot);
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
  if (blocks.empty()) return blocks;
  const auto lock =
      job_.wait([&] { return reserved_ == 0 || reserved_ + blocks.size() <= slot_limit_; });
  reserved_ += blocks.size();
  return blocks;
}

std::byte* HostRing::take_slot() {
  const std::lock_guard lock(mutex_);
  const uint64_t slot = free_slots_.top();
  free_slots_.pop();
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
    free_slots_.push(note.slot);
    lock.unlock();
    job_.update([&] { --reserved_; });
  } else if (destinations_.accepts(note.range)) {
    lock.unlock();
    std::byte* const slot = link_.memory(sender) + note.slot * block_bytes_;
    bytes_received_ += destinations_.write(note.range.begin, {slot, note.range.size()});
    link_.send_note(sender, encode_one(Note{note.slot}));
    if (note.slot >= kept_slots_) madvise(slot, block_bytes_, MADV_DONTNEED);
  } else {
    waiting_.emplace_back(sender, note);
  }
}

}  // namespace headrace::loading
