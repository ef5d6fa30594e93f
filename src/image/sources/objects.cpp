#include "image/sources/objects.h"

#include "base/random.h"

namespace headrace::image {
namespace {

uint64_t hash_objects(const NameList& names, const std::vector<uint64_t>& sizes, uint64_t count) {
  uint64_t hash = 0;
  for (uint64_t i = 0; i < count; ++i) {
    hash = mix(mix(hash, hash_text(without_query(names[i]))), sizes.empty() ? 0 : sizes[i]);
  }
  return hash;
}

}  // namespace

ObjectDataset::ObjectDataset(std::string root, NameList names, std::vector<uint64_t> sizes,
                             Labels labels, StorageOptions storage_options)
    : Dataset(std::move(labels), hash_objects(names, sizes, labels.values.size())),
      root_url_(std::move(root)),
      root_(open_location(root_url_, storage_options)),
      names_(std::move(names)),
      sizes_(std::move(sizes)),
      storage_options_(std::move(storage_options)) {
  if (!root_.store->capabilities().remote) root_url_ = root_.key;
  if (!sizes_.empty()) sizes_.resize(size());
}

std::shared_ptr<const Dataset> ObjectDataset::parse(ManifestReader& manifest,
                                                    const SourceOptions& options) {
  Labels labels = manifest.take_labels();
  std::string root(manifest.text());
  auto sizes = manifest.array<uint64_t>();
  ManifestReader::check(sizes.empty() || sizes.size() == labels.values.size());
  NameList names;
  while (names.size() < labels.values.size()) names.push_back(manifest.text());
  labels.values.resize(std::min(names.size(), options.limit.value_or(names.size())));
  return std::make_shared<ObjectDataset>(std::move(root), std::move(names), std::move(sizes),
                                         std::move(labels), options.storage_options);
}

std::string ObjectDataset::manifest() const {
  ManifestWriter manifest(kKind, labels());
  manifest.text(root_url_);
  manifest.array(sizes_);
  for (uint64_t i = 0; i < size(); ++i) manifest.text(names_[i]);
  return std::move(manifest).finish();
}

std::string ObjectDataset::name(uint64_t index) const { return object(index).url(); }

Location ObjectDataset::object(uint64_t number) const {
  const std::string name = names_[number];
  if (!sizes_.empty()) return root_.child(name);
  if (name.starts_with('/') || name.find("://") != std::string::npos) {
    return open_location(name, storage_options_);
  }
  return root_.child(name.starts_with("./") ? name.substr(2) : name);
}

}  // namespace headrace::image
