#include "tensor/open/file_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <set>

#include "base/text.h"

namespace headrace {
namespace {

constexpr auto kTorchSuffixes = std::to_array<std::string_view>({".pt", ".pth", ".ckpt", ".bin"});
constexpr std::string_view kJsonSuffix = ".json";
constexpr std::string_view kIndexPiece = ".index";

/// "STEM-00002-of-00005REST", in parts.
struct ShardName {
  std::string_view stem;
  std::string_view from_of;  ///< From "-of-" on.
  std::string_view rest;
  int digits = 0;
  uint32_t number = 0;
  uint32_t count = 0;

  std::string with_number(uint32_t other) const {
    return fmt::format("{}-{:0{}}{}", stem, other, digits, from_of);
  }
};

std::optional<ShardName> parse_shard_name(std::string_view name) {
  constexpr std::string_view kOf = "-of-";
  const size_t of = name.rfind(kOf);
  if (of == std::string_view::npos || of == 0) return std::nullopt;
  const size_t dash = name.rfind('-', of - 1);
  if (dash == std::string_view::npos) return std::nullopt;
  ShardName shard{name.substr(0, dash), name.substr(of), {}, static_cast<int>(of - dash - 1)};
  const char* text = name.data();
  const auto number = std::from_chars(text + dash + 1, text + of, shard.number);
  const auto count = std::from_chars(text + of + kOf.size(), text + name.size(), shard.count);
  if (number.ec != std::errc() || number.ptr != text + of || count.ec != std::errc()) {
    return std::nullopt;
  }
  shard.rest = name.substr(count.ptr - text);
  return shard;
}

/// The length of the "shard-00002-" that starts a rank's file, or zero.
size_t rank_prefix_length(std::string_view name) {
  constexpr std::string_view kShard = "shard-";
  if (!name.starts_with(kShard)) return 0;
  const size_t end = name.find_first_not_of("0123456789", kShard.size());
  if (end == kShard.size() || end == std::string_view::npos) return 0;
  return name.substr(end).starts_with("-model-") ? end + 1 : 0;
}

}  // namespace

std::optional<Format> format_of_file_name(std::string_view name) {
  const std::string lower = lowercase(name);
  const auto ends_with = [&](std::string_view suffix) { return lower.ends_with(suffix); };
  if (ends_with(".safetensors")) return Format::kSafetensors;
  if (std::ranges::any_of(kTorchSuffixes, ends_with)) return Format::kTorchSave;
  return std::nullopt;
}

bool is_index_name(std::string_view name) {
  const std::string lower = lowercase(name);
  return lower.ends_with(kJsonSuffix) && lower.find(".index.") != std::string::npos;
}

bool is_rank_file_name(std::string_view name) { return rank_prefix_length(name) != 0; }

std::string unsharded_name(std::string_view name) {
  if (is_index_name(name)) {
    std::string whole(name.substr(0, name.size() - kJsonSuffix.size()));
    return whole.erase(lowercase(name).rfind(".index."), kIndexPiece.size());
  }
  const std::optional<ShardName> shard = parse_shard_name(name.substr(rank_prefix_length(name)));
  return shard ? std::string(shard->stem).append(shard->rest) : std::string(name);
}

std::optional<std::string> without_variant(std::string_view name, std::string_view variant) {
  const std::string piece = fmt::format(".{}", variant);
  const std::optional<ShardName> shard = parse_shard_name(name);
  // "model.fp16-00001-of-00002.safetensors"; everywhere else a dot follows.
  const size_t at = shard && shard->stem.ends_with(piece) ? shard->stem.size() - piece.size()
                                                          : name.rfind(piece + '.');
  if (at == std::string_view::npos) return std::nullopt;
  return std::string(name).erase(at, piece.size());
}

std::vector<std::vector<std::string>> numbered_sets(const std::vector<std::string>& names) {
  std::vector<std::vector<std::string>> sets;
  std::map<std::string, size_t> positions;
  for (const std::string& name : names) {
    const std::optional<ShardName> shard = parse_shard_name(name);
    const auto [entry, added] =
        positions.try_emplace(shard ? shard->with_number(0) : name, sets.size());
    if (added) sets.emplace_back();
    sets[entry->second].push_back(name);
  }
  return sets;
}

std::optional<std::string> missing_shard(const std::vector<std::string>& set) {
  const std::optional<ShardName> shard = parse_shard_name(set.front());
  // A rank writes only the files that it has something for.
  if (!shard || is_rank_file_name(set.front())) return std::nullopt;
  const std::set<std::string_view> present(set.begin(), set.end());
  const uint32_t first = present.contains(shard->with_number(0)) ? 0 : 1;  // Some count from zero.
  for (uint32_t i = 0; i < shard->count; ++i) {
    std::string sibling = shard->with_number(first + i);
    if (!present.contains(sibling)) return sibling;
  }
  return std::nullopt;
}

std::string some_of(std::vector<std::string> names) {
  constexpr size_t kShown = 5;
  if (names.size() > kShown) {
    names.resize(kShown);
    names.emplace_back("...");
  }
  return join(names, ", ");
}

}  // namespace headrace
