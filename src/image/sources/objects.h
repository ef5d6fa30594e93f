#pragma once

#include "image/dataset.h"
#include "image/sources/cells.h"
#include "image/sources/manifest.h"
#include "image/sources/names.h"

namespace headrace::image {

struct ObjectIndex {
  /// With `sizes`, the names come from listing the folder `root` and are literal keys below it.
  /// Without, each is a URL or a path, and `root` is where relative paths start.
  std::string root;
  NameList names;
  std::vector<uint64_t> sizes;
  std::vector<uint64_t> versions;  ///< Likewise from the listing, if there was one.
  Labels labels;                   ///< There may be fewer than names, which drops the last samples.
  std::vector<std::string> field_names;
  /// One for each field; unset for the sample's key, which is its name.
  std::vector<std::optional<CellColumn>> fields;
};

/// A dataset with one object for each sample.
class ObjectDataset final : public Dataset {
 public:
  static constexpr std::string_view kKind = "objects";

  ObjectDataset(ObjectIndex index, StoreSet stores);
  static std::shared_ptr<const Dataset> parse(ManifestReader& manifest,
                                              const SourceOptions& options);

  std::string name(uint64_t index) const override;
  uint64_t object_count() const override { return size(); }
  Location object(uint64_t number) const override;
  std::string manifest() const override;

  Fields fields(uint64_t index) const;
  std::optional<uint64_t> listed_size(uint64_t index) const {
    return sizes_.empty() ? std::nullopt : std::optional(sizes_[index]);
  }
  /// `hash_text` of the version that the listing saw. Tables and manifests have none.
  std::optional<uint64_t> listed_version(uint64_t index) const {
    return versions_.empty() ? std::nullopt : std::optional(versions_[index]);
  }

 private:
  std::shared_ptr<const Dataset> take(std::span<const uint64_t> indices,
                                      Labels labels) const override;

  StoreSet stores_;
  std::string root_url_;
  Location root_;
  NameList names_;
  std::vector<uint64_t> sizes_;
  std::vector<uint64_t> versions_;
  std::vector<std::optional<CellColumn>> fields_;
};

}  // namespace headrace::image
