#include <nlohmann/json.hpp>

#include "base/digest.h"
#include "base/file.h"
#include "image/decoder.h"
#include "image/sources/cells.h"
#include "image/sources/pattern.h"
#include "image/sources/shards.h"
#include "image/sources/url_table.h"
#include "image/steps/steps.h"
#include "targets.h"

namespace headrace::fuzz {
namespace {

void require_manifest_round_trip(const image::Dataset& dataset) {
  const auto copy = image::parse_manifest(dataset.manifest(), {});
  require(copy->fingerprint() == dataset.fingerprint(), "a manifest gives the same dataset");
  const uint64_t ends[] = {dataset.size() - 1, 0};
  const auto subset = image::parse_manifest(dataset.subset(ends)->manifest(), {});
  require(subset->size() == 2, "a subset has a manifest");
}

void tar_shard(std::string_view input) {
  const std::string path = scratch_folder() + "/shard.tar";
  write_file(path, input);
  image::SourceOptions options;
  if (input.find(".json") != std::string_view::npos) options.fields = {"json", "label", "__key__"};
  const auto dataset = image::open_shards({path}, options, {});
  require_manifest_round_trip(*dataset);
  const auto& shards = dynamic_cast<const image::ShardDataset&>(*dataset);
  const image::BufferPool pool(0);
  for (const image::Block& block : shards.blocks()) {
    require(block.place + block.bytes <= input.size(), "an image lies in its shard");
    require(shards.read(block, shards.shard(block.shard), pool, {}).images.size() == block.samples,
            "a block is whole");
  }
}

void url_table(std::string_view input) {
  const image::TextFile file{input};
  require_manifest_round_trip(*image::read_url_table(file, {}).finish(scratch_folder(), {}));
}

/// The input lacks the digest, which no mutation would get right.
void manifest_file(std::string_view input) {
  // Remote URLs would spend the time on making stores.
  if (input.find("://") != std::string_view::npos) return;
  const auto dataset = image::parse_manifest(std::string(input) + sha256_hex(bytes_of(input)), {});
  for (uint64_t i = 0; i < dataset->size(); ++i) dataset->name(i);
  for (uint64_t i = 0; i < dataset->object_count(); ++i) dataset->object(i);
  require_manifest_round_trip(*dataset);
}

/// A pattern, and on the next line a path.
void path_pattern(std::string_view input) {
  const size_t end = std::min(input.find('\n'), input.size());
  const std::string_view path = input.substr(std::min(end + 1, input.size()));
  if (path.find('\0') != std::string_view::npos) return;  // No listing gives such a name.
  image::Pattern pattern(input.substr(0, end));
  if (pattern.matches(path)) {
    require(fmt::format("{}/", path).starts_with(pattern.start()),
            "a listing from the pattern's start finds a match");
  }
  pattern.reaches(path.substr(0, path.rfind('/') + 1));
  pattern.unmatched();
}

/// A label or a field, as text and as JSON.
void table_cell(std::string_view input) {
  image::CellColumn column;
  const auto keep = [&](const image::Cell& cell) {
    column.push_back(cell);
    require(image::to_json(column[column.encoded().size() - 1]) == image::to_json(cell),
            "a column gives back what it was given");
  };
  keep(image::parse_cell_number(input));
  const nlohmann::json value = image::parse_json(input);
  if (!value.is_discarded()) keep(image::from_json(value));
  column.infer_numbers();
}

void encoded_image(std::string_view input) {
  for (const image::Crop crop : {image::Crop::kRandomResized, image::Crop::kCenter}) {
    const image::Transform transform{.crop = crop,
                                     .height = 7,
                                     .width = 9,
                                     .resize = 12,
                                     .exif_orientation = true,
                                     .scaled_decode = crop == image::Crop::kCenter,
                                     .max_pixels = 1 << 18};
    std::vector<std::byte> output(transform.image_bytes());
    image::Decoder(transform).decode(bytes_of(input), input.size(), output.data());
  }
  namespace steps = image::steps;
  const image::Transform view{
      .height = 7,
      .width = 9,
      .steps = {
          steps::random_apply({steps::rotate(30, {steps::Interpolation::kBicubic})}, 0.2),
          steps::random_resized_crop({7, 9}, {0.1, 1}, {0.5, 2}, steps::Interpolation::kBicubic),
          steps::vertical_flip()}};
  const image::Transform views{.exif_orientation = true,
                               .scaled_decode = true,
                               .max_pixels = 1 << 18,
                               .views = {view, view}};
  std::vector<std::byte> output(views.image_bytes());
  image::Decoder(views).decode(bytes_of(input), input.size(), output.data());
}

}  // namespace

Targets dataset_targets() {
  return {{"tar", tar_shard},        {"url-table", url_table}, {"manifest", manifest_file},
          {"pattern", path_pattern}, {"cell", table_cell},     {"image", encoded_image}};
}

}  // namespace headrace::fuzz
