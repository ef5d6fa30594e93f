#include "image/dataset.h"

#include <charconv>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "image/sources/listing.h"
#include "image/sources/objects.h"
#include "image/sources/parquet.h"
#include "image/sources/tar.h"
#include "image/sources/url_table.h"
#include "store/operations.h"

namespace headrace::image {
namespace {

constexpr uint64_t kMaxTableBytes = 8 * kGiB;
constexpr uint64_t kMaxShards = 1'000'000;
constexpr int kStatThreads = 64;

/// "a-{08..10}.tar" gives a-08.tar, a-09.tar and a-10.tar. Any other URL gives itself.
std::vector<std::string> expand_range(std::string_view url) {
  const size_t open = url.find('{');
  const size_t dots = url.find("..", open);
  const size_t close = url.find('}', dots);
  uint64_t first = 0;
  uint64_t last = 0;
  const auto parse = [&](size_t after, size_t end, uint64_t& value) {
    const auto result = std::from_chars(url.data() + after + 1, url.data() + end, value);
    return result.ec == std::errc() && result.ptr == url.data() + end;
  };
  if (close == std::string_view::npos || !parse(open, dots, first) ||
      !parse(dots + 1, close, last)) {
    return {std::string(url)};
  }
  if (last < first || last - first >= kMaxShards) {
    fail(ErrorKind::kUsage, "{}: the range must rise, over at most {} shards",
         printable(without_query(url)), format_count(kMaxShards));
  }
  std::vector<std::string> urls;
  for (uint64_t i = 0; i <= last - first; ++i) {
    urls.push_back(fmt::format("{}{:0{}}{}", url.substr(0, open), first + i, dots - open - 1,
                               url.substr(close + 1)));
  }
  return urls;
}

Shard find_shard(const std::string& url, const SourceOptions& options, const IoContext& io) {
  const Location location = open_location(url, options.storage_options);
  const std::optional<ObjectInfo> object = location.store->stat(location.key, io);
  if (!object) fail(ErrorKind::kNotFound, "{}: no such shard", location.url());
  const bool remote = location.store->capabilities().remote;
  return {remote ? url : location.key, location, object->size, object->version};
}

/// The images in class folders or, if there are no such folders, those at the top without labels.
std::shared_ptr<const Dataset> from_images(std::vector<ListedRun> runs, bool has_classes,
                                           std::string_view root, const SourceOptions& options) {
  NameList names;
  std::vector<uint64_t> sizes;
  LabelCollector labels;
  for (ListedRun& listed : runs) {
    const ListedRun run = std::move(listed);
    for (size_t i = 0; i < run.names.size(); ++i) {
      const std::string name = run.names[i];
      const size_t slash = name.find('/');
      if (!has_image_extension(name) || has_classes != (slash != std::string::npos)) continue;
      names.push_back(name);
      sizes.push_back(run.sizes[i]);
      labels.add(std::string_view(name).substr(0, has_classes ? slash : 0));
    }
  }
  return std::make_shared<ObjectDataset>(std::string(root), std::move(names), std::move(sizes),
                                         std::move(labels).by_name(options),
                                         options.storage_options);
}

std::shared_ptr<const Dataset> open_folder(std::string_view url, const Location& folder,
                                           const SourceOptions& options, const IoContext& io) {
  std::vector<ListedRun> runs = list_files(folder, io);
  uint64_t in_classes = 0;
  uint64_t at_top = 0;
  std::vector<std::string> tars;
  std::vector<std::string> parquets;
  const std::string_view slash = url.ends_with('/') ? "" : "/";
  for (const ListedRun& run : runs) {
    for (size_t i = 0; i < run.names.size(); ++i) {
      const std::string name = run.names[i];
      if (has_image_extension(name)) {
        ++(name.find('/') != std::string::npos ? in_classes : at_top);
      } else if (is_shard_url(name)) {
        (extension_of(name) == "tar" ? tars : parquets)
            .push_back(fmt::format("{}{}{}", url, slash, name));
      }
    }
  }
  // Beside tar shards, Parquet files are their metadata. Beside either, a few images are previews.
  const std::vector<std::string>& shards = tars.empty() ? parquets : tars;
  if (std::max(in_classes, at_top) > shards.size()) {
    return from_images(std::move(runs), in_classes > 0, url, options);
  }
  if (!shards.empty()) return open_shards(shards, options, io);
  fail(ErrorKind::kNotFound, "{}: no such file, and no images, *.tar or *.parquet files below it",
       folder.url());
}

std::shared_ptr<const Dataset> open_file(std::string_view url, const Location& file,
                                         const SourceOptions& options, const IoContext& io) {
  const std::string extension = extension_of(without_query(url));
  if (has_image_extension(without_query(url))) {
    fail(ErrorKind::kUsage, "{}: is one image; give its folder, or a list of URLs", file.url());
  }
  if (extension == "gz" || extension == "tgz" || extension == "zst" || extension == "zip") {
    fail(ErrorKind::kUsage, "{}: is compressed; unpack it first", file.url());
  }
  const std::string content = read_bytes(*file.store, {file.key}, kMaxTableBytes, io).bytes;
  const std::string_view path = file.store->capabilities().remote ? without_query(url) : file.key;
  return with_context(file.url(), [&] {
    if (content.starts_with(kManifestMagic)) return parse_manifest(content, options);
    return read_url_table(content, options)
        .finish(std::string(path.substr(0, path.rfind('/') + 1)), options);
  });
}

}  // namespace

Dataset::Dataset(Labels&& labels, uint64_t content_hash)
    : labels_(std::move(labels)), fingerprint_(content_hash) {
  if (size() == 0) fail(ErrorKind::kUsage, "the dataset would be empty; limit must be 1 or more");
  for (const int64_t label : labels_.values) fingerprint_ = mix(fingerprint_, label);
  for (const auto& name : labels_.classes) fingerprint_ = mix(fingerprint_, hash_text(name));
}

bool is_shard_url(std::string_view url) {
  const std::string extension = extension_of(without_query(url));
  return extension == "tar" || extension == "parquet";
}

std::shared_ptr<const Dataset> open_shards(const std::vector<std::string>& urls,
                                           const SourceOptions& options, const IoContext& io) {
  if (urls.empty()) fail(ErrorKind::kUsage, "the list of shards is empty");
  const std::string extension = extension_of(without_query(urls.front()));
  std::vector<Shard> shards(urls.size());
  parallel_for(urls.size(), kStatThreads, [&](size_t i) {
    if (extension_of(without_query(urls[i])) != extension) {
      fail(ErrorKind::kUsage, "{}: is not a .{} file like the first shard",
           printable(without_query(urls[i])), extension);
    }
    shards[i] = find_shard(urls[i], options, io);
  });
  return (extension == "tar" ? open_tar : open_parquet)(std::move(shards), options, io);
}

std::shared_ptr<const Dataset> open_dataset(std::string_view source, const SourceOptions& options,
                                            const IoContext& io) {
  const std::vector<std::string> urls = expand_range(source);
  if (urls.front() != source && is_shard_url(source)) return open_shards(urls, options, io);

  const Location location = open_location(source, options.storage_options);
  Store& store = *location.store;
  const bool is_file = !store.capabilities().list ||
                       (location.key != location.folder() && store.stat(location.key, io));
  if (!is_file) return open_folder(source, location, options, io);
  if (is_shard_url(source)) return open_shards(urls, options, io);
  return open_file(source, location, options, io);
}

void save_manifest(const Dataset& dataset, const Location& destination, const IoContext& io) {
  write_bytes(*destination.store, destination.key, bytes_of(dataset.manifest()), {}, io);
}

std::shared_ptr<const Dataset> parse_manifest(std::string_view manifest,
                                              const SourceOptions& options) {
  ManifestReader reader(manifest);
  if (reader.kind() == kTarKind) return parse_tar_manifest(reader, options);
  if (reader.kind() == kParquetKind) return parse_parquet_manifest(reader, options);
  ManifestReader::check(reader.kind() == ObjectDataset::kKind);
  return ObjectDataset::parse(reader, options);
}

}  // namespace headrace::image
