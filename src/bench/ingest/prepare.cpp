#include "bench/ingest/prepare.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <atomic>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/fixtures.h"
#include "bench/ingest/parquet_helper.h"
#include "bench/ingest/synthetic.h"
#include "bench/json.h"
#include "store/operations.h"

namespace headrace::bench {
namespace {

constexpr std::string_view kGenerated = "images:";
constexpr uint64_t kMaxClasses = 1000;
constexpr uint64_t kLeastImagesInClass = 50;
/// Enough shards for several workers of several ranks, but none far above 100 MB.
constexpr uint64_t kLeastShards = 16;
constexpr uint64_t kMaxImagesInShard = 1000;
constexpr int kRemoteObjectsInFlight = 64;
constexpr int kShardsInFlight = 8;
/// Waiting for the disk after each small file would take minutes.
constexpr WriteOptions kUnsynced{.sync = false};

Location shard_in(const Location& folder, uint64_t number, Packing packing) {
  return folder.child(
      fmt::format("shard-{:06}.{}", number, packing == Packing::kTar ? "tar" : "parquet"));
}

struct Picture {
  std::string encoded;
  int64_t label = 0;
  std::string class_name;
  std::string suffix;
};

/// The images to write, by number. Thread-safe.
class Pictures {
 public:
  Pictures(const Inventory* originals, uint64_t count, Progress& progress, const IoContext& io)
      : originals_(originals), count_(count), progress_(progress), io_(io) {
    if (originals == nullptr) generator_.emplace();
  }

  Picture get(uint64_t number) {
    throw_if_stopped(io_.stop);
    Picture picture = generator_ ? generate(number) : copy(number);
    bytes_ += picture.encoded.size();
    progress_.advance(1);
    return picture;
  }

  uint64_t count() const { return count_; }
  uint64_t bytes() const { return bytes_; }

 private:
  Picture generate(uint64_t number) const {
    const uint64_t classes = std::clamp<uint64_t>(count_ / kLeastImagesInClass, 2, kMaxClasses);
    const auto label = static_cast<int64_t>(number % classes);
    return {generator_->jpeg(number), label, fmt::format("class{:03}", label), ".jpg"};
  }

  Picture copy(uint64_t number) const {
    const uint64_t size = originals_->size();
    const uint64_t index = count_ < size ? number * size / count_ : number % size;
    const std::string& key = originals_->objects[index].key;
    const int64_t label = originals_->labels.values[index];
    std::string name = label < 0 ? "unlabelled" : originals_->labels.classes.at(label);
    // A table's labels are free text.
    if (name.empty() || name.starts_with('.') || name.find('/') != std::string::npos) {
      fail(ErrorKind::kUsage, "{}: the class '{}' cannot name a folder; rename it",
           printable(originals_->source), printable(name));
    }
    const std::string suffix = lowercase(key.substr(std::min(key.rfind('.'), key.size())));
    return {read_bytes(*originals_->store, {key}, image::kMaxImageBytes, io_).bytes, label,
            std::move(name), suffix == ".png" || suffix == ".webp" ? suffix : ".jpg"};
  }

  const Inventory* originals_;
  uint64_t count_;
  Progress& progress_;
  const IoContext& io_;
  std::optional<SyntheticImages> generator_;
  std::atomic<uint64_t> bytes_ = 0;
};

/// Streams a tar archive to an object.
class TarWriter {
 public:
  TarWriter(const Location& file, const IoContext& io)
      : writer_(file.store->write(file.key, kUnsynced, io)) {
    archive_write_set_format_ustar(archive_.get());
    const auto collect = [](archive*, void* text, const void* bytes, size_t size) -> la_ssize_t {
      static_cast<std::string*>(text)->append(static_cast<const char*>(bytes), size);
      return static_cast<la_ssize_t>(size);
    };
    check(archive_write_open(archive_.get(), &pending_, nullptr, collect, nullptr));
  }

  void add(const std::string& name, std::string_view content) {
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                              archive_entry_free);
    archive_entry_set_pathname(entry.get(), name.c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
    archive_entry_set_size(entry.get(), std::ssize(content));
    check(archive_write_header(archive_.get(), entry.get()));
    check(archive_write_data(archive_.get(), content.data(), content.size()));
    if (pending_.size() >= kMiB) hand_over();
  }

  void commit() {
    check(archive_write_close(archive_.get()));
    hand_over();
    writer_->commit();
  }

 private:
  void check(la_ssize_t status) const {
    if (status < 0) fail(ErrorKind::kUnavailable, "tar: {}", archive_error_string(archive_.get()));
  }

  void hand_over() {
    const auto piece = std::make_shared<std::string>(std::exchange(pending_, {}));
    writer_->append(bytes_of(*piece), piece);
  }

  std::unique_ptr<ObjectWriter> writer_;
  std::string pending_;
  std::unique_ptr<archive, decltype(&archive_write_free)> archive_{archive_write_new(),
                                                                   archive_write_free};
};

/// The pictures, shuffled as those in real shards are, and cut into shards.
class ShardPlan {
 public:
  explicit ShardPlan(Pictures& pictures)
      : pictures_(pictures),
        order_(pictures.count()),
        shards_(std::max(std::min(kLeastShards, pictures.count()),
                         ceil_div(pictures.count(), kMaxImagesInShard))) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {}, [](uint64_t number) { return mix(number); });
  }

