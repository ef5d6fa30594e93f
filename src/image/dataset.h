#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "image/cell.h"
#include "store/store.h"

namespace headrace::image {

/// The largest encoded image.
inline constexpr uint64_t kMaxImageBytes = 256 * kMiB;

struct Labels {
  /// `stride()` words for each sample. -1 where the source has no labels, and after a short row.
  std::vector<int64_t> values;
  std::vector<std::string> classes;  ///< `classes[label]` is its name.
  bool floats = false;               ///< Whether the words are the bits of doubles.
  uint64_t width = 0;                ///< The length of each sample's row; 0 for single labels.

  uint64_t stride() const { return std::max<uint64_t>(width, 1); }
  uint64_t size() const { return values.size() / stride(); }
  std::span<const int64_t> of(uint64_t index) const {
    return std::span(values).subspan(index * stride(), stride());
  }
};

/// A numbered list of labelled images. It never changes, so threads and loaders can share it.
class Dataset {
 public:
  virtual ~Dataset() = default;

  uint64_t size() const { return labels_.size(); }
  const Labels& labels() const { return labels_; }
  /// What travels with each sample besides its image and label.
  const std::vector<std::string>& field_names() const { return field_names_; }
  /// Covers the samples' names, sizes, labels and order, but not where the dataset is kept.
  uint64_t fingerprint() const { return fingerprint_; }

  /// Names a sample for the user: its URL, or its shard's and its place there.
  virtual std::string name(uint64_t index) const = 0;
  /// The stored objects that hold the samples: one for each, or the shards.
  virtual uint64_t object_count() const = 0;
  virtual Location object(uint64_t number) const = 0;
  /// What `parse_manifest` makes the same dataset from, without listing or scanning.
  virtual std::string manifest() const = 0;

  /// The dataset whose sample i is `indices[i]` of this one, with the same classes and fields.
  std::shared_ptr<const Dataset> subset(std::span<const uint64_t> indices) const;

 protected:
  Dataset(Labels&& labels, std::vector<std::string> field_names, uint64_t content_hash);

  /// Makes the subset. `indices` are in range, and `labels` are theirs.
  virtual std::shared_ptr<const Dataset> take(std::span<const uint64_t> indices,
                                              Labels labels) const = 0;

 private:
  Labels labels_;
  std::vector<std::string> field_names_;
  uint64_t fingerprint_;
};

class ParquetReader;

/// How to read a source that could be read in several ways.
enum class SourceKind {
  kAny,
  kImages,   ///< A folder's images, not its shards.
  kFolders,  ///< The images in class folders, not those beside them.
  kFlat,     ///< The images at any depth, without labels.
  kTar,
  kParquet,
  kTable,  ///< Lines of cells.
  kUrls,   ///< Lines that are each one URL.
};

/// From "folders", "tar" and so on. Empty is kAny.
SourceKind parse_source_kind(std::string_view name);

struct SourceOptions {
  /// Opens every URL of the dataset, for as long as that lives.
  StoreSet stores = StoreSet();
  /// Keeps only the first samples. The classes are still those of the whole source.
  std::optional<uint64_t> limit;
  /// Columns of a table, or members of a tar sample; if empty, they are found by their usual
  /// names. A source without labels has the `label_column` "none".
  std::string url_column;
  std::string image_column;
  std::string label_column;
  /// Chooses among a folder's files, with wildcards and braces.
  std::string pattern;
  SourceKind kind = SourceKind::kAny;
  /// If not empty, it numbers the classes, and any other label is an error.
  std::vector<std::string> classes;
  /// Columns, tar members or keys of their JSON to carry with each sample, or "__key__".
  std::vector<std::string> fields;
  /// If not empty, a local folder where processes share the listings of remote tar shards.
  std::string listings_folder;
  /// Needed for Parquet; the Python package has one.
  std::shared_ptr<ParquetReader> parquet;
};

/// Lists `source`, which is one of:
/// - a folder of class folders, of images, of WebDataset shards (*.tar) or of Parquet files;
/// - one shard, or a pattern such as "train-{000..127}.tar" or "data/train-*";
/// - a CSV table of URLs and labels, or a list of URLs;
/// - a manifest.
/// Where it has several readings, the error names the option that settles it.
std::shared_ptr<const Dataset> open_dataset(std::string_view source, const SourceOptions& options,
                                            const IoContext& io);

/// A dataset of these WebDataset shards, or of these Parquet files, in this order. Each may be a
/// pattern.
std::shared_ptr<const Dataset> open_shards(const std::vector<std::string>& urls,
                                           const SourceOptions& options, const IoContext& io);
/// Whether `url` ends as a shard's does.
bool is_shard_url(std::string_view url);

void save_manifest(const Dataset& dataset, const Location& destination, const IoContext& io);
std::shared_ptr<const Dataset> parse_manifest(std::string_view manifest,
                                              const SourceOptions& options);

}  // namespace headrace::image
