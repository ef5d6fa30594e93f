#pragma once

#include <optional>
#include <string>
#include <vector>

#include "image/dataset.h"

namespace headrace::bench {

/// How a dataset is stored.
enum class Packing { kLoose, kTar, kParquet };

/// For a `format` of the ingest benchmark; throws kUsage for any other word.
Packing packing_of(std::string_view format);

/// A whole picture squeezed into a square: three planes of kThumbnailSide rows.
using Thumbnail = std::string;
inline constexpr int kThumbnailSide = 96;
/// How many of the first samples have their pixels checked.
inline constexpr size_t kProbes = 16;

/// What the images at a URL are, and so what every loader must deliver.
struct Inventory {
  /// Throws kUsage if the images are spread over several stores.
  Inventory(std::string source, StorageOptions options, std::optional<uint64_t> limit,
            const IoContext& io);

  uint64_t size() const { return labels.values.size(); }
  uint64_t bytes() const;
  /// Of the first kProbes samples.
  std::vector<Thumbnail> read_thumbnails(const IoContext& io) const;

  std::string source;
  StorageOptions options;
  Packing packing = Packing::kLoose;
  image::Labels labels;
  uint64_t fingerprint = 0;
  /// Whether a table or manifest names the objects, so that listing `source` would not find them.
  bool from_table = false;
  std::shared_ptr<Store> store;
  std::vector<ObjectInfo> objects;
  /// For each shard, the index of its first sample; then `size()`. Empty for loose files.
  std::vector<uint64_t> shard_starts;

 private:
  std::shared_ptr<const image::Dataset> dataset_;
};

}  // namespace headrace::bench
