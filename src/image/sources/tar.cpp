#include "image/sources/tar.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "image/sources/cells.h"
#include "image/sources/columns.h"
#include "image/sources/tar_scan.h"

namespace headrace::image {
namespace {

constexpr uint64_t kBlockBytes = 4 * kMiB;
/// In a subset, a longer run of samples that are left out ends a block.
constexpr uint64_t kMaxGapBytes = 256 * kKiB;
/// A block with the fields around its images.
constexpr uint64_t kMaxSpanBytes = 4 * kMaxImageBytes;
constexpr size_t kScanThreads = 16;
constexpr size_t kScanRequests = 256;

/// Where a field comes from. Manifests hold these numbers.
enum class FieldSource : uint8_t { kKey = 0, kMember = 1, kJsonKey = 2 };

struct TarField {
  FieldSource source = FieldSource::kKey;
  std::vector<Extent> extents;  ///< One for each sample, unless it is the key.
};

struct TarSamples {
  std::vector<Extent> images;
  std::vector<TarField> fields;
  NameList keys;  ///< Empty unless a field is the key.

  bool needs_keys() const {
    return std::ranges::count(fields, FieldSource::kKey, &TarField::source) > 0;
  }
};

/// Puts the next sample into the last block if it follows closely in the same shard.
void add_to_blocks(std::vector<Block>& blocks, uint64_t shard, const Extent& image,
                   uint64_t max_gap) {
  const Block last = blocks.empty() ? Block() : blocks.back();
  const uint64_t end = last.place + last.bytes;
  if (blocks.empty() || last.shard != shard || image.offset < end || image.offset - end > max_gap ||
      image.end() - last.place > kBlockBytes) {
    blocks.push_back(
        {.shard = shard, .place = image.offset, .first_sample = last.first_sample + last.samples});
  }
  blocks.back().bytes = image.end() - blocks.back().place;
  ++blocks.back().samples;
}

/// Text, integers and JSON go by the extensions that WebDataset gives them.
Cell member_cell(std::string_view name, std::string_view content) {
  const std::string extension = extension_of(fmt::format(".{}", name));
  const auto is_one_of = [&](std::initializer_list<std::string_view> extensions) {
    return std::ranges::count(extensions, extension) > 0;
  };
  if (is_one_of({"txt", "text", "transcript", "caption"})) return std::string(content);
  if (is_one_of({"cls", "cls2", "class", "index", "inx", "id"})) {
    const Cell number = parse_cell_number(trim(content));
    return is_missing(number) ? Cell(std::string(trim(content))) : number;
  }
  if (is_one_of({"json", "jsn"})) return Json{std::string(content)};
  return Blob{std::string(content)};
}

class TarDataset final : public ShardDataset {
 public:
  TarDataset(ShardIndex index, TarSamples samples)
      : ShardDataset(std::move(index)), samples_(std::move(samples)) {
    samples_.images.resize(size());
    for (TarField& field : samples_.fields) {
      if (field.source != FieldSource::kKey) field.extents.resize(size());
    }
  }

  BlockData read(const Block& block, const Shard& from, const BufferPool& pool,
                 const IoContext& io) const override {
    const Block whole = with_fields(block);
    const std::shared_ptr<Buffer> buffer = pool.take_at_least(whole.bytes);
    const MutableBytes bytes = buffer->bytes().first(whole.bytes);
    from.read(whole.place, bytes, io);
    BlockData data = unpack(whole, bytes);
    data.owner = buffer;
    return data;
  }

  std::optional<Block> block_of_sample(uint64_t index) const override {
    const Extent& image = samples_.images[index];
    return with_fields({block_of(index).shard, image.offset, image.length, index, 1});
  }

  BlockData unpack(const Block& block, Bytes bytes) const override {
    const auto content = [&](const Extent& extent) {
      const uint64_t offset = extent.offset - block.place;
      ManifestReader::check(offset <= bytes.size() && extent.length <= bytes.size() - offset);
      return bytes.subspan(offset, extent.length);
    };
    BlockData data;
    for (uint64_t i = block.first_sample; i < block.first_sample + block.samples; ++i) {
      data.images.push_back(content(samples_.images[i]));
      if (!samples_.fields.empty()) data.fields.push_back(fields_of(i, content));
    }
    return data;
  }

