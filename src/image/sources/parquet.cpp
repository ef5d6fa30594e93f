#include "image/sources/parquet.h"

#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "image/sources/columns.h"
#include "image/sources/labels.h"

namespace headrace::image {
namespace {

constexpr int kMetadataThreads = 64;

void require_reader(const SourceOptions& options) {
  if (options.parquet) return;
  fail(ErrorKind::kUsage, "Parquet is read through pyarrow; use the Python package");
}

void check_rows(const Shard& file, const Block& block, uint64_t found) {
  if (found >= block.samples) return;
  fail(ErrorKind::kInvalidData, "{}: row group {} has {} rows, not {}", file.location.url(),
       block.place, found, block.samples);
}

class ParquetDataset final : public ShardDataset {
 public:
  ParquetDataset(ShardIndex index, std::string column, std::shared_ptr<ParquetReader> reader)
      : ShardDataset(std::move(index)), column_(std::move(column)), reader_(std::move(reader)) {}

  BlockData read(const Block& block, const Shard& file, const BufferPool& pool,
                 const IoContext& io) const override {
    const auto table =
        std::make_shared<ArrowData>(reader_->read(file, block.place, column_, pool, io));
    BlockData data{.owner = table};
    with_context(file.location.url(), [&] {
      for (const std::string_view image : table->images()) data.images.push_back(bytes_of(image));
    });
    check_rows(file, block, data.images.size());
    return data;
  }

  std::string manifest() const override {
    ManifestWriter manifest = start_manifest(kParquetKind);
    manifest.text(column_);
    return std::move(manifest).finish();
  }

 private:
  std::string column_;
  std::shared_ptr<ParquetReader> reader_;
};

struct Columns {
  std::string image;
  std::string label;  ///< Empty if there is none.

  bool operator==(const Columns&) const = default;
};

Columns choose_columns(const Shard& file, const ColumnNames& names, const SourceOptions& options) {
  return with_context(file.location.url(), [&] {
    Columns columns{names[image_column(names, options)]};
    if (const auto label = label_column(names, options)) columns.label = names[*label];
    return columns;
  });
}

LabelCollector read_labels(const Shard& file, const Block& block, const std::string& column,
                           ParquetReader& reader, const IoContext& io) {
  LabelCollector labels;
  uint64_t rows = 0;
  const auto add = [&](std::optional<std::string_view> cell) {
    if (rows++ < block.samples) labels.add(cell.value_or(""));
  };
  if (column.empty()) {
    while (rows < block.samples) add(std::nullopt);
  } else {
    const ArrowData table = reader.read(file, block.place, column, BufferPool(0), io);
    with_context(file.location.url(), [&] { table.for_each_text(0, add); });
  }
  check_rows(file, block, rows);
  return labels;
}

}  // namespace

std::shared_ptr<const Dataset> open_parquet(std::vector<Shard> files, const SourceOptions& options,
                                            const IoContext& io) {
  require_reader(options);
  ParquetReader& reader = *options.parquet;
  const int threads =
      files.front().location.store->capabilities().remote ? kMetadataThreads : available_cores();
  std::vector<ParquetFooter> footers(files.size());
  parallel_for(files.size(), threads, [&](size_t i) { footers[i] = reader.footer(files[i], io); });

  const Columns columns = choose_columns(files.front(), footers.front().columns, options);
  std::vector<Block> blocks;
  uint64_t samples = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    if (choose_columns(files[i], footers[i].columns, options) != columns) {
      fail(ErrorKind::kInvalidData, "{}: its columns differ from those of {}",
           files[i].location.url(), files.front().location.url());
    }
    for (size_t group = 0; group < footers[i].group_rows.size(); ++group) {
      const uint64_t rows = footers[i].group_rows[group];
      if (rows > 0) blocks.push_back({i, group, footers[i].group_bytes[group], samples, rows});
      samples += rows;
    }
  }
  if (samples == 0) fail(ErrorKind::kInvalidData, "{}: has no rows", files.front().location.url());

  std::vector<LabelCollector> parts(blocks.size());
  parallel_for(blocks.size(), threads, [&](size_t i) {
    parts[i] = read_labels(files[blocks[i].shard], blocks[i], columns.label, reader, io);
  });
  LabelCollector all;
  for (LabelCollector& part : parts) all.append(std::exchange(part, {}));
  Labels labels = std::move(all).by_value(options);
  std::vector<std::string> names = reader.class_names(files.front(), columns.label, io);
  if (!names.empty() && names.size() >= labels.classes.size()) labels.classes = std::move(names);

  return std::make_shared<ParquetDataset>(
      ShardIndex{std::move(files), std::move(blocks), std::move(labels)}, columns.image,
      options.parquet);
}

std::shared_ptr<const Dataset> parse_parquet_manifest(ManifestReader& manifest,
                                                      const SourceOptions& options) {
  require_reader(options);
  ShardIndex index = ShardIndex::parse(manifest, options);
  return std::make_shared<ParquetDataset>(std::move(index), std::string(manifest.text()),
                                          options.parquet);
}

}  // namespace headrace::image
