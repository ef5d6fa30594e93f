#include "tensor/load/relay.h"

#include <cstring>
#include <numeric>

namespace headrace::loading {
namespace {

/// Keeps a read in one piece of memory.
class Fetcher final : public Receiver {
 public:
  Fetcher(Range range, std::byte* data, std::atomic<uint64_t>& missing)
      : range_(range), data_(data), missing_(missing) {}

  MutableBytes destination(Address address) override {
    return {data_ + (address - range_.begin), range_.end - address};
  }
  void write(Address address, Bytes bytes) override {
    std::byte* to = destination(address).data();
    if (to != bytes.data()) std::memcpy(to, bytes.data(), bytes.size());
    missing_ -= bytes.size();
  }

 private:
  Range range_;
  std::byte* data_;
  std::atomic<uint64_t>& missing_;
};

/// Makes `buffer` hold parts of these sizes, and returns where each starts.
std::vector<std::byte*> divide(Buffer& buffer, const std::vector<uint64_t>& sizes, uint64_t usual) {
  const uint64_t total = std::reduce(sizes.begin(), sizes.end());
  if (buffer.size() < std::max(total, usual)) buffer = Buffer(std::max(total, usual));
  std::vector<std::byte*> starts{buffer.data()};
  for (const uint64_t size : sizes) starts.push_back(starts.back() + size);
  return starts;
}

}  // namespace

Relay::Relay(ClusterLink& link, const WantSource& host_wants, const Checkpoint& checkpoint,
             const ReadPolicy& policy, Job& job)
    : link_(link),
      checkpoint_(checkpoint),
      policy_(policy),
      job_(job),
      turns_(link.hosts().size()) {
  // The ranks of a host all know its wants, and each announces a share of them.
  const std::vector<int>& ranks = link.hosts()[link.host()];
  std::vector<HostWant> wants;
  size_t count = 0;
  unite_wants(host_wants, policy, [&](const Span& span) {
    if (ranks[count++ % ranks.size()] != link.rank()) return;
    wants.push_back(
        {{span.footprint, span.owner == kShared ? kShared : ranks[span.owner]}, link.host()});
  });
  const std::vector<std::string> all = link.all_gather(encode<HostWant>(wants));
  wants.clear();
  for (const std::string& message : all) {
    for (const HostWant& want : decode<HostWant>(message)) wants.push_back(want);
  }
  wants_ = RangeIndex(std::move(wants));
}

WantSource Relay::wants() const {
  return [this](const std::function<void(const Want&)>& visit) {
    for (const HostWant& each : wants_.items()) visit(each.want);
  };
}

int64_t Relay::local_rank(int64_t owner) const {
  const std::vector<int>& ranks = link_.hosts()[link_.host()];
  const auto found = std::ranges::find(ranks, owner);
  return found == ranks.end() ? kShared : found - ranks.begin();
}

std::vector<Relay::Taker> Relay::takers_of(Range read) const {
  std::vector<Taker> takers;
  wants_.for_each_overlapping(read, [&](const HostWant& each) {
    const uint64_t bytes = each.want.footprint.bytes_in(read);
    if (bytes == 0) return;
    const auto taker = std::ranges::find(takers, each.host, &Taker::host);
    if (taker == takers.end()) return takers.push_back({each.host, each.want.owner, bytes});
    taker->bytes += bytes;
    if (taker->rank != each.want.owner) taker->rank = kShared;
  });
  return takers;
}

void Relay::add(Range read, int64_t owner) {
  std::vector<Taker> takers = takers_of(read);
  auto source = std::ranges::min_element(
      takers, {}, [&](const Taker& taker) { return turns_[taker.host].bytes_fetched; });
  if (owner != kShared) source = std::ranges::max_element(takers, {}, &Taker::bytes);
  turns_[source->host].bytes_fetched += read.size();
  uint64_t sent = 0;
  for (Taker& taker : takers) {
    const bool reads = taker.host == source->host;
    size_t& turn = reads ? turns_[taker.host].next_reader : turns_[taker.host].next_taker;
    const std::vector<int>& ranks = link_.hosts()[taker.host];
    if (taker.rank == kShared) taker.rank = ranks[turn++ % ranks.size()];
    if (!reads) sent += taker.bytes;
  }
  const auto reader = static_cast<int>(source->rank);

  const uint64_t limit = policy_.round_bytes;
  const auto overflows = [&](const Taker& taker) {
    const Traffic& traffic = traffic_[taker.rank];
    return taker.rank == reader
               ? traffic.fetched + read.size() > limit || traffic.sent + sent > limit
               : traffic.received + taker.bytes > limit;
  };
  if (rounds_.empty() || std::ranges::any_of(takers, overflows)) {
    rounds_.emplace_back().begin = read.begin;
    traffic_.assign(link_.size(), {});
  }
  traffic_[reader].fetched += read.size();
  traffic_[reader].sent += sent;
  Round& round = rounds_.back();
  for (const Taker& taker : takers) {
    if (taker.rank != reader) traffic_[taker.rank].received += taker.bytes;
    if (taker.rank == link_.rank()) round.arrivals.push_back({read, reader, taker.bytes});
  }
  takers.erase(source);
  if (reader == link_.rank()) round.fetches.push_back({read, std::move(takers)});
}

void Relay::deliver(Range read, Destinations& destinations, HostRing* ring) {
  if (exchanged_ < rounds_.size() && rounds_[exchanged_].begin == read.begin) exchange();
  const std::vector<Arrival>& arrivals = rounds_[exchanged_ - 1].arrivals;
  if (next_arrival_ == arrivals.size() || arrivals[next_arrival_].range.begin != read.begin) return;

  const int reader = arrivals[next_arrival_++].reader;
  Delivery delivery(read, destinations, ring, job_);
  const auto take = [&](Range run) {
    delivery.write(run.begin, {unread_[reader], run.size()});
    unread_[reader] += run.size();
  };
  if (reader == link_.rank()) return take(read);
  for_each_run(link_.host(), read, take);
  delivery.flush();
  bytes_received_ += delivery.bytes_kept();
}

void Relay::for_each_run(int64_t host, Range read, const std::function<void(Range)>& visit) const {
  wants_.for_each_overlapping(read, [&](const HostWant& each) {
    if (each.host == host) each.want.footprint.for_each_run(read, visit);
  });
}

void Relay::start_fetches(size_t round) {
  Buffer& buffer = fetched_[round % fetched_.size()];
  if (buffer.size() == 0) buffer = Buffer(policy_.round_bytes);
  std::byte* next = buffer.data();
  std::atomic<uint64_t>& missing = rounds_[round].missing;
  for (const Fetch& fetch : rounds_[round].fetches) {
    missing += fetch.range.size();
    job_.start_read(checkpoint_, fetch.range, std::make_unique<Fetcher>(fetch.range, next, missing),
                    policy_.requests_in_flight);
    next += fetch.range.size();
  }
}

void Relay::exchange() {
  while (started_ < std::min(exchanged_ + fetched_.size(), rounds_.size()))
    start_fetches(started_++);
  const Round& round = rounds_[exchanged_];
  std::vector<uint64_t> send_sizes(link_.size());
  std::vector<uint64_t> receive_sizes(link_.size());
  for (const Fetch& fetch : round.fetches) {
    for (const Taker& taker : fetch.takers) send_sizes[taker.rank] += taker.bytes;
  }
  for (const Arrival& arrival : round.arrivals) {
    if (arrival.reader != link_.rank()) receive_sizes[arrival.reader] += arrival.bytes;
  }
  std::vector<std::byte*> to = divide(send_, send_sizes, policy_.round_bytes);
  const std::vector<std::byte*> from = divide(receive_, receive_sizes, policy_.round_bytes);
  const std::byte* fetched = fetched_[exchanged_ % fetched_.size()].data();
  unread_.assign(from.begin(), from.end());
  unread_[link_.rank()] = fetched;

  job_.wait([&] { return round.missing == 0; });
  for (const Fetch& fetch : round.fetches) {
    for (const Taker& taker : fetch.takers) {
      for_each_run(taker.host, fetch.range, [&](Range run) {
        std::memcpy(to[taker.rank], fetched + (run.begin - fetch.range.begin), run.size());
        to[taker.rank] += run.size();
      });
    }
    fetched += fetch.range.size();
  }
  link_.all_to_all({send_.data(), to.back()}, send_sizes, {receive_.data(), from.back()},
                   receive_sizes);
  ++exchanged_;
  next_arrival_ = 0;
}

}  // namespace headrace::loading
