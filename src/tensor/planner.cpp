#include "tensor/planner.h"

#include "base/error.h"
#include "base/units.h"
#include "store/distance.h"

namespace headrace {
namespace {

/// About how many bytes cost as much as one more request.
constexpr uint64_t kRemoteRequestCost = 512 * kKiB;
constexpr uint64_t kLocalRequestCost = 16 * kKiB;
/// A smaller piece is cheaper to get from the rank that reads its neighbour than from the store.
constexpr uint64_t kSmallPiece = 128 * kKiB;
constexpr int kLocalRequestsInFlight = 16;
/// At about 90 MB/s each, after 30 ms, they fill 100 Gbit/s with some to spare.
constexpr int kMostFarRequestsOfRank = 224;
/// Twice that keeps the link full while the slowest replies are awaited.
constexpr int kFarRequestsOfHost = 448;
/// So that one rank can still fill its share of the link when the others have little to read.
constexpr int kFewestFarRequestsOfRank = 32;
/// Large reads are cut at multiples of this, and so between elements.
constexpr uint64_t kCutAlignment = 64;
constexpr uint64_t kMinDefaultRead = kMiB;
constexpr uint64_t kMaxDefaultRead = 16 * kMiB;
/// Interleaved wants with no common pattern are listed run by run up to this many runs.
constexpr uint64_t kMaxListedRuns = 1 << 20;

uint64_t cut_unit(uint64_t read_size) { return read_size >= 64 * kKiB ? kCutAlignment : 1; }

uint64_t reads_of_run(uint64_t size, uint64_t read_size) {
  return ceil_div(size, read_size - read_size % cut_unit(read_size));
}

/// Widens `a` to cover `b`, which starts no earlier, and says whether it took in nothing else.
bool absorb(Footprint& a, const Footprint& b) {
  if (a.depth == 0 && b.end() <= a.end()) return true;
  if (a.levels == b.levels && b.begin <= a.begin + a.run) {
    Footprint wider{a.begin, std::max(a.run, b.begin - a.begin + b.run)};
    for (size_t i = 0; i < b.depth; ++i) wider.repeat(b.levels[i].count, b.levels[i].stride);
    const bool exact = wider.bytes() <= wider.run * b.runs() && (b.depth <= 1 || wider.depth > 0);
    a = wider;
    return exact;
  }
  a = {a.begin, std::max(a.end(), b.end()) - a.begin};
  return false;
}

/// Emits the exact union of interleaved wants, unless they have too many runs.
bool emit_run_by_run(const std::vector<Want>& wants, const Span& hull,
                     const std::function<void(const Span&)>& emit) {
  uint64_t count = 0;
  for (const Want& want : wants) count += want.footprint.runs();
  if (count > kMaxListedRuns) return false;
  std::vector<Range> runs;
  for (const Want& want : wants) {
    want.footprint.for_each_run(want.extent(), [&](Range run) { runs.push_back(run); });
  }
  std::ranges::sort(runs, {}, &Range::begin);
  Span span{{runs.front().begin}, hull.owner, 0, hull.exchanged};
  for (const Range& run : runs) {
    if (run.begin > span.footprint.end()) {
      emit(span);
      span = {{run.begin}, hull.owner};
    }
    span.footprint.run = std::max(span.footprint.run, run.end - span.footprint.begin);
    span.wanted += run.size();
  }
  emit(span);
  return true;
}

/// The widest gap that can be read through, with all narrower ones, within the over-read limit.
uint64_t affordable_gap(const WantSource& wants, const ReadPolicy& policy) {
  std::map<uint64_t, uint64_t> cost_of_gaps;
  uint64_t needed = 0;
  std::optional<Address> previous_end;
  unite_wants(wants, policy, [&](const Span& piece) {
    Footprint footprint = piece.footprint;
    needed += footprint.bytes();
    if (previous_end && object_of(*previous_end) == object_of(footprint.begin)) {
      cost_of_gaps[footprint.begin - *previous_end] += footprint.begin - *previous_end;
    }
    previous_end = footprint.end();
    for (uint64_t widest = 0; footprint.depth > 0;) {
      const uint64_t before = footprint.bytes();
      widest = std::max(widest, footprint.inner_gap());
      footprint.close_inner_gaps();
      cost_of_gaps[widest] += footprint.bytes() - before;
    }
  });

  double allowance = (*policy.options.over_read_limit - 1) * static_cast<double>(needed);
  uint64_t widest = 0;
  for (const auto& [gap, cost] : cost_of_gaps) {
    allowance -= static_cast<double>(cost);
    // A gap as long as a request saves none.
    if (allowance < 0 || gap >= policy.max_read) break;
    widest = gap;
  }
  return widest;
}

uint64_t max_gap(const WantSource& wants, const ReadPolicy& policy) {
  if (!policy.shape.store.ranges) return kMaxObjectBytes - 1;
  if (policy.options.over_read_limit) return affordable_gap(wants, policy);
  return std::min(policy.shape.store.remote ? kRemoteRequestCost : kLocalRequestCost,
                  policy.max_read / 2);
}

void check_options(const LoadOptions& options) {
  if (options.over_read_limit && !(*options.over_read_limit >= 1)) {
    fail(ErrorKind::kUsage, "over_read_limit is {}, but must be 1 (no over-reading) or more",
         *options.over_read_limit);
  }
  if (options.read_size == 0) fail(ErrorKind::kUsage, "read_size must be positive");
  if (options.requests_in_flight.value_or(1) < 1) {
    fail(ErrorKind::kUsage, "requests_in_flight must be positive");
  }
  if (options.memory_budget < kMiB) {
    fail(ErrorKind::kUsage, "memory_budget is {}, but must be at least 1 MiB",
         format_bytes(options.memory_budget));
  }
}

}  // namespace

ReadPolicy::ReadPolicy(const LoadOptions& options, const LoadShape& shape)
    : options(options), shape(shape) {
  check_options(options);
  const int near_for_host = shape.store.remote ? near_server_requests() : kLocalRequestsInFlight;
  const int near = std::max(near_for_host / shape.host_ranks, 2);
  const int far = std::clamp(kFarRequestsOfHost / shape.host_ranks, kFewestFarRequestsOfRank,
                             kMostFarRequestsOfRank);
  near_requests_in_flight = options.requests_in_flight.value_or(near);
  requests_in_flight = options.requests_in_flight.value_or(shape.store.remote ? far : near);
  max_read = shape.store.ranges ? options.read_size.value_or(kMaxDefaultRead) : kMaxObjectBytes;
}

uint64_t Runs::count_reads(uint64_t read_size) const {
  uint64_t reads = 0;
  for (const auto& [size, count] : counts_) reads += count * reads_of_run(size, read_size);
  return reads;
}

uint64_t ReadPolicy::read_size(const Runs& runs) const {
  if (options.read_size || !shape.store.ranges) return max_read;
  // Equally many requests for each connection, so that none is left with a last one to do alone,
  // and a small load waits for the store's latency once. Some are spared for uneven ranks.
  const uint64_t ranks = uint64_t{1} * shape.host_ranks * shape.hosts;
  const uint64_t connections = (requests_in_flight - requests_in_flight / 16) * ranks;
  const uint64_t most = round_up(runs.count_reads(max_read), connections);
  uint64_t size = max_read;
  while (size * 31 / 32 >= kMinDefaultRead && runs.count_reads(size * 31 / 32) <= most) {
    size = size * 31 / 32;
  }
  return size;
}

void unite_wants(const WantSource& wants, const ReadPolicy& policy,
                 const std::function<void(const Span&)>& emit) {
  std::vector<Want> cluster;
  Span hull;
  bool exact = true;
  const auto flush = [&] {
    if (cluster.empty()) return;
    if (hull.owner == kShared) hull.exchanged = hull.wanted - hull.wanted / cluster.size();
    if (exact || !policy.options.over_read_limit || !emit_run_by_run(cluster, hull, emit))
      emit(hull);
    cluster.clear();
  };
  wants([&](const Want& want) {
    if (want.footprint.begin >= hull.footprint.end()) flush();
    if (cluster.empty()) {
      hull = {want.footprint, want.owner};
      exact = true;
    } else {
      exact = absorb(hull.footprint, want.footprint) && exact;
      if (want.owner != hull.owner) hull.owner = kShared;
    }
    hull.wanted += want.footprint.bytes();
    cluster.push_back(want);
  });
  flush();
}

void plan_spans(const WantSource& wants, const ReadPolicy& policy,
                const std::function<void(const Span&)>& emit) {
  const uint64_t gap = max_gap(wants, policy);
  std::optional<Span> open;
  unite_wants(wants, policy, [&](Span piece) {
    Footprint& next = piece.footprint;
    while (next.depth > 0 && next.inner_gap() <= gap) next.close_inner_gaps();
    const bool near = open && open->footprint.depth == 0 && next.depth == 0 &&
                      next.begin - open->footprint.end() <= gap;
    if (!near ||
        (open->owner != piece.owner && std::min(open->footprint.run, next.run) >= kSmallPiece)) {
      if (open) emit(*open);
      open = piece;
      return;
    }
    if (open->owner != piece.owner) {
      Span& smaller = next.run < open->footprint.run ? piece : *open;
      if (smaller.owner != kShared) smaller.exchanged = smaller.wanted;
      if (open->footprint.run < kSmallPiece) {
        open->owner = next.run < kSmallPiece ? kShared : piece.owner;
      }
    }
    open->footprint.run = next.end() - open->footprint.begin;
    open->wanted += piece.wanted;
    open->exchanged += piece.exchanged;
  });
  if (open) emit(*open);
}

void for_each_read(const Span& span, uint64_t read_size, const std::function<void(Range)>& visit) {
  span.footprint.for_each_run(span.footprint.extent(), [&](Range run) {
    for (uint64_t left = reads_of_run(run.size(), read_size); left > 0; --left) {
      const uint64_t size = round_up(ceil_div(run.size(), left), cut_unit(read_size));
      const Address end = std::min(run.begin + size, run.end);
      visit({run.begin, end});
      run.begin = end;
    }
  });
}

}  // namespace headrace
