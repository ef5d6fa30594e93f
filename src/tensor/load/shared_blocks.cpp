#include "tensor/load/shared_blocks.h"

#include "base/parallel.h"

namespace headrace::loading {
namespace {

/// Enough for a rank that wants every byte of a 100 Gbit/s link.
constexpr int kMostCopiers = 4;

}  // namespace

SharedBlocks::SharedBlocks(HostLink* link, const RangeIndex<Want>& wants,
                           Destinations& destinations, const PoolShape& shape, Job& job)
    : link_(link),
      rank_(link != nullptr ? link->rank() : 0),
      wants_(wants),
      destinations_(destinations),
      job_(job),
      unshared_(link != nullptr ? Buffer() : Buffer(shape.slab_bytes)),
      memory_(link != nullptr ? link->memory(rank_) : unshared_.data()),
      pool_(shape, job.io().stop),
      users_(shape.blocks()) {
  pool_.add_slab(memory_);
  if (link != nullptr) {
    link->listen([this](int sender, std::string_view message) {
      const auto note = decode_one<Note>(message);
      if (note.range.size() == 0) return release(memory_ + note.offset);
      notes_.push({sender, note});
    });
  }
  const int cores = available_cores() / (link != nullptr ? link->size() : 1);
  for (int i = std::clamp(cores / 2, 1, kMostCopiers); i > 0; --i) job.spawn([this] { copy(); });
}

Share SharedBlocks::find_takers(Range range) const {
  Share share{{range.end, range.begin}};
  wants_.for_each_overlapping(range, [&](const Want& want) {
    if (want.owner == rank_ || want.footprint.bytes_in(range) == 0) return;
    share.range.begin = std::min(share.range.begin, std::max(want.extent().begin, range.begin));
    share.range.end = std::max(share.range.end, std::min(want.extent().end, range.end));
    if (std::ranges::find(share.ranks, want.owner) == share.ranks.end()) {
      share.ranks.push_back(static_cast<int>(want.owner));
    }
  });
  return share;
}

void SharedBlocks::publish(std::byte* block, Share share, bool held) {
  if (destinations_.staging().wants(share.range)) share.ranks.push_back(rank_);
  users_of(block) = share.ranks.size() + (held ? 1 : 0);
  const Note note{static_cast<uint64_t>(block - memory_), share.range};
  for (const int rank : share.ranks) {
    if (rank == rank_) {
      notes_.push({rank_, note});
    } else {
      link_->send_note(rank, encode_one(note));
    }
  }
}

void SharedBlocks::release(std::byte* block) {
  if (--users_of(block) == 0) pool_.give_back(block);
}

std::atomic<size_t>& SharedBlocks::users_of(const std::byte* block) {
  return users_[(block - memory_) / pool_.shape().block_bytes];
}

void SharedBlocks::copy() {
  while (true) {
    const auto taken = notes_.take(1, job_.io().stop);
    if (taken.empty()) return;
    const auto [sender, note] = taken.front();
    const bool own = sender == rank_;
    std::byte* const block = (own ? memory_ : link_->memory(sender)) + note.offset;
    const Bytes bytes{block, note.range.size()};
    // A rank fills its own targets in place as the bytes arrive.
    if (!own) destinations_.write(note.range.begin, bytes);
    destinations_.staging().put(note.range.begin, bytes);
    if (own) {
      release(block);
    } else {
      link_->send_note(sender, encode_one(Note{note.offset}));
    }
  }
}

}  // namespace headrace::loading