  uint64_t shards() const { return shards_; }
  uint64_t start(uint64_t shard) const { return shard * order_.size() / shards_; }

  void write_tar(uint64_t shard, const Location& file, const IoContext& io) const {
    TarWriter tar(file, io);
    for (uint64_t index = start(shard); index < start(shard + 1); ++index) {
      const Picture picture = pictures_.get(order_[index]);
      tar.add(fmt::format("{:08}{}", index, picture.suffix), picture.encoded);
      tar.add(fmt::format("{:08}.cls", index), std::to_string(picture.label));
    }
    tar.commit();
  }

 private:
  Pictures& pictures_;
  std::vector<uint32_t> order_;
  uint64_t shards_;
};

/// pyarrow makes each file from a tar shard in a working folder.
void write_parquet(const ShardPlan& plan, const Location& destination, const IoContext& io) {
  const WorkFolder work;
  const Location tar = open_location(work.path() + "/shard.tar");
  const Location parquet = open_location(work.path() + "/shard.parquet");
  ParquetHelper helper;
  for (uint64_t shard = 0; shard < plan.shards(); ++shard) {
    plan.write_tar(shard, tar, io);
    helper.call("convert",
                {{"tar", tar.key}, {"parquet", parquet.key}, {"start", plan.start(shard)}},
                io.stop);
    copy_object(*parquet.store, parquet.store->stat(parquet.key, io).value(),
                shard_in(destination, shard, Packing::kParquet), kUnsynced, io);
  }
}

}  // namespace

std::optional<uint64_t> generated_image_count(std::string_view source) {
  if (!lowercase(source).starts_with(kGenerated)) return std::nullopt;
  const int64_t count = with_context(
      printable(source), [&] { return parse_integer(source.substr(kGenerated.size())); });
  if (count < 1 || count > kMaxImages) {
    fail(ErrorKind::kUsage, "{}: the number of images must be from 1 to {}", printable(source),
         format_count(kMaxImages));
  }
  return count;
}

uint64_t write_images(const Inventory* originals, uint64_t count, Packing packing,
                      const Location& destination, Progress& progress, const IoContext& io) {
  progress.begin(
      fmt::format("{} {} images", originals ? "Copying" : "Generating", format_count(count)),
      count);
  Pictures pictures(originals, count, progress, io);
  const bool remote = destination.store->capabilities().remote ||
                      (originals != nullptr && originals->store->capabilities().remote);
  if (packing == Packing::kLoose) {
    parallel_for(count, remote ? kRemoteObjectsInFlight : available_cores(), [&](size_t number) {
      const Picture picture = pictures.get(number);
      const Location file =
          destination.child(fmt::format("{}/{:08}{}", picture.class_name, number, picture.suffix));
      write_bytes(*file.store, file.key, bytes_of(picture.encoded), kUnsynced, io);
    });
  } else if (const ShardPlan plan(pictures); packing == Packing::kTar) {
    parallel_for(plan.shards(), remote ? kShardsInFlight : available_cores(), [&](size_t shard) {
      plan.write_tar(shard, shard_in(destination, shard, packing), io);
    });
  } else {
    write_parquet(plan, destination, io);
  }
  return pictures.bytes();
}

void copy_shards(const Inventory& shards, const Location& destination, Progress& progress,
                 const IoContext& io) {
  progress.begin(fmt::format("Copying {} of shards", format_bytes(shards.bytes())),
                 shards.objects.size());
  parallel_for(shards.objects.size(), kShardsInFlight, [&](size_t shard) {
    copy_object(*shards.store, shards.objects[shard], shard_in(destination, shard, shards.packing),
                kUnsynced, io);
    progress.advance(1);
  });
}

void prepare_images(const std::string& source, const StorageOptions& source_options,
                    const Location& destination, bool overwrite,
                    const ImagePreparation& preparation, const std::stop_token& stop) {
  const IoContext io{stop};
  const Packing packing =
      preparation.format.empty() ? Packing::kLoose : packing_of(preparation.format);
  uint64_t count = preparation.count;
  const std::optional<uint64_t> generated = generated_image_count(source);
  if (generated && count != 0) {
    fail(ErrorKind::kUsage, "--count repeats real images; write images:{} instead", count);
  }
  std::optional<Inventory> originals;
  if (!generated &&
      originals.emplace(source, source_options, std::nullopt, io).packing != Packing::kLoose) {
    fail(ErrorKind::kUsage, "{}: holds shards; give a folder of class folders or a table of URLs",
         printable(source));
  }
  const ListPage present =
      destination.store->list({.prefix = destination.folder(), .recursive = false}, io);
  if (!overwrite && !(present.objects.empty() && present.folders.empty())) {
    fail(ErrorKind::kUsage, "{}: is not empty; choose another folder, or pass --overwrite",
         destination.url());
  }
  if (count == 0) count = generated ? *generated : originals->size();
  Progress progress;
  const uint64_t bytes =
      write_images(originals ? &*originals : nullptr, count, packing, destination, progress, io);
  progress.clear();
  fmt::print("Wrote {} images ({}) to {}\n", format_count(count), format_bytes(bytes),
             printable(destination.url()));
}

}  // namespace headrace::bench