  std::string manifest() const override {
    ManifestWriter manifest = start_manifest(kTarKind);
    manifest.array(samples_.images);
    for (const TarField& field : samples_.fields) {
      manifest.number(static_cast<uint64_t>(field.source));
      manifest.array(field.extents);
    }
    if (samples_.needs_keys()) manifest.names(samples_.keys, size());
    return std::move(manifest).finish();
  }

 private:
  /// Blocks are cut by their images alone, so that asking for a field never changes the order.
  Block with_fields(Block block) const {
    uint64_t end = block.place + block.bytes;
    for (const TarField& field : samples_.fields) {
      if (field.source == FieldSource::kKey) continue;
      for (const Extent& extent :
           std::span(field.extents).subspan(block.first_sample, block.samples)) {
        if (extent.offset == 0) continue;
        block.place = std::min(block.place, extent.offset);
        end = std::max(end, extent.end());
      }
    }
    block.bytes = end - block.place;
    if (block.bytes > kMaxSpanBytes) {
      fail(ErrorKind::kInvalidData, "{}: with its fields, it is past the limit of {} MiB",
           name(block.first_sample), kMaxSpanBytes / kMiB);
    }
    return block;
  }

  Fields fields_of(uint64_t index, const std::function<Bytes(const Extent&)>& content) const {
    nlohmann::json json;
    uint64_t parsed = 0;
    const auto parse = [&](const Extent& extent) {
      if (std::exchange(parsed, extent.offset) == extent.offset) return;
      json = extent.length > kMaxTarTextBytes ? nlohmann::json(nlohmann::json::value_t::discarded)
                                              : parse_json(text_of(content(extent)));
      if (!json.is_discarded()) return;
      fail(ErrorKind::kInvalidData, "{}: its JSON is not valid, or is past the limit of {} MiB",
           name(index), kMaxTarTextBytes / kMiB);
    };
    Fields row(samples_.fields.size());
    for (size_t i = 0; i < row.size(); ++i) {
      const TarField& field = samples_.fields[i];
      if (field.source == FieldSource::kKey) {
        row[i] = samples_.keys[index];
        continue;
      }
      const Extent& extent = field.extents[index];
      if (extent.offset == 0) continue;
      if (field.source == FieldSource::kMember) {
        row[i] = member_cell(field_names()[i], text_of(content(extent)));
        if (std::holds_alternative<Json>(row[i])) parse(extent);
      } else {
        parse(extent);
        if (const auto* value = find_json_key(json, field_names()[i])) row[i] = from_json(*value);
      }
    }
    return row;
  }

  std::shared_ptr<const Dataset> take(std::span<const uint64_t> indices,
                                      Labels labels) const override {
    ShardIndex subset = start_subset(indices, std::move(labels));
    TarSamples taken;
    for (const uint64_t index : indices) {
      taken.images.push_back(samples_.images[index]);
      add_to_blocks(subset.blocks, block_of(index).shard, taken.images.back(), kMaxGapBytes);
    }
    for (const TarField& field : samples_.fields) {
      TarField& copy = taken.fields.emplace_back(TarField{field.source});
      if (field.source == FieldSource::kKey) continue;
      for (const uint64_t index : indices) copy.extents.push_back(field.extents[index]);
    }
    if (samples_.needs_keys()) taken.keys = samples_.keys.take(indices);
    return std::make_shared<TarDataset>(std::move(subset), std::move(taken));
  }

  TarSamples samples_;
};

/// The scans of all shards, to be joined into one dataset.
struct TarScans {
  const std::vector<Shard>& shards;
  std::vector<TarScan> scans;

  std::string sample_name(size_t shard, uint64_t sample) const {
    return fmt::format("{}, sample {}", shards[shard].location.url(),
                       printable(scans[shard].keys[sample]));
  }

  std::string sample_name(uint64_t index) const {
    size_t shard = 0;
    while (index >= scans[shard].keys.size()) index -= scans[shard++].keys.size();
    return sample_name(shard, index);
  }

  [[noreturn]] void refuse_unknown(std::string_view argument, std::string_view name) const {
    const auto first =
        std::ranges::find_if(scans, [](auto& scan) { return !scan.offered.empty(); });
    fail(ErrorKind::kInvalidData,
         "{}: no sample has a member or a key of its JSON named '{}'; for {}, choose from {}",
         shards.front().location.url(), excerpt(name), argument,
         printable(join(first->offered, ", ").substr(0, 300)));
  }

