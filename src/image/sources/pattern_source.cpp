#include "image/sources/pattern_source.h"

#include <algorithm>

#include "base/error.h"

namespace headrace::image {
namespace {

bool is_file_or_folder(const Location& place, const IoContext& io) {
  const ListPage page = place.store->list({.prefix = place.folder(), .recursive = false}, io);
  return !page.objects.empty() || !page.folders.empty() || place.store->stat(place.key, io);
}

/// Empty unless `source` has braces, and they give only names of shards.
std::vector<std::string> shards_in_braces(std::string_view source, SourceKind kind) {
  std::vector<std::string> urls = expand_braces(source);
  const auto names_shard = [&](const std::string& url) {
    const bool is_web = url.starts_with("http://") || url.starts_with("https://");
    const bool told = kind == SourceKind::kTar || kind == SourceKind::kParquet;
    return is_web ? is_shard_url(url) || told : is_shard_url(url) && !has_wildcard(url);
  };
  if (urls.front() == source || !std::ranges::all_of(urls, names_shard)) urls.clear();
  return urls;
}

}  // namespace

std::optional<PatternSource> PatternSource::parse(std::string_view source,
                                                  const SourceOptions& options,
                                                  const IoContext& io) {
  for (size_t from = 0; from != std::string_view::npos;) {
    const size_t special = source.find_first_of("*?[{", from);
    if (special == std::string_view::npos) break;
    const size_t start = source.rfind('/', special) + 1;
    PatternSource found{.folder = std::string(start == 0 ? "./" : source.substr(0, start)),
                        .pattern = std::string(source.substr(start)),
                        .shards = shards_in_braces(source, options.kind)};
    found.can_list = !found.folder.ends_with("://") &&
                     options.stores.open(found.folder).store->capabilities().list;
    if (!found.can_list) {
      const bool starred = without_query(source).find('*') != std::string_view::npos;
      return starred || !found.shards.empty() ? std::optional(found) : std::nullopt;
    }
    from = source.find('/', special);
    const Location literal = options.stores.open(source.substr(0, from));
    // A range of shards in a bucket needs no permission to list.
    if (!found.shards.empty() && literal.store->capabilities().remote) return found;
    if (!is_file_or_folder(literal, io)) return found;
  }
  return std::nullopt;
}

FolderFiles PatternSource::list(const SourceOptions& options, const IoContext& io) const {
  if (!can_list) {
    fail(ErrorKind::kUsage,
         "{}: a wildcard needs a folder that can be listed; name the shards with braces, such as "
         "{{000..127}}.tar, or give a list",
         excerpt(folder + pattern));
  }
  return choose_files(folder, pattern, false, options, io);
}

}  // namespace headrace::image
