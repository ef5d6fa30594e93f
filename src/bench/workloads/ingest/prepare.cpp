#include "bench/workloads/ingest/prepare.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <filesystem>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/staging/fixtures.h"
#include "bench/staging/unfinished_folder.h"
#include "bench/support/json.h"
#include "bench/workloads/ingest/python_helper.h"
#include "bench/workloads/ingest/synthetic.h"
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

std::string shard_name(uint64_t number, Packing packing) {
  return fmt::format("shard-{:06}.{}", number, packing == Packing::kTar ? "tar" : "parquet");
}

Location shard_in(const Location& folder, uint64_t number, Packing packing) {
  return folder.child(shard_name(number, packing));
}

uint64_t shard_count(uint64_t images) {
  return std::max(std::min(kLeastShards, images), ceil_div(images, kMaxImagesInShard));
}

struct Picture {
  int64_t label = 0;
  std::string class_name;
  std::string suffix;
  const ObjectInfo* original = nullptr;  ///< Null for a generated one.
  std::string encoded;

  std::string loose_name(uint64_t number) const {
    return fmt::format("{}/{:08}{}", class_name, number, suffix);
  }
};

/// Picture `number` of `count`, without its bytes.
Picture describe_picture(const Inventory* originals, uint64_t count, uint64_t number) {
  if (originals == nullptr) {
    const uint64_t classes = std::clamp<uint64_t>(count / kLeastImagesInClass, 2, kMaxClasses);
    const auto label = static_cast<int64_t>(number % classes);
    return {label, fmt::format("class{:03}", label), ".jpg"};
  }
  const uint64_t size = originals->size();
  const uint64_t index = count < size ? number * size / count : number % size;
  const std::string& key = originals->objects[index].key;
  const int64_t label = originals->labels.values[index];
  std::string name = label < 0 ? "unlabelled" : originals->labels.classes.at(label);
  // A table's labels are free text.
  if (name.empty() || name.starts_with('.') || name.find('/') != std::string::npos) {
    fail(ErrorKind::kUsage, "{}: the class '{}' cannot name a folder; rename it",
         printable(originals->source), printable(name));
  }
  const std::string suffix = lowercase(key.substr(std::min(key.rfind('.'), key.size())));
  return {label, std::move(name), suffix == ".png" || suffix == ".webp" ? suffix : ".jpg",
          &originals->objects[index]};
}

/// The images to write, by number. Thread-safe.
class Pictures {
 public:
  Pictures(const Inventory* originals, uint64_t count, Progress& progress, const IoContext& io)
      : originals_(originals), count_(count), progress_(progress), io_(io) {
    if (originals == nullptr) generator_.emplace();
  }

  Picture get(uint64_t number) {
    throw_if_stopped(io_.stop);
    Picture picture = describe_picture(originals_, count_, number);
    picture.encoded = generator_ ? generator_->jpeg(number)
                                 : read_bytes(*originals_->store, {picture.original->key},
                                              image::kMaxImageBytes, io_)
                                       .bytes;
    bytes_ += picture.encoded.size();
    progress_.advance(1);
    return picture;
  }

  uint64_t count() const { return count_; }
  uint64_t bytes() const { return bytes_; }

 private:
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
      : pictures_(pictures), order_(pictures.count()), shards_(shard_count(pictures.count())) {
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
  PythonHelper helper("parquet");
  for (uint64_t shard = 0; shard < plan.shards(); ++shard) {
    plan.write_tar(shard, tar, io);
    helper.call("convert",
                {{"tar", tar.key}, {"parquet", parquet.key}, {"start", plan.start(shard)}},
                io.stop);
    copy_object(*parquet.store, parquet.store->stat(parquet.key, io).value(),
                shard_in(destination, shard, Packing::kParquet), kUnsynced, io);
  }
}

/// Knows which files `write_images` writes, so that no other is mixed in or removed.
class ImageDestination {
 public:
  ImageDestination(Location folder, const Inventory* originals, uint64_t count, Packing packing)
      : folder_(std::move(folder)), originals_(originals), count_(count), packing_(packing) {}

