#include "image/sources/parquet.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "base/units.h"
#include "image/bulk.h"
#include "image/sources/parquet_columns.h"
#include "image/sources/url_table.h"

namespace headrace::image {
namespace {

constexpr int kMetadataThreads = 64;
constexpr uint64_t kMaxParquetRows = uint64_t{1} << 32;

void require_reader(const SourceOptions& options) {
  if (options.parquet) return;
  fail(ErrorKind::kUsage, "Parquet is read through pyarrow; use the Python package");
}

class ParquetDataset final : public ShardDataset {
 public:
  /// `rows` has each sample's row in its group, or is empty if all rows are there.
  ParquetDataset(ShardIndex index, ParquetColumns columns, std::vector<uint64_t> rows,
                 std::shared_ptr<ParquetReader> reader, StoreSet stores)
      : ShardDataset(std::move(index)),
        columns_(std::move(columns)),
        rows_(std::move(rows)),
        reader_(std::move(reader)),
        stores_(std::move(stores)) {
    if (!rows_.empty()) rows_.resize(size());
  }

  BlockData read(const Block& block, const Shard& file, const BufferPool& pool,
                 const IoContext& io) const override {
    struct Content {
      RowGroup group;
      std::vector<std::string> files;  ///< Of the rows that have a path in place of bytes.
    };
    std::vector<std::string> names = columns_.fields;
    names.push_back(columns_.image);
    uint64_t rows = 0;
    for (uint64_t i = 0; i < block.samples; ++i) rows = std::max(rows, row(block, i) + 1);
    const auto content = std::make_shared<Content>(
        Content{RowGroup(*reader_, file, block.place, std::move(names), rows, pool, io)});
    const RowGroup& group = content->group;

    BlockData data{.owner = content};
    std::vector<std::string> paths;
    std::vector<uint64_t> places;
    with_context(file.location.url(), [&] {
      for (uint64_t i = 0; i < block.samples; ++i) {
        data.images.push_back(bytes_of(group.image(columns_.image, row(block, i))));
        if (!columns_.fields.empty()) data.fields.push_back(fields_of(group, block, i));
        if (!data.images.back().empty()) continue;
        const Cell cell = group.cell(columns_.image, row(block, i));
        if (const auto* path = std::get_if<std::string>(&cell); path != nullptr && !path->empty()) {
          paths.push_back(is_absolute(*path) ? *path : group.root() + *path);
          places.push_back(i);
        }
      }
      if (!paths.empty()) content->files = fetch_all(paths, stores_, io);
    });
    for (size_t i = 0; i < places.size(); ++i) data.images[places[i]] = bytes_of(content->files[i]);
    return data;
  }

  std::string manifest() const override {
    ManifestWriter manifest = start_manifest(kParquetKind);
    manifest.text(columns_.image);
    manifest.texts(columns_.fields);
    manifest.array(rows_);
    return std::move(manifest).finish();
  }

 private:
  uint64_t row(const Block& block, uint64_t i) const {
    return rows_.empty() ? i : rows_[block.first_sample + i];
  }

  Fields fields_of(const RowGroup& group, const Block& block, uint64_t i) const {
    Fields fields;
    fields.reserve(columns_.fields.size());
    for (const std::string& column : columns_.fields) {
      fields.push_back(column.empty() ? name(block.first_sample + i)
                                      : group.field(column, row(block, i)));
    }
    return fields;
  }

  std::shared_ptr<const Dataset> take(std::span<const uint64_t> indices,
                                      Labels labels) const override {
    ShardIndex subset = start_subset(indices, std::move(labels));
    std::vector<Block>& blocks = subset.blocks;
    std::vector<uint64_t> rows;
    std::set<std::pair<uint64_t, uint64_t>> groups;
    for (const uint64_t index : indices) {
      const Block& from = block_of(index);
      if (blocks.empty() || blocks.back().shard != from.shard ||
          blocks.back().place != from.place) {
        blocks.push_back({from.shard, from.place, from.bytes, rows.size(), 0});
        groups.emplace(from.shard, from.place);
      }
      ++blocks.back().samples;
      rows.push_back(row(from, index - from.first_sample));
    }
    constexpr size_t kFewReads = 64;
    if (blocks.size() > std::max(2 * groups.size(), kFewReads)) {
      fail(ErrorKind::kUsage,
           "Parquet is read in whole row groups, and this order would take {} reads of {} groups; "
           "sort the indices, and let the loader shuffle",
           format_count(blocks.size()), format_count(groups.size()));
    }
    return std::make_shared<ParquetDataset>(std::move(subset), columns_, std::move(rows), reader_,
                                            stores_);
  }

