#include "tensor/load/relay.h"

#include <chrono>
#include <cstring>
#include <numeric>

namespace headrace::loading {
namespace {

/// The longest that a rank with little to send, or no room, keeps the others from their round.
constexpr std::chrono::milliseconds kLongestWait{5};

}  // namespace

Relay::Relay(ClusterLink& link, const ClusterWants& wants, const Routes& local,
             const Budget& budget, Job& job)
    : link_(link),
      wants_(wants),
      local_(local),
      job_(job),
      round_bytes_(budget.round_bytes),
      enough_blocks_(std::clamp<size_t>(
          round_bytes_ / 2 / (link.hosts().size() - 1) / budget.shared.block_bytes, 1,
          std::min(Offer().blocks.size(), budget.shared.blocks() / 2))),
      buffers_(3 * round_bytes_),
      free_buffers_{buffers_.data() + round_bytes_, buffers_.data() + 2 * round_bytes_} {
  job.spawn([this] { forward(); });
}

bool Relay::wants(Range range) const {
  return std::ranges::any_of(wants_.takers_of(range), [&](const ClusterWants::Taker& taker) {
    return taker.host != link_.host();
  });
}

void Relay::send(std::byte* block, Range range) {
  const std::lock_guard lock(mutex_);
  waiting_.emplace_back(block, range);
  if (waiting_.size() == enough_blocks_) changed_.notify_one();
}

void Relay::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_one();
}

void Relay::run() {
  for (size_t turn = 0;; ++turn) {
    const Offer mine = make_offer();
    job_.throw_if_failed();
    std::vector<Offer> offers = gather_all<Offer>(link_, {&mine, 1});
    const auto is_done = [](const Offer& offer) { return offer.closed != 0 && offer.count == 0; };
    if (std::ranges::all_of(offers, is_done)) return;
    exchange(agree_on(std::move(offers), turn));
  }
}

Relay::Offer Relay::make_offer() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kLongestWait, [&] {
    return !free_buffers_.empty() && (closed_ || waiting_.size() >= enough_blocks_);
  });
  Offer offer{free_buffers_.empty() ? 0 : round_bytes_, closed_};
  offer.count = std::min(waiting_.size(), offer.blocks.size());
  for (size_t i = 0; i < offer.count; ++i) offer.blocks[i] = waiting_[i].second;
  return offer;
}

/// The ranks take turns, and each sends its blocks up to the first that does not fit.
Relay::Round Relay::agree_on(std::vector<Offer> offers, size_t first_sender) const {
  const size_t ranks = offers.size();
  const auto me = static_cast<size_t>(link_.rank());
  Round round{.received = std::vector<std::vector<Range>>(ranks),
              .send_sizes = std::vector<uint64_t>(ranks),
              .receive_sizes = std::vector<uint64_t>(ranks)};
  std::vector<uint64_t> sent(ranks);
  const auto room_of = [&](int64_t rank) { return offers[rank].room; };
  for (size_t position = 0; position < offers[0].blocks.size(); ++position) {
    for (size_t turn = 0; turn < ranks; ++turn) {
      const size_t sender = (first_sender + turn) % ranks;
      if (position >= offers[sender].count) continue;
      const Range block = offers[sender].blocks[position];
      std::vector<ClusterWants::Taker> takers = wants_.takers_of(block);
      std::erase_if(takers, [&](const auto& taker) { return taker.host == link_.host_of(sender); });
      bool fits = true;
      for (ClusterWants::Taker& taker : takers) {
        if (taker.rank == kShared)
          taker.rank = std::ranges::max(link_.hosts()[taker.host], {}, room_of);
        sent[sender] += taker.bytes;
        fits = fits && taker.bytes <= room_of(taker.rank) && sent[sender] <= round_bytes_;
      }
      if (!fits) {
        offers[sender].count = 0;
        continue;
      }
      round.moves = true;
      for (const ClusterWants::Taker& taker : takers) {
        offers[taker.rank].room -= taker.bytes;
        if (sender == me) round.send_sizes[taker.rank] += taker.bytes;
        if (taker.rank != link_.rank()) continue;
        round.received[sender].push_back(block);
        round.receive_sizes[sender] += taker.bytes;
      }
      if (sender == me) round.sent.push_back(std::move(takers));
    }
  }
  return round;
}

Bytes Relay::pack(const Round& round) {
  std::vector<std::byte*> to{buffers_.data()};
  for (const uint64_t size : round.send_sizes) to.push_back(to.back() + size);
  for (const std::vector<ClusterWants::Taker>& takers : round.sent) {
    std::unique_lock lock(mutex_);
    std::byte* const block = waiting_.front().first;
    const Range range = waiting_.front().second;
    waiting_.pop_front();
    lock.unlock();
    for (const ClusterWants::Taker& taker : takers) {
      wants_.for_each_run(taker.host, range, [&](Range run) {
        std::memcpy(to[taker.rank], block + (run.begin - range.begin), run.size());
        to[taker.rank] += run.size();
      });
    }
    local_.shared->release(block);
  }
  return {buffers_.data(), to.back()};
}

void Relay::exchange(Round round) {
  if (!round.moves) return;
  const uint64_t size = std::reduce(round.receive_sizes.begin(), round.receive_sizes.end());
  std::byte* buffer = buffers_.data();
  if (size > 0) {
    const std::lock_guard lock(mutex_);
    buffer = free_buffers_.back();
    free_buffers_.pop_back();
  }
  link_.all_to_all(pack(round), round.send_sizes, {buffer, size}, round.receive_sizes);
  if (size > 0) arrivals_.push({buffer, std::move(round.received)});
}

void Relay::forward() {
  while (true) {
    const std::vector<Arrival> taken = arrivals_.take(1, job_.io().stop);
    if (taken.empty()) return;
    const std::byte* next = taken.front().buffer;
    for (const std::vector<Range>& blocks : taken.front().blocks) {
      for (const Range block : blocks) {
        Delivery delivery(block, local_);
        wants_.for_each_run(link_.host(), block, [&](Range run) {
          delivery.put(run.begin, {std::exchange(next, next + run.size()), run.size()});
        });
        delivery.flush();
      }
    }
    const std::lock_guard lock(mutex_);
    free_buffers_.push_back(taken.front().buffer);
    changed_.notify_one();
  }
}

}  // namespace headrace::loading
