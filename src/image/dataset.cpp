#include "image/dataset.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "image/sources/folder.h"
#include "image/sources/objects.h"
#include "image/sources/parquet.h"
#include "image/sources/pattern_source.h"
#include "image/sources/shared_listing.h"
#include "image/sources/tar.h"
#include "image/sources/url_table.h"
#include "store/operations.h"

namespace headrace::image {
namespace {

constexpr uint64_t kMaxTableBytes = 8 * kGiB;
constexpr uint64_t kTablePieceBytes = 2 * kMaxRowBytes;
constexpr int kStatThreads = 64;
/// In the order of SourceKind.
constexpr std::string_view kKindNames[] = {"",    "images",  "folders", "flat",
                                           "tar", "parquet", "table",   "urls"};

bool is_shard_kind(SourceKind kind) {
  return kind == SourceKind::kTar || kind == SourceKind::kParquet;
}

bool is_text_kind(SourceKind kind) {
  return kind == SourceKind::kTable || kind == SourceKind::kUrls;
}

SourceKind shard_kind(std::string_view url) {
  const std::string extension = extension_of(without_query(url));
  if (extension == "tar") return SourceKind::kTar;
  const bool parquet = extension == "parquet" || extension == "parq" || extension == "pq";
  return parquet ? SourceKind::kParquet : SourceKind::kAny;
}

[[noreturn]] void refuse_kind(std::string_view url, std::string_view what, SourceKind kind) {
  fail(ErrorKind::kUsage, "{}: is {}, which kind='{}' does not fit", excerpt(url), what,
       kKindNames[static_cast<size_t>(kind)]);
}

Shard find_shard(const std::string& url, const SourceOptions& options, const IoContext& io) {
  const Location location = options.stores.open(url);
  const std::optional<ObjectInfo> object = location.store->stat(location.key, io);
  if (!object) fail(ErrorKind::kNotFound, "{}: no such shard", location.url());
  const bool remote = location.store->capabilities().remote;
  return {remote ? url : location.key, location, object->size, object->version};
}

/// `urls` are not patterns.
std::shared_ptr<const Dataset> open_named_shards(const std::vector<std::string>& urls,
                                                 const SourceOptions& options,
                                                 const IoContext& io) {
  if (urls.empty()) fail(ErrorKind::kUsage, "the list of shards is empty");
  const SourceKind kind = is_shard_kind(options.kind) ? options.kind : shard_kind(urls.front());
  if (options.kind != SourceKind::kAny && options.kind != SourceKind::kTable &&
      options.kind != kind) {
    refuse_kind(urls.front(), "a shard", options.kind);
  }
  std::vector<Shard> shards(urls.size());
  parallel_for(urls.size(), kStatThreads, [&](size_t i) {
    if (!is_shard_kind(options.kind) && (shard_kind(urls[i]) != kind || !is_shard_kind(kind))) {
      fail(ErrorKind::kUsage, "{}: the shards must be all *.tar or all *.parquet; or pass kind",
           excerpt(urls[i]));
    }
    shards[i] = find_shard(urls[i], options, io);
  });
  if (kind == SourceKind::kParquet) return open_parquet(std::move(shards), options, io);
  return list_once_on_host(shards, options, io, [&] { return open_tar(shards, options, io); });
}

std::shared_ptr<const Dataset> open_folder(FolderFiles files, const SourceOptions& options,
                                           const IoContext& io) {
  if (is_text_kind(options.kind)) refuse_kind(files.location.url(), "not a file", options.kind);
  const std::vector<std::string> shards = choose_shards(files, options);
  if (!shards.empty()) return open_named_shards(shards, options, io);
  return open_images(std::move(files), options, io);
}

/// Reads a table piece by piece, so that it need not fit in memory beside its rows.
class PieceReader {
 public:
  PieceReader(const Location& file, const IoContext& io) : file_(file), io_(io) {}

