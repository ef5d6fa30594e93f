#include "tensor/formats/folder.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "store/operations.h"

namespace headrace {
namespace {

constexpr int kLookupThreads = 32;
constexpr std::string_view kSafetensorsSuffix = ".safetensors";
constexpr auto kTorchSuffixes = std::to_array<std::string_view>({".pt", ".pth", ".ckpt", ".bin"});

/// In order of preference.
const std::vector<std::string>& well_known_names() {
  static const std::vector<std::string> names = {
      std::string(kDcpMetadataName), std::string(kSafetensorsName).append(kIndexSuffix),
      std::string(kSafetensorsName), std::string(kTorchSaveName).append(kIndexSuffix),
      std::string(kTorchSaveName)};
  return names;
}

/// "STEM-00002-of-00005.EXTENSION", in parts.
struct ShardName {
  std::string stem;
  std::string rest;  ///< From "-of-" on.
  int digits = 0;
  uint32_t number = 0;
  uint32_t count = 0;

  std::string with_number(uint32_t other) const {
    return fmt::format("{}-{:0{}}{}", stem, other, digits, rest);
  }
};

std::optional<ShardName> parse_shard_name(const std::string& name) {
  constexpr std::string_view kOf = "-of-";
  const size_t of = name.rfind(kOf);
  if (of == std::string::npos || of == 0) return std::nullopt;
  const size_t dash = name.rfind('-', of - 1);
  if (dash == std::string::npos) return std::nullopt;
  ShardName shard{name.substr(0, dash), name.substr(of), static_cast<int>(of - dash - 1)};
  const char* text = name.data();
  const auto number = std::from_chars(text + dash + 1, text + of, shard.number);
  const auto count = std::from_chars(text + of + kOf.size(), text + name.size(), shard.count);
  if (number.ec != std::errc() || number.ptr != text + of || count.ec != std::errc()) {
    return std::nullopt;
  }
  return shard;
}

/// The first file that is missing from a numbered set among `names`, which are sorted.
std::optional<std::string> missing_shard(const std::vector<std::string>& names) {
  std::set<std::string> checked;
  for (const std::string& name : names) {
    const std::optional<ShardName> shard = parse_shard_name(name);
    if (!shard || !checked.insert(shard->with_number(0)).second) continue;
    const uint32_t first = std::min(shard->number, 1U);  // Some writers count from zero.
    for (uint32_t i = 0; i < shard->count; ++i) {
      std::string sibling = shard->with_number(first + i);
      if (!std::ranges::binary_search(names, sibling)) return sibling;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string some_of(std::vector<std::string> names) {
  constexpr size_t kShown = 5;
  if (names.size() > kShown) {
    names.resize(kShown);
    names.emplace_back("...");
  }
  return join(names, ", ");
}

std::optional<Format> format_of_file_name(std::string_view name) {
  const std::string lower = lowercase(name);
  const auto ends_with = [&](std::string_view suffix) { return lower.ends_with(suffix); };
  if (ends_with(kSafetensorsSuffix)) return Format::kSafetensors;
  if (std::ranges::any_of(kTorchSuffixes, ends_with)) return Format::kTorchSave;
  return std::nullopt;
}

void check_relative_path(std::string_view name) {
  const auto is_plain = [](const std::string& part) {
    return !part.empty() && part != "." && part != "..";
  };
  if (!std::ranges::all_of(split(name, '/'), is_plain) ||
      name.find_first_of(std::string_view("\\\0", 2)) != std::string_view::npos) {
    fail(ErrorKind::kInvalidData, "the file name '{}' is not a plain path inside its folder",
         printable(name));
  }
}

Folder::Folder(const Location& location, const IoContext& io)
    : location_{location.store, location.folder()} {
  Store& store = *location_.store;
  try {
    ListPage page = list_all(store, {.prefix = location_.key, .recursive = false}, io);
    for (ObjectInfo& object : page.objects) {
      std::string name = object.key.substr(location_.key.size());
      files_.emplace(std::move(name), std::move(object));
    }
    for (const std::string& key : page.folders) {
      subfolders_.push_back(key.substr(location_.key.size()));
    }
    listed_ = true;
    return;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kPermissionDenied) {
      listing_denied_ = std::current_exception();
    } else if (error.kind() != ErrorKind::kUsage) {
      throw;
    }
  }

  const std::vector<std::string>& names = well_known_names();
  std::vector<std::optional<ObjectInfo>> found(names.size());
  parallel_for(names.size(), kLookupThreads, [&](size_t i) {
    try {
      found[i] = store.stat(location_.child(names[i]).key, io);
    } catch (const Error& error) {
      // A bucket that hides its listing also answers 403 for a key that does not exist.
      if (error.kind() != ErrorKind::kPermissionDenied || !listing_denied_) throw;
    }
  });
  for (size_t i = 0; i < names.size(); ++i) {
    if (found[i]) files_.emplace(names[i], std::move(*found[i]));
  }
}

std::vector<std::string> Folder::names_ending(std::string_view suffix) const {
  std::vector<std::string> names;
  for (const auto& [name, object] : files_) {
    // macOS leaves a "._" file beside each one that it copies.
    if (lowercase(name).ends_with(suffix) && !name.starts_with("._")) names.push_back(name);
  }
  return names;
}

std::optional<std::string> Folder::well_known_entry_point() const {
  const std::vector<std::string>& known = well_known_names();
  const auto best = std::ranges::find_if(known, [&](auto& name) { return files_.contains(name); });
  return best == known.end() ? std::nullopt : std::optional(*best);
}

std::vector<std::string> Folder::entry_points() const {
  const std::optional<std::string> best = well_known_entry_point();
  std::vector<std::string> names = names_ending(kSafetensorsSuffix);
  if (best && (!best->starts_with(kTorchSaveName) || names.empty())) return {*best};

  std::vector<std::string> indexes =
      names_ending(std::string(kSafetensorsSuffix).append(kIndexSuffix));
  if (indexes.size() == 1) return indexes;
  if (names.empty()) {
    for (const std::string_view suffix : kTorchSuffixes) {
      for (std::string& name : names_ending(suffix)) names.push_back(std::move(name));
    }
    if (names.size() > 1) return {};
  }
  if (const std::optional<std::string> missing = missing_shard(names)) {
    fail(ErrorKind::kNotFound, "{}: this shard is missing; copy the whole model again",
         location_.child(*missing).url());
  }
  return names;
}

std::vector<std::string> Folder::likely_shards(std::string_view index_name) const {
  const std::string_view whole = index_name.substr(0, index_name.size() - kIndexSuffix.size());
  const size_t dot = std::min(whole.rfind('.'), whole.size());
  std::vector<std::string> names;
  std::set<std::string> sets;
  for (std::string& name : names_ending(whole.substr(dot))) {
    const std::optional<ShardName> shard = parse_shard_name(name);
    if (!shard || shard->stem != whole.substr(0, dot)) continue;
    sets.insert(shard->rest);
    names.push_back(std::move(name));
  }
  if (sets.size() != 1 || missing_shard(names)) names.clear();
  return names;
}

std::vector<ObjectInfo> Folder::require(const std::vector<std::string>& names,
                                        std::string_view referrer, const IoContext& io) const {
  const std::string referrer_url = location_.child(referrer).url();
  with_context(referrer_url, [&] { std::ranges::for_each(names, check_relative_path); });
  std::vector<ObjectInfo> objects(names.size());
  std::vector<size_t> unlisted;
  for (size_t i = 0; i < names.size(); ++i) {
    if (const auto found = files_.find(names[i]); found != files_.end()) {
      objects[i] = found->second;
    } else {
      unlisted.push_back(i);
    }
  }
  parallel_for(unlisted.size(), kLookupThreads, [&](size_t i) {
    const Location file = location_.child(names[unlisted[i]]);
    std::optional<ObjectInfo> object = file.store->stat(file.key, io);
    if (!object) {
      fail(ErrorKind::kNotFound,
           "{}: this file is missing, though {} names it; copy the whole checkpoint again",
           file.url(), referrer);
    }
    objects[unlisted[i]] = std::move(*object);
  });
  return objects;
}

void Folder::fail_no_checkpoint() const {
  if (listing_denied_) std::rethrow_exception(listing_denied_);
  const std::string url = location_.url();
  if (!listed_) {
    fail(ErrorKind::kNotFound,
         "{}: no checkpoint found. This store cannot list, and has none of {}; give the URL of "
         "the file or index itself",
         url, join(well_known_names(), ", "));
  }
  if (files_.contains(kDcpRankMetadataName)) {
    fail(ErrorKind::kInvalidData,
         "{}: was saved with use_collectives=False, so each rank has metadata of its own; load it "
         "with torch's reader on the same ranks, and save it with collectives",
         url);
  }
  if (!names_ending(kDcpDataSuffix).empty()) {
    fail(ErrorKind::kNotFound, "{}: has DCP data files but no {}, so its save never finished", url,
         kDcpMetadataName);
  }
  std::vector<std::string> candidates;
  for (const auto& [name, object] : files_) {
    if (has_checkpoint_suffix(name)) candidates.push_back(name);
  }
  if (!candidates.empty()) {
    fail(ErrorKind::kUsage, "{}: holds several torch.save files ({}); give the URL of one", url,
         some_of(candidates));
  }
  if (!subfolders_.empty()) {
    fail(ErrorKind::kNotFound, "{}: no checkpoint here; is it in one of the folders {}?", url,
         some_of(subfolders_));
  }
  if (files_.empty()) {
    fail(ErrorKind::kNotFound, "{}: no such file, and no folder with files in it",
         url.substr(0, url.size() - (url.ends_with('/') ? 1 : 0)));
  }
  fail(ErrorKind::kNotFound, "{}: holds no safetensors, DCP or torch.save checkpoint", url);
}

}  // namespace headrace
