#include "image/sources/folder.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "store/unfinished.h"

namespace headrace::image {
namespace {

/// Drops the files that do not match. Returns whether any is left.
bool keep_matches(std::vector<ListedRun>& runs, Pattern& pattern) {
  bool any = false;
  for (ListedRun& run : runs) {
    ListedRun kept{.broken_links = std::move(run.broken_links)};
    for (size_t i = 0; i < run.names.size(); ++i) {
      const std::string name = run.names[i];
      if (!pattern.matches(name)) continue;
      kept.names.push_back(name);
      kept.sizes.push_back(run.sizes[i]);
      kept.versions.push_back(run.versions[i]);
      any = true;
    }
    run = std::move(kept);
  }
  return any;
}

/// A link to nothing is a missing image, shard or class folder, as when a disk is not mounted.
void check_no_broken_link(FolderFiles& files) {
  for (const ListedRun& run : files.runs) {
    for (const std::string& name : run.broken_links) {
      const bool may_be_folder = extension_of(name).empty();
      if (!may_be_folder && !has_image_extension(name) && !is_shard_url(name)) continue;
      if (files.pattern && !files.pattern->matches(name) &&
          !(may_be_folder && files.pattern->reaches(name))) {
        continue;
      }
      fail(ErrorKind::kNotFound,
           "{}: is a link to nothing; restore what it points to, remove it, or leave it out with "
           "pattern",
           files.location.child(name).url());
    }
  }
}

std::string_view split_named(std::string_view word) {
  if (word.ends_with("set")) word.remove_suffix(3);
  if (word == "train" || word == "training") return "train";
  if (word == "test" || word == "testing") return "test";
  constexpr std::string_view kValidation[] = {"val", "valid", "validation", "dev", "eval"};
  return std::ranges::count(kValidation, word) > 0 ? "validation" : "";
}

/// A name such as the Hub's "train-00002-of-00008.parquet".
struct NumberedShard {
  static std::optional<NumberedShard> parse(std::string_view name) {
    constexpr std::string_view kOf = "-of-";
    const size_t of = name.rfind(kOf);
    if (of == std::string_view::npos || of == 0) return std::nullopt;
    const size_t first = name.find_last_not_of("0123456789", of - 1) + 1;
    NumberedShard shard{name.substr(0, first), name.substr(of), of - first};
    const char* end = name.data() + name.size();
    const bool numbered =
        std::from_chars(name.data() + first, end, shard.number).ec == std::errc() &&
        std::from_chars(name.data() + of + kOf.size(), end, shard.total).ec == std::errc();
    return numbered ? std::optional(shard) : std::nullopt;
  }

  std::string_view before;
  std::string_view after;
  size_t digits = 0;
  uint64_t number = 0;
  uint64_t total = 0;
};

/// Shards belong together if this is equal: their series if they count themselves, and otherwise
/// the splits that their path names.
std::string series_of(std::string_view name) {
  if (const auto shard = NumberedShard::parse(name)) {
    return fmt::format("{}of {}", shard->before, shard->total);
  }
  std::set<std::string_view> splits;
  for (const std::string& part : split(name, '/')) {
    // In a partition such as "label=train", it is a value like any other.
    const size_t equals = part.find('=');
    const std::string key = lowercase(part.substr(0, equals));
    if (equals != std::string::npos && key.find("split") == std::string::npos &&
        !key.ends_with("set")) {
      continue;
    }
    splits.merge(SplitName(part).splits);
  }
  std::string series;
  for (const std::string_view each : splits) series += each;
  return series;
}

void check_one_series(const std::vector<std::string>& names, const FolderFiles& files) {
  const std::string first = series_of(names.front());
  std::map<uint64_t, std::string_view> numbered;
  for (const std::string& name : names) {
    // The Hub adds a hash to the names, so an upload may leave the one before it in place.
    const auto shard = NumberedShard::parse(name);
    const bool repeated = shard && !numbered.emplace(shard->number, name).second;
    if (series_of(name) == first && !repeated) continue;
    fail(ErrorKind::kUsage,
         "{}: holds several splits or series of shards, such as {} and {}; choose with "
         "pattern='train-*' or the like, or take them all with pattern='*'",
         files.location.url(), excerpt(repeated ? numbered[shard->number] : names.front()),
         excerpt(name));
  }
}

/// A shard that says "2 of 8" must have the others beside it, unless the pattern leaves them out.
void check_none_missing(const std::vector<std::string>& names, FolderFiles& files) {
  constexpr uint64_t kMaxSeries = 1'000'000;
  struct Series {
    NumberedShard example;
    std::set<uint64_t> numbers;
  };
  std::map<std::string, Series> all;
  for (const std::string& name : names) {
    if (const auto shard = NumberedShard::parse(name); shard && shard->total <= kMaxSeries) {
      all.emplace(series_of(name), Series{*shard}).first->second.numbers.insert(shard->number);
    }
  }
  for (const auto& [name, series] : all) {
    const NumberedShard& shard = series.example;
    if (series.numbers.size() >= shard.total) continue;
    const uint64_t first = series.numbers.contains(shard.total) ? 1 : 0;
    for (uint64_t number = first; number < first + shard.total; ++number) {
      const std::string missing =
          fmt::format("{}{:0{}}{}", shard.before, number, shard.digits, shard.after);
      if (series.numbers.contains(number) || (files.pattern && !files.pattern->matches(missing))) {
        continue;
      }
      fail(ErrorKind::kNotFound,
           "{}: has {} of {} shards, and lacks {}; fetch the rest, or give those that you want as "
           "a list or a range such as {{00000..00003}}",
           files.location.url(), series.numbers.size(), shard.total, excerpt(missing));
    }
  }
}

/// What a folder holds, by name.
struct FolderContent {
  explicit FolderContent(const FolderFiles& files) {
    files.for_each([this](const std::string& name) {
      const std::string extension = extension_of(name);
      // As for pyarrow, names such as "_temporary" and "_delta_log" are not data.
      const bool set_aside = name.starts_with('_') || name.find("/_") != std::string::npos;
      if (has_image_extension(name)) {
        if (images++ == 0) image = name;
      } else if (extension == "tar") {
        tars.push_back(name);
      } else if (is_shard_url(name)) {
        if (!set_aside) parquets.push_back(name);
      } else if (extension == "tgz" ||
                 (is_compressed(name) && name.find(".tar.") != std::string::npos)) {
        compressed = name;
      } else if (extension.empty() && !set_aside) {
        bare.push_back(name);
      }
    });
  }

