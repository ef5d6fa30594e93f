#include "bench/workloads/checkpoint/share.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/parallel.h"
#include "base/units.h"
#include "store/operations.h"
#include "tensor/formats/dcp_writer.h"
#include "tensor/generated.h"
#include "tensor/save.h"

namespace headrace::bench {
namespace {

constexpr std::string_view kPlaceholderFile = "other-hosts.distcp";
constexpr int kShareFilesInFlight = 8;

/// Calls `visit(rank, source, is_needed)` for each chunk of `saved`, with the first rank that holds
/// it.
template <typename Visit>
void for_each_chunk(const TrainingState& share, const TrainingState& saved, const Visit& visit) {
  for (const auto& [name, tensor] : saved.tensors) {
    const auto held = share.tensors.find(name);
    const std::set<Box> wanted = held == share.tensors.end()
                                     ? std::set<Box>()
                                     : share.boxes_of(held->second, 0, share.ranks);
    std::set<Box> seen;
    for (int rank = 0; rank < saved.ranks; ++rank) {
      const std::optional<Box> box = saved.box_of(tensor, rank);
      if (!box || element_count(box->shape) == 0 || !seen.insert(*box).second) continue;
      const auto overlaps = [&](const Box& each) { return intersect(each, *box).has_value(); };
      visit(rank, TensorSource{name, tensor.dtype, tensor.shape, *box},
            std::ranges::any_of(wanted, overlaps));
    }
  }
}

}  // namespace

uint64_t bytes_stored_for(const TrainingState& share, const TrainingState& saved) {
  uint64_t total = 0;
  for_each_chunk(share, saved, [&](int /*rank*/, const TensorSource& chunk, bool is_needed) {
    if (is_needed) total += byte_count(chunk.dtype, chunk.box.shape);
  });
  return total;
}

void write_share(const Location& folder, const TrainingState& share, const TrainingState& saved,
                 Progress& progress, const IoContext& io) {
  std::vector<State> parts(saved.ranks);
  DcpMetadata others{.files = {std::string(kPlaceholderFile)}};
  uint64_t total = 0;
  for_each_chunk(share, saved, [&](int rank, const TensorSource& chunk, bool is_needed) {
    if (is_needed) {
      total += byte_count(chunk.dtype, chunk.box.shape);
      parts[rank].tensors.push_back(chunk);
      return;
    }
    const auto [entry, added] = others.tensors.try_emplace(chunk.name, chunk.dtype, chunk.shape);
    if (added) others.paths.emplace_back(chunk.name, Path{chunk.name});
    entry->second.chunks.push_back({.box = chunk.box, .archive_size = 1});
  });

  progress.begin(fmt::format("Saving the {} that this host needs", format_bytes(total)), total);
  const auto generate = [&](std::span<const TensorTarget> targets) {
    for (const TensorTarget& target : targets) {
      const StateTensor& tensor = saved.tensors.at(target.name);
      const uint64_t size = byte_count(tensor.dtype, target.box.shape);
      generate_shard(target.name, tensor.shape, target.box, {target.data, size});
      progress.advance(size);
    }
  };
  std::vector<std::string> receipts(parts.size());
  parallel_for(parts.size(), kShareFilesInFlight, [&](size_t rank) {
    if (parts[rank].tensors.empty()) return;
    parts[rank].staging.fill = generate;
    receipts[rank] = write_dcp_part(folder, static_cast<int>(rank), parts[rank], {}, io);
  });
  std::erase(receipts, "");
  receipts.push_back(encode_dcp_metadata(others));
  const Location placeholder = folder.child(kPlaceholderFile);
  write_bytes(*placeholder.store, placeholder.key,
              bytes_of("The chunks of the other hosts were not generated.\n"), {}, io);
  commit_dcp(folder, receipts, std::nullopt, {}, io);
}

ShardDigests take_digests_by_box(const std::map<std::string, TensorShards>& tensors,
                                 const ReadBox& read, Progress& progress,
                                 const std::stop_token& stop) {
  std::map<std::string, TensorShards> pieces;
  std::map<std::string, std::pair<std::string, Box>> places;
  for (const auto& [name, tensor] : tensors) {
    for (const Box& box : tensor.boxes) {
      const std::string key = name + format_box(box);
      pieces[key] = {tensor.dtype, box.shape, {Box::whole(box.shape)}, tensor.converted_to};
      places[key] = {name, box};
    }
  }
  const auto read_piece = [&](const std::string& key, MutableBytes out) {
    read(places.at(key).first, places.at(key).second, out);
  };
  ShardDigests digests;
  for (const auto& [key, by_box] : take_digests(pieces, read_piece, progress, stop)) {
    const auto& [name, box] = places.at(key);
    digests[name][format_box(box)] = by_box.begin()->second;
  }
  return digests;
}

}  // namespace headrace::bench
