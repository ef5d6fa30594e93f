#include "tensor/plan_summary.h"

#include <map>
#include <set>
#include <tuple>

#include "base/error.h"
#include "tensor/planner.h"
#include "tensor/strided_copy.h"

namespace headrace {
namespace {

/// A chunk and how its tensor is cut, apart from where it is stored. A model with 90,000 tensors
/// has a few dozen, so the boxes of each are worked out only once.
struct Pattern {
  std::string_view name;  ///< Of a tensor that has it.
  const TensorSharding* sharding;
  StoredChunk chunk;  ///< At address zero.
  uint64_t uses = 0;
};

struct Placement {
  Range range;
  size_t pattern;
};

struct Layout {
  std::vector<Pattern> patterns;
  std::vector<Placement> placements;  ///< In order of address.
};

Layout lay_out(const TensorIndex& index, const ShardingSpec& spec) {
  Layout layout;
  std::map<std::tuple<DType, Shape, Shape, std::vector<std::vector<int>>, Box, Shape>, size_t>
      known;
  for (const auto& [name, sharding] : spec) {
    const auto tensor = index.tensors.find(name);
    if (tensor == index.tensors.end()) fail(ErrorKind::kNotFound, "no tensor named '{}'", name);
    for (const StoredChunk& stored : tensor->second.chunks) {
      if (element_count(stored.box.shape) == 0) continue;
      const StoredChunk chunk{.box = stored.box,
                              .strides = stored.archive_size == 0
                                             ? stored.strides
                                             : row_major_strides(stored.box.shape)};
      const auto [entry, fresh] =
          known.try_emplace({sharding.dtype, sharding.shape, sharding.mesh_shape, sharding.cuts,
                             chunk.box, chunk.strides},
                            layout.patterns.size());
      if (fresh) layout.patterns.push_back({name, &sharding, chunk});
      ++layout.patterns[entry->second].uses;
      const Address begin = address_of(stored.object, stored.offset);
      const uint64_t size =
          StridedCopy(chunk, sharding.dtype, chunk.box, chunk.strides).extent().end;
      layout.placements.push_back({{begin, begin + size}, entry->second});
    }
  }
  std::ranges::sort(layout.placements, {}, [](const Placement& each) { return each.range.begin; });
  return layout;
}

void sort_by_address(std::vector<Want>& wants) {
  std::ranges::sort(wants, {}, [](const Want& want) { return want.footprint.begin; });
}

std::vector<Want> wants_of(const Pattern& pattern, int first_rank, int ranks) {
  std::vector<Want> wants;
  for (int rank = first_rank; rank < first_rank + ranks; ++rank) {
    const auto box = intersect(pattern.sharding->box_of(rank), pattern.chunk.box);
    if (!box) continue;
    with_context(pattern.name, [&] {
      const StridedCopy copy(pattern.chunk, pattern.sharding->dtype, *box, pattern.chunk.strides);
      wants.push_back({copy.footprint(), rank});
    });
  }
  sort_by_address(wants);
  return wants;
}

void count_needs(const Layout& layout, HostPlan& host) {
  for (const Pattern& pattern : layout.patterns) {
    std::set<Box> distinct;
    for (int rank = host.first_rank; rank < host.first_rank + host.ranks; ++rank) {
      const auto box = intersect(pattern.sharding->box_of(rank), pattern.chunk.box);
      if (!box) continue;
      const uint64_t bytes = byte_count(pattern.sharding->dtype, box->shape) * pattern.uses;
      host.bytes_held += bytes;
      if (distinct.insert(*box).second) host.bytes_needed += bytes;
    }
  }
}

/// Adds the reads of `ranks` ranks that plan together.
void add_reads(const Layout& layout, int first_rank, int ranks, const LoadOptions& options,
               HostPlan& host) {
  std::vector<std::vector<Want>> by_pattern;
  by_pattern.reserve(layout.patterns.size());
  for (const Pattern& each : layout.patterns)
    by_pattern.push_back(wants_of(each, first_rank, ranks));

  const WantSource wants = [&](const std::function<void(const Want&)>& visit) {
    std::vector<Want> batch;
    for (auto next = layout.placements.begin(); next != layout.placements.end();) {
      // Tensors that share a storage overlap, so their wants are sorted together.
      const auto first = next;
      Address reach = 0;
      do {
        for (const Want& want : by_pattern[next->pattern]) {
          batch.emplace_back(want).footprint.begin += next->range.begin;
        }
        reach = std::max(reach, next->range.end);
        ++next;
      } while (next != layout.placements.end() && next->range.begin < reach);
      if (next - first > 1) sort_by_address(batch);
      for (const Want& want : batch) visit(want);
      batch.clear();
    }
  };

  const ReadPolicy policy(options, {.host_ranks = ranks});
  Runs runs;
  plan_spans(wants, policy, [&](const Span& span) {
    runs.add(span.footprint);
    host.bytes_read += span.footprint.bytes();
    host.bytes_exchanged += span.exchanged;
  });
  host.num_reads += runs.count_reads(policy.read_size(runs));
}

}  // namespace

PlanSummary summarize_plan(const TensorIndex& index, const ShardingSpec& spec,
                           const Topology& topology, const LoadOptions& options) {
  if (topology.ranks < 1 || topology.ranks_per_host < 1) {
    fail(ErrorKind::kUsage, "ranks and ranks_per_host must be positive");
  }
  const Layout layout = lay_out(index, spec);
  PlanSummary summary;
  for (const auto& [name, tensor] : spec) {
    summary.logical_bytes += byte_count(tensor.dtype, tensor.shape);
  }
  for (int first = 0; first < topology.ranks; first += topology.ranks_per_host) {
    HostPlan host{first, std::min(topology.ranks_per_host, topology.ranks - first)};
    count_needs(layout, host);
    const int together = topology.share ? host.ranks : 1;
    for (int rank = first; rank < first + host.ranks; rank += together) {
      add_reads(layout, rank, together, options, host);
    }
    summary.bytes_read += host.bytes_read;
    summary.num_reads += host.num_reads;
    summary.bytes_exchanged += host.bytes_exchanged;
    summary.hosts.push_back(host);
  }
  return summary;
}

}  // namespace headrace
