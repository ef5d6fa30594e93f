#include "tensor/checkpoint.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "store/operations.h"
#include "store/unfinished.h"
#include "tensor/formats/dcp_metadata.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/single_file.h"
#include "tensor/open/entry_points.h"
#include "tensor/open/file_names.h"
#include "tensor/open/shards.h"

namespace headrace {
namespace {

/// In the order of Format.
constexpr auto kFormatNames = std::to_array<std::string_view>({"safetensors", "dcp", "pt"});

void check_finished(const Folder& folder) {
  const auto marker = folder.files().find(kUnfinishedMarker);
  if (marker != folder.files().end())
    refuse_unfinished(*folder.location().store, marker->second.key);
}

/// Opens the first of `entries` that is not a stale index, or a side file named like an index.
Checkpoint open_best(const Folder& folder, std::span<const EntryPoint> entries,
                     const IoContext& io) {
  const EntryPoint& entry = entries.front();
  const std::span rest = entries.subspan(1);
  if (entry.kind == EntryPoint::Kind::kDcp) return open_dcp(folder, io);
  if (entry.kind != EntryPoint::Kind::kIndex) return open_files(folder, entry, io);

  std::optional<ShardIndex> index;
  try {
    index.emplace(folder, entry, io);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInvalidData || entry.is_well_known || rest.empty()) throw;
    return open_best(folder, rest, io);
  }
  if (!rest.empty() && index->is_stale()) {
    const EntryPoint& next = rest.front();
    Checkpoint other = open_best(folder, rest, io);
    // An adapter or an optimizer's state must not pass for a model whose shards are missing.
    if (next.is_well_known || index->describes(other) ||
        unsharded_name(next.names.front()) == unsharded_name(entry.names.front())) {
      return other;
    }
  }
  return std::move(*index).open();
}

/// Opens the index or DCP metadata that `file` names.
Checkpoint open_named_entry(const Location& file, const IoContext& io) {
  const size_t name_start = file.key.rfind('/') + 1;
  const std::string name = file.key.substr(name_start);
  const Folder parent({file.store, file.key.substr(0, name_start)}, io);
  check_finished(parent);
  if (name == kDcpMetadataName) return open_dcp(parent, io);
  return ShardIndex(parent, entry_point_of_index(parent, name), io).open();
}

/// A safetensors file may start with '{' too, but its header's length ends in zero bytes.
bool looks_like_json(std::string_view head) {
  if (head.substr(0, sizeof(uint64_t)).find('\0') != std::string_view::npos) return false;
  if (head.starts_with("\xEF\xBB\xBF")) head.remove_prefix(3);
  return trim(head).starts_with('{');
}

/// Unset when there is no such file.
std::optional<Checkpoint> open_as_file(const Location& location, const IoContext& io) {
  if (location.key == location.folder()) return std::nullopt;
  ReadResult head;
  try {
    head = read_bytes(*location.store, head_request({location.key}), limits::kJsonBytes, io);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kNotFound) throw;
    return std::nullopt;
  }
  if (looks_like_json(head.bytes)) return open_named_entry(location, io);
  return open_single_file(*location.store, std::move(head), io);
}

Checkpoint open_location_in_any_format(const Location& location, std::string_view variant,
                                       const IoContext& io) {
  const std::string name = location.key.substr(location.key.rfind('/') + 1);
  const auto as_named = [&](Checkpoint checkpoint) {
    if (variant.empty() || without_variant(name, variant)) return checkpoint;
    fail(ErrorKind::kUsage, "{}: is not of the variant '{}'; give its folder, or no variant",
         location.url(), printable(variant));
  };
  if (is_index_name(name) || name == kDcpMetadataName) {
    return as_named(open_named_entry(location, io));
  }
  // The name only decides which to try first.
  const bool file_first = has_checkpoint_suffix(name) || name.ends_with(".json");
  if (file_first) {
    if (std::optional<Checkpoint> file = open_as_file(location, io))
      return as_named(std::move(*file));
  }
  const Folder folder = list_checkpoint_folder(location, variant, io);
  check_finished(folder);
  const std::vector<EntryPoint> entries = entry_points(folder, variant, io);
  if (!entries.empty()) return open_best(folder, entries, io);
  if (!file_first) {
    if (std::optional<Checkpoint> file = open_as_file(location, io))
      return as_named(std::move(*file));
  }
  fail_no_checkpoint(folder, variant);
}

}  // namespace

std::string_view name_of(Format format) { return kFormatNames[static_cast<size_t>(format)]; }

Format parse_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormatNames, lowercase(trim(name)));
  if (found == kFormatNames.end()) {
    fail(ErrorKind::kUsage, "unknown format '{}'; {}", name,
         suggestion(name, {kFormatNames.begin(), kFormatNames.end()}));
  }
  return static_cast<Format>(found - kFormatNames.begin());
}

Checkpoint open_checkpoint(const Location& location, const IoContext& io,
                           std::string_view variant) {
  Checkpoint checkpoint = open_location_in_any_format(location, trim(variant), io);
  checkpoint.location = location;
  return checkpoint;
}

}  // namespace headrace
