#include "tensor/load/cluster_wants.h"

namespace headrace::loading {

ClusterWants::ClusterWants(ClusterLink& link, const WantSource& host_wants,
                           const ReadPolicy& policy)
    : link_(link), turns_(link.hosts().size()) {
  // The ranks of a host all know its wants, and each announces a share of them.
  const std::vector<int>& ranks = link.hosts()[link.host()];
  std::vector<HostWant> wants;
  size_t count = 0;
  unite_wants(host_wants, policy, [&](const Span& span) {
    if (ranks[count++ % ranks.size()] != link.rank()) return;
    wants.push_back(
        {{span.footprint, span.owner == kShared ? kShared : ranks[span.owner]}, link.host()});
  });
  wants_ = RangeIndex(gather_all<HostWant>(link, wants));
}

WantSource ClusterWants::source() const {
  return [this](const std::function<void(const Want&)>& visit) {
    for (const HostWant& each : wants_.items()) visit(each.want);
  };
}

std::vector<ClusterWants::Taker> ClusterWants::takers_of(Range range) const {
  std::vector<Taker> takers;
  wants_.for_each_overlapping(range, [&](const HostWant& each) {
    const uint64_t bytes = each.want.footprint.bytes_in(range);
    if (bytes == 0) return;
    const auto taker = std::ranges::find(takers, each.host, &Taker::host);
    if (taker == takers.end()) return takers.push_back({each.host, each.want.owner, bytes});
    taker->bytes += bytes;
    if (taker->rank != each.want.owner) taker->rank = kShared;
  });
  return takers;
}

void ClusterWants::for_each_run(int64_t host, Range range,
                                const std::function<void(Range)>& visit) const {
  wants_.for_each_overlapping(range, [&](const HostWant& each) {
    if (each.host == host) each.want.footprint.for_each_run(range, visit);
  });
}

int64_t ClusterWants::local_rank(int64_t owner) const {
  const std::vector<int>& ranks = link_.hosts()[link_.host()];
  const auto found = std::ranges::find(ranks, owner);
  return found == ranks.end() ? kShared : found - ranks.begin();
}

int64_t ClusterWants::choose_reader(Range read, int64_t owner, const std::vector<Taker>& takers) {
  const auto bytes_read = [&](const Taker& taker) { return turns_[taker.host].bytes_read; };
  const Taker& source = owner == kShared ? *std::ranges::min_element(takers, {}, bytes_read)
                                         : *std::ranges::max_element(takers, {}, &Taker::bytes);
  Turns& turns = turns_[source.host];
  turns.bytes_read += read.size();
  const std::vector<int>& ranks = link_.hosts()[source.host];
  return source.rank != kShared ? source.rank : ranks[turns.next_reader++ % ranks.size()];
}

}  // namespace headrace::loading