  /// For shards in which no labels were found.
  void check_none_like_labels() const {
    for (const TarScan& scan : scans) {
      for (const std::string& name : scan.offered) {
        const bool was_read = name == "cls" || name == "json.label";
        if (was_read || std::ranges::none_of(split(name, '.'), is_label_name)) continue;
        fail(ErrorKind::kUsage, "{0}: '{1}' may hold the labels; pass label_column='{1}' or 'none'",
             shards.front().location.url(), excerpt(name));
      }
    }
  }

  TarField join_field(size_t number, const std::string& name) {
    const auto any = [&](bool FieldScan::* flag) {
      return std::ranges::any_of(scans, [&](auto& scan) { return scan.fields[number].*flag; });
    };
    const bool is_member = any(&FieldScan::is_member);
    if (!is_member && !any(&FieldScan::is_json_key)) {
      if (!is_key_field(name)) refuse_unknown("fields", name);
      return {FieldSource::kKey};
    }
    TarField joined{is_member ? FieldSource::kMember : FieldSource::kJsonKey};
    for (size_t shard = 0; shard < scans.size(); ++shard) {
      const FieldScan field = std::move(scans[shard].fields[number]);
      if (is_member && field.first_without_member) {
        fail(ErrorKind::kInvalidData, "{}: has no .{}, which fields names; add it, if only empty",
             sample_name(shard, *field.first_without_member), excerpt(name));
      }
      joined.extents.insert(joined.extents.end(), field.extents.begin(), field.extents.end());
    }
    return joined;
  }
};

}  // namespace

std::shared_ptr<const Dataset> open_tar(std::vector<Shard> shards, const SourceOptions& options,
                                        const IoContext& io) {
  if (!options.url_column.empty()) {
    fail(ErrorKind::kUsage, "tar shards hold images, not URLs; use image_column, not url_column");
  }
  TarScans all{shards, std::vector<TarScan>(shards.size())};
  const size_t requests = kScanRequests / std::min(shards.size(), kScanThreads);
  parallel_for(shards.size(), kScanThreads,
               [&](size_t i) { all.scans[i] = scan_tar(shards[i], options, requests, io); });

  ShardIndex index{.field_names = options.fields};
  TarSamples samples;
  LabelCollector labels;
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    labels.append(std::exchange(all.scans[shard].labels, {}));
    for (const Extent& image : std::exchange(all.scans[shard].images, {})) {
      add_to_blocks(index.blocks, shard, image, UINT64_MAX);
      samples.images.push_back(image);
    }
  }
  if (samples.images.empty()) {
    fail(ErrorKind::kInvalidData, "{}: holds no images", shards.front().location.url());
  }
  if (labels.all_missing() && !options.label_column.empty() && options.label_column != "none") {
    all.refuse_unknown("label_column", options.label_column);
  }
  if (labels.all_missing() && options.label_column.empty() && options.fields.empty()) {
    all.check_none_like_labels();
  }
  index.labels = std::move(labels).finish(options, [&](uint64_t i) { return all.sample_name(i); });
  for (size_t i = 0; i < options.fields.size(); ++i) {
    samples.fields.push_back(all.join_field(i, options.fields[i]));
  }
  for (TarScan& scan : all.scans) {
    const NameList keys = std::move(scan.keys);
    for (size_t i = 0; i < keys.size() && samples.needs_keys(); ++i)
      samples.keys.push_back(keys[i]);
  }
  index.shards = std::move(shards);
  return std::make_shared<TarDataset>(std::move(index), std::move(samples));
}

std::shared_ptr<const Dataset> parse_tar_manifest(ManifestReader& manifest,
                                                  const SourceOptions& options) {
  ShardIndex index = ShardIndex::parse(manifest, options);
  for (const Block& block : index.blocks) ManifestReader::check(block.bytes <= kMaxImageBytes);
  TarSamples samples{manifest.array<Extent>(), std::vector<TarField>(index.field_names.size())};
  ManifestReader::check(samples.images.size() == manifest.size());
  for (TarField& field : samples.fields) {
    const uint64_t source = manifest.number();
    ManifestReader::check(source <= static_cast<uint64_t>(FieldSource::kJsonKey));
    field = {static_cast<FieldSource>(source), manifest.array<Extent>()};
    ManifestReader::check(field.extents.size() ==
                          (field.source == FieldSource::kKey ? 0 : manifest.size()));
  }
  if (samples.needs_keys()) samples.keys = manifest.names();
  return std::make_shared<TarDataset>(std::move(index), std::move(samples));
}

}  // namespace headrace::image