  /// Empty at the end.
  std::string next() {
    if (ended_) return "";
    ReadRequest request{.key = file_.key, .offset = offset_, .version = object_.version};
    if (file_.store->capabilities().ranges) request.length = kTablePieceBytes;
    ReadResult piece = read_bytes(*file_.store, request, kMaxTableBytes, io_);
    object_ = std::move(piece.object);
    offset_ += piece.bytes.size();
    ended_ = !request.length || piece.bytes.size() < kTablePieceBytes || offset_ == object_.size;
    if (std::max(offset_, object_.size) > kMaxTableBytes) {
      fail(ErrorKind::kInvalidData, "{}: is past the limit of {} GiB for a table or a manifest",
           file_.url(), kMaxTableBytes / kGiB);
    }
    return std::move(piece.bytes);
  }

  /// All of a manifest that starts with `head`.
  std::string manifest(std::string head) {
    if (ended_) return head;
    const ReadRequest end{.key = file_.key,
                          .offset = object_.size - ManifestReader::kDigestLength,
                          .version = object_.version};
    const std::string digest = read_bytes(*file_.store, end, kMaxTableBytes, io_).bytes;
    with_context(file_.url(), [&] { ManifestReader::check_end(digest); });
    head.resize(object_.size);
    read_into(*file_.store, {file_.key, object_.size, object_.version}, offset_,
              std::as_writable_bytes(std::span(head)).subspan(offset_), io_);
    return head;
  }

 private:
  const Location& file_;
  const IoContext& io_;
  ObjectInfo object_;
  uint64_t offset_ = 0;
  bool ended_ = false;
};

std::shared_ptr<const Dataset> open_file(std::string_view url, const Location& file,
                                         const SourceOptions& options, const IoContext& io) {
  if (!options.pattern.empty()) {
    fail(ErrorKind::kUsage, "{}: is one file; pattern chooses among those of a folder", file.url());
  }
  if (is_shard_kind(options.kind) || (is_shard_url(url) && options.kind != SourceKind::kUrls)) {
    return open_named_shards({std::string(url)}, options, io);
  }
  if (has_image_extension(without_query(url))) {
    fail(ErrorKind::kUsage, "{}: is one image; give its folder, or a list of URLs", file.url());
  }
  if (is_compressed(without_query(url))) {
    fail(ErrorKind::kUsage, "{}: is compressed; unpack it first", file.url());
  }
  if (options.kind != SourceKind::kAny && !is_text_kind(options.kind)) {
    refuse_kind(file.url(), "a file", options.kind);
  }
  PieceReader pieces(file, io);
  std::string head = pieces.next();
  if (head.starts_with(kManifestMagic)) {
    const std::string manifest = pieces.manifest(std::move(head));
    return with_context(file.url(), [&] { return parse_manifest(manifest, options); });
  }
  const std::string_view path = file.store->capabilities().remote ? without_query(url) : file.key;
  const std::string extension = extension_of(path);
  const TextFile text{head, [&] { return pieces.next(); },
                      extension == "csv" || extension == "tsv"};
  return with_context(file.url(), [&] {
    return read_url_table(text, options)
        .finish(std::string(path.substr(0, path.rfind('/') + 1)), options);
  });
}

void refuse_second_pattern(const SourceOptions& options) {
  if (options.pattern.empty()) return;
  fail(ErrorKind::kUsage, "the source chooses its files already; give pattern only with a folder");
}

}  // namespace

Dataset::Dataset(Labels&& labels, std::vector<std::string> field_names, uint64_t content_hash)
    : labels_(std::move(labels)), field_names_(std::move(field_names)), fingerprint_(content_hash) {
  if (size() == 0) fail(ErrorKind::kUsage, "the dataset would be empty; limit must be 1 or more");
  if (std::set(field_names_.begin(), field_names_.end()).size() < field_names_.size()) {
    fail(ErrorKind::kUsage, "fields has a name twice; give each once");
  }
  for (const int64_t label : labels_.values) fingerprint_ = mix(fingerprint_, label);
  for (const auto& name : labels_.classes) fingerprint_ = mix(fingerprint_, hash_text(name));
}

std::shared_ptr<const Dataset> Dataset::subset(std::span<const uint64_t> indices) const {
  if (indices.empty()) fail(ErrorKind::kUsage, "the subset would be empty; give 1 index or more");
  Labels labels{{}, labels_.classes, labels_.floats, labels_.width};
  labels.values.reserve(indices.size() * labels.stride());
  for (const uint64_t index : indices) {
    if (index >= size()) {
      fail(ErrorKind::kUsage, "no sample {} in a dataset of {}", index, format_count(size()));
    }
    for (const int64_t word : labels_.of(index)) labels.values.push_back(word);
  }
  return take(indices, std::move(labels));
}

SourceKind parse_source_kind(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, lowercase(trim(name)));
  if (found != std::end(kKindNames)) return static_cast<SourceKind>(found - kKindNames);
  fail(ErrorKind::kUsage, "unknown kind '{}'; {}", excerpt(name),
       suggestion(name, {std::begin(kKindNames) + 1, std::end(kKindNames)}));
}