  ParquetColumns columns_;
  std::vector<uint64_t> rows_;
  std::shared_ptr<ParquetReader> reader_;
  StoreSet stores_;
};

/// Reads the footers of some files, and then their labels.
class ParquetListing {
 public:
  ParquetListing(std::vector<Shard> files, const SourceOptions& options, const IoContext& io)
      : files_(std::move(files)),
        options_(options),
        io_(io),
        threads_(files_.front().location.store->capabilities().remote ? kMetadataThreads
                                                                      : available_cores()),
        footers_(files_.size()) {
    parallel_for(files_.size(), threads_,
                 [this](size_t i) { footers_[i] = options_.parquet->footer(files_[i], io_); });
    columns_ = ParquetColumns::choose(files_.front(), footers_.front(), options_);
    for (size_t i = 0; i < files_.size(); ++i) add_blocks(i);
    if (blocks_.empty()) {
      fail(ErrorKind::kInvalidData, "{}: has no rows", files_.front().location.url());
    }
  }

  std::shared_ptr<const Dataset> open() && {
    const bool has_paths = std::ranges::all_of(blocks_, [this](const Block& block) {
      return std::ranges::count(footers_[block.shard].path_columns, columns_.image) > 0;
    });
    Labels labels = read_labels();
    if (has_paths) return read_paths(std::move(labels));
    return std::make_shared<ParquetDataset>(
        ShardIndex{std::move(files_), std::move(blocks_), std::move(labels), options_.fields},
        std::move(columns_), std::vector<uint64_t>(), options_.parquet, options_.stores);
  }

 private:
  void add_blocks(size_t file) {
    const ParquetFooter& footer = footers_[file];
    if (ParquetColumns::choose(files_[file], footer, options_) != columns_) {
      fail(ErrorKind::kInvalidData, "{}: its columns differ from those of {}; choose with pattern",
           files_[file].location.url(), files_.front().location.url());
    }
    for (size_t group = 0; group < footer.group_rows.size(); ++group) {
      const uint64_t rows = footer.group_rows[group];
      if (rows > kMaxParquetRows - samples_) {
        fail(ErrorKind::kInvalidData, "{}: takes the dataset past the limit of {} rows",
             files_[file].location.url(), format_count(kMaxParquetRows));
      }
      if (rows > 0) blocks_.push_back({file, group, footer.group_bytes[group], samples_, rows});
      samples_ += rows;
    }
  }

  std::string row_name(uint64_t sample) const {
    const Block& block =
        *std::prev(std::ranges::upper_bound(blocks_, sample, {}, &Block::first_sample));
    const Block& opening = *std::ranges::lower_bound(blocks_, block.shard, {}, &Block::shard);
    return fmt::format("{}, row {}", files_[block.shard].location.url(),
                       sample - opening.first_sample);
  }

  RowGroup read(const Block& block, std::vector<std::string> columns) const {
    return {*options_.parquet, files_[block.shard], block.place, std::move(columns),
            block.samples,     BufferPool(0),       io_};
  }

  const std::vector<std::string>& class_names(const Block& block) const {
    static const std::vector<std::string> none;
    const auto& all = footers_[block.shard].class_names;
    const auto found = all.find(columns_.label);
    return found == all.end() ? none : found->second;
  }

