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

ObjectDataset::ObjectDataset(ObjectIndex index, StoreSet stores)
    : Dataset(std::move(index.labels), std::move(index.field_names),
              hash_objects(index.names, index.sizes, index.labels.size())),
      stores_(std::move(stores)),
      root_url_(std::move(index.root)),
      root_(stores_.open(root_url_)),
      names_(std::move(index.names)),
      sizes_(std::move(index.sizes)),
      versions_(std::move(index.versions)),
      fields_(std::move(index.fields)) {
  if (!root_.store->capabilities().remote) root_url_ = root_.key;
  if (!sizes_.empty()) sizes_.resize(size());
}

std::shared_ptr<const Dataset> ObjectDataset::parse(ManifestReader& manifest,
                                                    const SourceOptions& options) {
  ObjectIndex index{.labels = manifest.take_labels(options), .field_names = manifest.field_names()};
  index.root = manifest.text();
  index.sizes = manifest.array<uint64_t>();
  ManifestReader::check(index.sizes.empty() || index.sizes.size() == manifest.size());
  index.names = manifest.names();
  index.fields.resize(index.field_names.size());
  for (std::optional<CellColumn>& column : index.fields) {
    if (manifest.number() != 0) column.emplace(manifest.names());
  }
  return std::make_shared<ObjectDataset>(std::move(index), options.stores);
}

std::string ObjectDataset::manifest() const {
  ManifestWriter manifest(kKind, *this);
  manifest.text(root_url_);
  manifest.array(sizes_);
  manifest.names(names_, size());
  for (const std::optional<CellColumn>& column : fields_) {
    manifest.number(column ? 1 : 0);
    if (column) manifest.names(column->encoded(), size());
  }
  return std::move(manifest).finish();
}

std::shared_ptr<const Dataset> ObjectDataset::take(std::span<const uint64_t> indices,
                                                   Labels labels) const {
  ObjectIndex subset{.root = root_url_,
                     .names = names_.take(indices),
                     .labels = std::move(labels),
                     .field_names = field_names()};
  for (const uint64_t index : indices) {
    if (!sizes_.empty()) subset.sizes.push_back(sizes_[index]);
    if (!versions_.empty()) subset.versions.push_back(versions_[index]);
  }
  for (const std::optional<CellColumn>& column : fields_) {
    subset.fields.emplace_back();
    if (column) subset.fields.back().emplace(column->encoded().take(indices));
  }
  return std::make_shared<ObjectDataset>(std::move(subset), stores_);
}

std::string ObjectDataset::name(uint64_t index) const { return object(index).url(); }

Location ObjectDataset::object(uint64_t number) const {
  const std::string name = names_[number];
  if (!sizes_.empty()) return root_.child(name);
  if (is_absolute(name)) return stores_.open(name);
  return root_.child(name.starts_with("./") ? name.substr(2) : name);
}

Fields ObjectDataset::fields(uint64_t index) const {
  Fields row;
  row.reserve(fields_.size());
  for (const std::optional<CellColumn>& column : fields_) {
    row.push_back(column ? (*column)[index] : std::string(without_query(names_[index])));
  }
  return row;
}

}  // namespace headrace::image
