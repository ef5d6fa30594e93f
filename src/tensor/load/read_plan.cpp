#include "tensor/load/read_plan.h"

namespace headrace::loading {

ReadPlan::ReadPlan(std::span<const Footprint> mine, Peers* host, ClusterLink* cluster,
                   const ReadPolicy& policy)
    : local_rank_(host != nullptr ? host->rank() : 0), cluster_(cluster) {
  const auto messages =
      host != nullptr ? host->all_gather(encode(mine)) : std::vector{std::string(encode(mine))};
  std::vector<Want> wants;
  for (int64_t rank = 0; rank < std::ssize(messages); ++rank) {
    for (const Footprint& each : decode<Footprint>(messages[rank])) wants.push_back({each, rank});
  }
  host_wants_ = RangeIndex(std::move(wants));
  bytes_assigned_.resize(messages.size());

  WantSource source = [&](const std::function<void(const Want&)>& visit) {
    std::ranges::for_each(host_wants_.items(), visit);
  };
  if (cluster != nullptr) source = cluster_wants_.emplace(*cluster, source, policy).source();
  Runs runs;
  plan_spans(source, policy, [&](const Span& span) {
    spans_.push_back(span);
    runs.add(span.footprint);
    total_bytes_ += span.footprint.bytes();
  });
  read_size_ = policy.read_size(runs);
  read_count_ = runs.count_reads(read_size_);
  relays_ = cluster != nullptr && std::ranges::any_of(spans_, [&](const Span& span) {
              return cluster_wants_->takers_of(span.footprint.extent()).size() > 1;
            });
}

double ReadPlan::shared_part() const {
  double shared = 0;
  for (const Span& span : spans_) {
    if (span.owner == kShared) shared += static_cast<double>(span.footprint.bytes());
  }
  return shared / static_cast<double>(std::max<uint64_t>(total_bytes_, 1));
}

uint64_t ReadPlan::for_each_own_read(const std::function<void(Range)>& visit) {
  uint64_t left_to_others = 0;
  for (const Span& span : spans_) {
    for_each_read(span, read_size_, [&](Range read) {
      visited_bytes_ += read.size();
      if (is_own(read, span.owner)) return visit(read);
      host_wants_.for_each_overlapping(read, [&](const Want& want) {
        if (want.owner == local_rank_) left_to_others += want.footprint.bytes_in(read);
      });
    });
  }
  return left_to_others;
}

bool ReadPlan::is_own(Range read, int64_t owner) {
  if (cluster_ == nullptr) return choose_local_reader(read, owner) == local_rank_;
  const std::vector<ClusterWants::Taker> takers = cluster_wants_->takers_of(read);
  if (takers.size() > 1)
    return cluster_wants_->choose_reader(read, owner, takers) == cluster_->rank();
  return choose_local_reader(read, cluster_wants_->local_rank(owner)) == local_rank_;
}

/// Its owner, else the rank with the least to read among those who want some of it. Unset if nobody
/// on this host does.
std::optional<int64_t> ReadPlan::choose_local_reader(Range read, int64_t owner) {
  std::optional<int64_t> reader;
  host_wants_.for_each_overlapping(read, [&](const Want& want) {
    if (reader == owner || want.footprint.bytes_in(read) == 0) return;
    if (!reader || want.owner == owner || bytes_assigned_[want.owner] < bytes_assigned_[*reader]) {
      reader = want.owner;
    }
  });
  if (reader && reader != owner) bytes_assigned_[*reader] += read.size();
  return reader;
}

}  // namespace headrace::loading
