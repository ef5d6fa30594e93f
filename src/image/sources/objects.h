#pragma once

#include "image/dataset.h"
#include "image/sources/manifest.h"
#include "image/sources/names.h"

namespace headrace::image {

/// A dataset with one object for each sample.
class ObjectDataset final : public Dataset {
 public:
  static constexpr std::string_view kKind = "objects";

  /// With `sizes`, the names come from listing the folder `root` and are literal keys below it.
  /// Without, each is a URL or a path, and `root` is where relative paths start.
  ObjectDataset(std::string root, NameList names, std::vector<uint64_t> sizes, Labels labels,
                StorageOptions storage_options);
  static std::shared_ptr<const Dataset> parse(ManifestReader& manifest,
                                              const SourceOptions& options);

  std::string name(uint64_t index) const override;
  uint64_t object_count() const override { return size(); }
  Location object(uint64_t number) const override;
  std::string manifest() const override;

  Fields fields(uint64_t /*index*/) const { return Fields(field_names().size()); }
  std::optional<uint64_t> listed_version(uint64_t) const { return std::nullopt; }
  std::optional<uint64_t> listed_size(uint64_t index) const {
    return sizes_.empty() ? std::nullopt : std::optional(sizes_[index]);
  }

 private:
  std::string root_url_;
  Location root_;
  NameList names_;
  std::vector<uint64_t> sizes_;
  StorageOptions storage_options_;
};

}  // namespace headrace::image
