#include "bench/workloads/ingest/inventory.h"

#include <numeric>

#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "base/text.h"
#include "bench/staging/fixtures.h"
#include "bench/support/json.h"
#include "bench/workloads/ingest/python_helper.h"
#include "image/loader.h"
#include "image/sources/objects.h"
#include "image/sources/parquet.h"

namespace headrace::bench {
namespace {

constexpr int kStatsInFlight = 64;
/// Under this bound on the aspect ratio, a crop of the full area is the whole picture.
constexpr double kAnyRatio = 1e4;

struct NeedsPython : std::exception {};

/// Lets the harness hold a Parquet dataset's index, which is all that it needs.
class NoParquetReader : public image::ParquetReader {
 public:
  image::ParquetFooter footer(const image::Shard& /*file*/, const IoContext& /*io*/) override {
    throw NeedsPython();
  }
  image::ArrowData read(const image::Shard& /*file*/, uint64_t /*group*/,
                        const std::vector<std::string>& /*columns*/,
                        const image::BufferPool& /*pool*/, const IoContext& /*io*/) override {
    throw NeedsPython();
  }
};

std::optional<uint64_t> listed_size(const image::Dataset& dataset, uint64_t number) {
  const auto* loose = dynamic_cast<const image::ObjectDataset*>(&dataset);
  return loose != nullptr ? loose->listed_size(number) : std::nullopt;
}

}  // namespace

Packing packing_of(std::string_view format) {
  const std::string word = lowercase(trim(format));
  if (word == "s3_url" || word == "jpeg") return Packing::kLoose;
  if (word == "tar") return Packing::kTar;
  if (word == "parquet") return Packing::kParquet;
  fail(ErrorKind::kUsage, "unknown format '{}'; {}", format,
       suggestion(word, {"jpeg", "parquet", "tar"}));
}

Inventory::Inventory(std::string source_url, StorageOptions storage_options,
                     std::optional<uint64_t> limit, const IoContext& io)
    : source(std::move(source_url)), options(std::move(storage_options)) {
  const image::SourceOptions opening{
      .stores = StoreSet(options), .limit = limit, .parquet = std::make_shared<NoParquetReader>()};
  try {
    dataset_ = image::open_dataset(source, opening, io);
  } catch (const NeedsPython&) {
    const WorkFolder work;
    const std::string manifest = work.path() + "/manifest";
    PythonHelper("parquet").call(
        "save_manifest",
        {{"source", source}, {"storage_options", options}, {"limit", limit}, {"path", manifest}},
        io.stop);
    dataset_ = image::parse_manifest(read_file(manifest, SIZE_MAX), opening);
  }
  labels = dataset_->labels();
  if (labels.floats || labels.width > 0) {
    fail(ErrorKind::kUsage, "{}: has floats or lists for labels; measure a source of classes",
         printable(source));
  }
  fingerprint = dataset_->fingerprint();
  const Location first = dataset_->object(0);
  store = first.store;

  std::vector<uint64_t> numbers;
  if (const auto* sharded = dynamic_cast<const image::ShardDataset*>(dataset_.get())) {
    packing = lowercase(first.key).ends_with(".tar") ? Packing::kTar : Packing::kParquet;
    for (const image::Block& block : sharded->blocks()) {
      if (!numbers.empty() && numbers.back() == block.shard) continue;
      numbers.push_back(block.shard);
      shard_starts.push_back(block.first_sample);
    }
    shard_starts.push_back(size());
  } else {
    numbers.resize(size());
    std::iota(numbers.begin(), numbers.end(), 0);
  }
  objects.resize(numbers.size());
  parallel_for(numbers.size(), listed_size(*dataset_, 0) ? 1 : kStatsInFlight, [&](size_t i) {
    const Location object = dataset_->object(numbers[i]);
    if (object.store != store) {
      fail(ErrorKind::kUsage, "{}: names objects in several stores; measure one bucket at a time",
           printable(source));
    }
    const std::optional<uint64_t> listed = listed_size(*dataset_, numbers[i]);
    const auto found = listed ? ObjectInfo{object.key, *listed} : store->stat(object.key, io);
    if (!found) fail(ErrorKind::kNotFound, "{}: does not exist", object.url());
    objects[i] = *found;
  });
  const Location given = opening.stores.open(source);
  from_table = !image::is_shard_url(source) &&
               (given.store != store || !first.key.starts_with(given.folder()));
}

uint64_t Inventory::bytes() const {
  uint64_t total = 0;
  for (const ObjectInfo& object : objects) total += object.size;
  return total;
}

std::vector<Thumbnail> Inventory::read_thumbnails(const IoContext& io) const {
  std::vector<Thumbnail> thumbnails;
  if (packing == Packing::kParquet) {
    const Json arguments{{"source", source},
                         {"storage_options", options},
                         {"count", kProbes},
                         {"side", kThumbnailSide},
                         {"any_ratio", kAnyRatio}};
    const Json reply = PythonHelper("parquet").call("thumbnails", arguments, io.stop);
    for (const std::vector<uint8_t> levels : reply.at("thumbnails")) {
      thumbnails.emplace_back(levels.begin(), levels.end());
    }
    return thumbnails;
  }
  const image::Transform whole{.height = kThumbnailSide,
                               .width = kThumbnailSide,
                               .scale = {1, 1},
                               .ratio = {1 / kAnyRatio, kAnyRatio},
                               .flip = 0,
                               .dtype = image::PixelType::kUint8};
  image::Loader loader(dataset_, {.batch_size = kProbes,
                                  .transform = whole,
                                  .shuffle = false,
                                  .threads = 1,
                                  .max_in_flight = kProbes});
  loader.start_epoch();
  const image::Batch batch = loader.next(io.stop).value();
  for (size_t row = 0; row < batch.size(); ++row) {
    const Bytes levels(batch.images.get() + row * whole.image_bytes(), whole.image_bytes());
    thumbnails.emplace_back(text_of(levels));
  }
  return thumbnails;
}

}  // namespace headrace::bench