  Labels read_labels() const {
    const std::vector<std::string>& names = class_names(blocks_.front());
    bool renamed = !options_.classes.empty() && options_.classes != names;
    for (size_t i = 1; i < blocks_.size(); ++i) {
      if (blocks_[i].shard == blocks_[i - 1].shard || class_names(blocks_[i]) == names) continue;
      renamed = true;
      if (!options_.classes.empty()) continue;
      fail(ErrorKind::kInvalidData,
           "{}: names its classes otherwise than {}; pass classes, to number them all by name",
           files_[blocks_[i].shard].location.url(), files_[blocks_[0].shard].location.url());
    }
    std::vector<LabelCollector> parts(blocks_.size());
    parallel_for(blocks_.size(), threads_, [&](size_t i) {
      const Block& block = blocks_[i];
      if (columns_.label.empty()) return parts[i].add_missing(block.samples);
      const RowGroup group = read(block, {columns_.label});
      with_context(files_[block.shard].location.url(), [&] {
        for (uint64_t row = 0; row < block.samples; ++row) {
          parts[i].add(group.cell(columns_.label, row));
        }
      });
      if (renamed) parts[i].name_integers(class_names(block));
    });
    LabelCollector all;
    for (LabelCollector& part : parts) all.append(std::exchange(part, {}));
    const RowName name = [this](uint64_t sample) { return row_name(sample); };
    if (names.empty() || renamed) return std::move(all).finish(options_, name);

    Labels labels = std::move(all).finish({}, name);
    for (size_t i = 0; i < labels.values.size() && !labels.floats; ++i) {
      if (labels.values[i] < std::ssize(names)) continue;
      fail(ErrorKind::kInvalidData, "{}: the label is {}, but the file names only {} classes",
           row_name(i / labels.stride()), labels.values[i], names.size());
    }
    if (!labels.floats) labels.classes = names;
    keep_first(labels, options_.limit);
    return labels;
  }

  /// The files are a table of URLs, not shards.
  std::shared_ptr<const Dataset> read_paths(Labels labels) const {
    std::vector<std::optional<size_t>> places;
    places.reserve(columns_.fields.size());
    for (const std::string& field : columns_.fields) {
      places.push_back(field.empty() ? std::nullopt : std::optional(places.size()));
    }
    std::vector<std::string> names = columns_.fields;
    names.push_back(columns_.image);
    const std::string root = Partitions(files_.front()).root;
    UrlTable table(places);
    for (size_t first = 0; first < blocks_.size() && table.size() < labels.size();) {
      std::vector<std::optional<RowGroup>> groups;
      constexpr uint64_t kRowsAtOnce = 1 << 20;
      for (size_t i = first; i < blocks_.size() && std::ssize(groups) < threads_ &&
                             blocks_[i].first_sample - table.size() < kRowsAtOnce;
           ++i) {
        groups.emplace_back();
      }
      parallel_for(groups.size(), threads_,
                   [&](size_t i) { groups[i] = read(blocks_[first + i], names); });
      for (const std::optional<RowGroup>& group : groups) {
        add_paths(*group, blocks_[first++], root, table);
      }
    }
    return std::move(table).finish(root, std::move(labels), options_);
  }

  void add_paths(const RowGroup& group, const Block& block, const std::string& root,
                 UrlTable& table) const {
    for (uint64_t row = 0; row < block.samples; ++row) {
      try {
        Cell url = group.cell(columns_.image, row);
        auto* path = std::get_if<std::string>(&url);
        if (path != nullptr && !path->empty() && group.root() != root && !is_absolute(*path)) {
          path->insert(0, group.root());
        }
        table.add_url(url);
        for (size_t i = 0; i < table.fields.size(); ++i) {
          if (auto& cells = table.fields[i]) cells->push_back(group.field(columns_.fields[i], row));
        }
      } catch (const Error& error) {
        fail(error.kind(), "{}: {}", row_name(block.first_sample + row), error.what());
      }
    }
  }

  std::vector<Shard> files_;
  const SourceOptions& options_;
  const IoContext& io_;
  int threads_;
  std::vector<ParquetFooter> footers_;
  ParquetColumns columns_;
  std::vector<Block> blocks_;
  uint64_t samples_ = 0;
};

}  // namespace

std::shared_ptr<const Dataset> open_parquet(std::vector<Shard> files, const SourceOptions& options,
                                            const IoContext& io) {
  require_reader(options);
  return ParquetListing(std::move(files), options, io).open();
}

std::shared_ptr<const Dataset> parse_parquet_manifest(ManifestReader& manifest,
                                                      const SourceOptions& options) {
  require_reader(options);
  ShardIndex index = ShardIndex::parse(manifest, options);
  ParquetColumns columns{std::string(manifest.text())};
  std::vector<uint64_t> rows;
  if (manifest.version() >= 2) {
    columns.fields = manifest.texts();
    rows = manifest.array<uint64_t>();
  }
  ManifestReader::check(columns.fields.size() == index.field_names.size() &&
                        rows.size() == index.positions.size() &&
                        std::ranges::all_of(rows, [](auto row) { return row < kMaxParquetRows; }));
  return std::make_shared<ParquetDataset>(std::move(index), std::move(columns), std::move(rows),
                                          options.parquet, options.stores);
}

}  // namespace headrace::image