  /// Returns whether the folder is empty.
  bool check(bool overwrite, const IoContext& io) const {
    const ListPage top = folder_.store->list({.prefix = folder_.folder(), .recursive = false}, io);
    if (top.objects.empty() && top.folders.empty()) return true;
    if (!overwrite) {
      fail(ErrorKind::kUsage, "{}: is not empty; choose another folder, or pass --overwrite",
           folder_.url());
    }
    const std::string url = folder_.child("").url();
    if (originals_ != nullptr && std::ranges::any_of(originals_->objects, [&](const auto& object) {
          return originals_->store->url(object.key).starts_with(url);
        })) {
      fail(ErrorKind::kUsage, "{}: holds the images to be copied; choose another folder", url);
    }
    for (const ObjectInfo& object : list(io)) {
      if (!looks_like_data(object.key) || is_written(object.key)) continue;
      fail(ErrorKind::kUsage,
           "{}: would not be replaced, and so would join the new dataset; remove the old one, or "
           "choose another folder",
           folder_.store->url(object.key));
    }
    return false;
  }

  std::vector<std::string> written_keys() const {
    std::vector<std::string> keys;
    for (ObjectInfo& object : list({})) {
      if (is_written(object.key)) keys.push_back(std::move(object.key));
    }
    return keys;
  }

  /// For a folder that was empty before. An empty class folder would count as a class.
  void remove_empty_folders() const {
    if (folder_.store->capabilities().remote) return;
    std::error_code not_empty;
    for (const auto& entry : std::filesystem::directory_iterator(folder_.key, not_empty)) {
      if (is_directory(entry.symlink_status())) std::filesystem::remove(entry, not_empty);
    }
  }

 private:
  std::vector<ObjectInfo> list(const IoContext& io) const {
    return list_all(*folder_.store, {.prefix = folder_.folder()}, io).objects;
  }

  static bool looks_like_data(const std::string& key) {
    constexpr auto kSuffixes = std::to_array<std::string_view>(
        {".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".tar", ".parquet"});
    const std::string name = lowercase(key.substr(key.rfind('/') + 1));
    return !name.starts_with('.') &&
           std::ranges::any_of(kSuffixes, [&](auto suffix) { return name.ends_with(suffix); });
  }

  bool is_written(std::string_view key) const {
    const std::string_view name = key.substr(folder_.folder().size());
    const size_t digits = name.rfind(packing_ == Packing::kLoose ? '/' : '-') + 1;
    uint64_t number = 0;
    std::from_chars(name.data() + digits, name.data() + name.size(), number);
    if (packing_ != Packing::kLoose) {
      return number < shard_count(count_) && name == shard_name(number, packing_);
    }
    return number < count_ &&
           name == describe_picture(originals_, count_, number).loose_name(number);
  }

  Location folder_;
  const Inventory* originals_;
  uint64_t count_;
  Packing packing_;
};

/// The files in the source's folder that are not among its images.
std::vector<std::string> files_left_behind(const Inventory& originals, const IoContext& io) {
  if (originals.from_table) return {};
  std::set<std::string_view> taken;
  for (const ObjectInfo& object : originals.objects) taken.insert(object.key);
  const Location folder = open_location(originals.source, originals.options);
  std::vector<std::string> names;
  for (const ObjectInfo& object :
       list_all(*folder.store, {.prefix = folder.folder()}, io).objects) {
    if (!taken.contains(object.key)) names.push_back(object.key.substr(folder.folder().size()));
  }
  return names;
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
      const Location file = destination.child(picture.loose_name(number));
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
  if (count == 0) count = generated ? *generated : originals->size();
  const Inventory* images = originals ? &*originals : nullptr;
  const ImageDestination target(destination, images, count, packing);
  const bool is_empty = target.check(overwrite, io);
  if (originals)
    report_left_out("files that are not among its images", files_left_behind(*originals, io));

  Progress progress;
  uint64_t bytes = 0;
  const auto write = [&] {
    bytes = write_images(images, count, packing, destination, progress, io);
  };
  std::function<std::vector<std::string>()> made_keys;
  if (is_empty) made_keys = [&] { return target.written_keys(); };
  try {
    fill_folder(destination, write, made_keys, io);
  } catch (const Error&) {
    if (is_empty) target.remove_empty_folders();
    throw;
  }
  progress.clear();
  fmt::print("Wrote {} images ({}) to {}\n", format_count(count), format_bytes(bytes),
             printable(destination.url()));
}

}  // namespace headrace::bench