  /// img2dataset writes each tar shard's metadata beside it.
  bool parquets_describe_tars() const {
    return std::ranges::all_of(parquets, [this](const std::string& name) {
      return std::ranges::binary_search(tars, name.substr(0, name.rfind('.')) + ".tar");
    });
  }

  uint64_t images = 0;
  std::string image;
  std::string compressed;
  std::vector<std::string> tars;
  std::vector<std::string> parquets;
  std::vector<std::string> bare;  ///< Without an extension, as Hive and Athena name Parquet files.
};

SourceKind kind_of(const FolderContent& content, const Location& folder) {
  const std::vector<std::string>& shards = content.tars.empty() ? content.parquets : content.tars;
  if (shards.empty()) {
    return content.images == 0 && !content.compressed.empty() ? SourceKind::kTar
                                                              : SourceKind::kImages;
  }
  if (!content.tars.empty() && !content.parquets_describe_tars()) {
    fail(ErrorKind::kUsage, "{}: holds both {} and {}; pass kind='tar' or kind='parquet'",
         folder.url(), excerpt(content.tars.front()), excerpt(content.parquets.front()));
  }
  if (content.images > kMaxStrayImages || content.images > shards.size()) {
    fail(ErrorKind::kUsage,
         "{}: holds both {} such as {} and {} such as {}; pass kind='images' or kind='{}'",
         folder.url(), counted(content.images, "image"), excerpt(content.image),
         counted(shards.size(), "shard"), excerpt(shards.front()),
         content.tars.empty() ? "parquet" : "tar");
  }
  return content.tars.empty() ? SourceKind::kParquet : SourceKind::kTar;
}

}  // namespace

SplitName::SplitName(std::string_view name) {
  std::string words;
  bool after_small = false;
  for (const char c : name) {
    const bool capital = c >= 'A' && c <= 'Z';
    if (capital && after_small) words += ' ';
    after_small = c >= 'a' && c <= 'z';
    words += capital || after_small ? c : ' ';
  }
  for (const std::string& word : split(lowercase(words), ' ')) {
    const std::string_view named = split_named(word);
    if (!named.empty()) {
      splits.insert(named);
    } else {
      other_words += word;
    }
  }
}

FolderFiles choose_files(std::string_view url, std::string_view pattern, bool at_any_depth,
                         const SourceOptions& options, const IoContext& io) {
  FolderFiles files{fmt::format("{}{}", url, url.ends_with('/') ? "" : "/"),
                    options.stores.open(url)};
  if (pattern.empty()) {
    files.runs = list_files(files.location, "", io);
    check_no_broken_link(files);
    return files;
  }
  // A listing of only some names could miss the marker.
  Store& store = *files.location.store;
  const ListPage marked = store.list({.prefix = files.location.child(kUnfinishedMarker).key}, io);
  for (const ObjectInfo& object : marked.objects) refuse_unfinished(store, object.key);
  const auto find = [&](std::string_view text) {
    files.runs = list_files(files.location, files.pattern.emplace(text).start(), io);
    return keep_matches(files.runs, *files.pattern);
  };
  const bool found = find(pattern) || (at_any_depth && find(fmt::format("**/{}", pattern)));
  check_no_broken_link(files);
  const std::string unmatched = found ? files.pattern->unmatched() : std::string(pattern);
  if (!unmatched.empty()) {
    fail(ErrorKind::kNotFound, "{}: nothing below it matches the pattern '{}'",
         files.location.url(), excerpt(unmatched));
  }
  return files;
}

std::vector<std::string> choose_shards(FolderFiles& files, const SourceOptions& options) {
  FolderContent content(files);
  const SourceKind kind =
      options.kind == SourceKind::kAny ? kind_of(content, files.location) : options.kind;
  if (kind != SourceKind::kTar && kind != SourceKind::kParquet) return {};
  const bool is_unpacked = std::ranges::binary_search(
      content.tars, content.compressed.substr(0, content.compressed.rfind('.')));
  if (kind == SourceKind::kTar && !content.compressed.empty() && !is_unpacked) {
    fail(ErrorKind::kUsage, "{}: is compressed; unpack it, or leave it out with pattern='*.tar'",
         files.location.child(content.compressed).url());
  }
  std::vector<std::string> names =
      std::move(kind == SourceKind::kTar ? content.tars : content.parquets);
  if (names.empty()) names = std::move(content.bare);
  if (names.empty()) {
    fail(ErrorKind::kNotFound, "{}: has no *.{} files below it; check kind", files.location.url(),
         kind == SourceKind::kTar ? "tar" : "parquet");
  }
  if (!files.pattern) check_one_series(names, files);
  check_none_missing(names, files);
  for (std::string& name : names) name.insert(0, files.url);
  return names;
}

}  // namespace headrace::image