bool is_shard_url(std::string_view url) { return shard_kind(url) != SourceKind::kAny; }

std::shared_ptr<const Dataset> open_shards(const std::vector<std::string>& urls,
                                           const SourceOptions& options, const IoContext& io) {
  refuse_second_pattern(options);
  std::vector<std::string> named;
  for (const std::string& url : urls) {
    const std::optional<PatternSource> source = PatternSource::parse(url, options, io);
    std::vector<std::string> found = source ? source->shards : std::vector{url};
    if (source && found.empty()) {
      FolderFiles files = source->list(options, io);
      found = choose_shards(files, options);
      if (found.empty())
        fail(ErrorKind::kNotFound, "{}: the pattern matches no shard", excerpt(url));
    }
    std::ranges::move(found, std::back_inserter(named));
  }
  return open_named_shards(named, options, io);
}

std::shared_ptr<const Dataset> open_dataset(std::string_view source, const SourceOptions& options,
                                            const IoContext& io) {
  if (const std::optional<PatternSource> pattern = PatternSource::parse(source, options, io)) {
    refuse_second_pattern(options);
    if (!pattern->shards.empty()) return open_named_shards(pattern->shards, options, io);
    return open_folder(pattern->list(options, io), options, io);
  }
  const Location location = options.stores.open(source);
  Store& store = *location.store;
  const bool is_file = !store.capabilities().list ||
                       (location.key != location.folder() && store.stat(location.key, io));
  if (is_file) return open_file(source, location, options, io);
  return open_folder(choose_files(source, options.pattern, true, options, io), options, io);
}

void save_manifest(const Dataset& dataset, const Location& destination, const IoContext& io) {
  write_bytes(*destination.store, destination.key, bytes_of(dataset.manifest()), {}, io);
}

std::shared_ptr<const Dataset> parse_manifest(std::string_view manifest,
                                              const SourceOptions& options) {
  ManifestReader reader(manifest);
  const auto is_saved = [&](auto& name) {
    return std::ranges::count(reader.field_names(), name) > 0;
  };
  if (!options.url_column.empty() || !options.image_column.empty() ||
      !options.label_column.empty() || !options.pattern.empty() ||
      !std::ranges::all_of(options.fields, is_saved)) {
    fail(ErrorKind::kUsage,
         "a listing keeps the files, columns and fields that it was made with; to choose others, "
         "list its source again");
  }
  if (reader.kind() == kTarKind) return parse_tar_manifest(reader, options);
  if (reader.kind() == kParquetKind) return parse_parquet_manifest(reader, options);
  ManifestReader::check(reader.kind() == ObjectDataset::kKind);
  return ObjectDataset::parse(reader, options);
}

}  // namespace headrace::image
