#include "bench/workloads/ingest/job.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/staging/stage.h"
#include "bench/support/json.h"
#include "bench/workloads/ceiling.h"
#include "bench/workloads/ingest/evidence.h"
#include "bench/workloads/ingest/loaders.h"
#include "bench/workloads/ingest/prepare.h"
#include "bench/workloads/ingest/settings.h"
#include "bench/workloads/ingest/synthetic.h"

namespace headrace::bench {
namespace {

// For estimates only.
constexpr uint64_t kTypicalImageBytes = 110'000;
constexpr uint64_t kBatchesHeld = 8;

/// The ceiling's reads go round this much memory, as a loader's go round its buffers.
constexpr uint64_t kCeilingMemory = 64 * kMiB;

constexpr const char* kRayTrainDriver = "headrace.bench.ingest.ray_train:UnderTrainer";
constexpr const char* kIdleDriver = "headrace.bench.ingest.driver:Idle";
constexpr const char* kKilledDriver = "headrace.bench.ingest.ray_recovery:Killed";

class IngestJob : public Job {
 public:
  IngestJob(const Case& point, const std::stop_token& stop)
      : point_(point),
        settings_(settings_from<IngestSettings>(point.params)),
        io_{stop},
        placement_(placement_of(point)),
        packing_(packing_of(format_name(settings_.format))),
        url_(point.common.source) {
    for (const Arm& arm : point.arms) check_arm(arm);
    if (const auto generated = generated_image_count(url_)) {
      count_ = std::min(*generated, settings_.limit.value_or(*generated));
      fixture_ = fmt::format("images-{}-v{}", count_, SyntheticImages::kVersion);
    } else {
      count_ = data_.emplace(url_, point.source_options, settings_.limit, io_).size();
      fixture_ = fmt::format("images-{:016x}", data_->fingerprint);
    }
    if (packing_ != Packing::kLoose) fixture_ += '-' + format_name(settings_.format);
    if (!data_ || !needs_fixture()) return;
    if (data_->packing != Packing::kLoose && data_->packing != packing_) {
      fail(ErrorKind::kUsage, "{}: holds {} shards; leave `format` out", printable(url_),
           data_->packing == Packing::kTar ? "tar" : "parquet");
    }
    if (data_->packing == Packing::kLoose && placement_ == Placement::kInPlace) {
      fail(ErrorKind::kUsage,
           "{}: holds loose images; leave `format` out, or make shards with `headrace prepare "
           "SOURCE DEST --format {}`",
           printable(url_), format_name(settings_.format));
    }
  }

  Estimate estimate() const override {
    const uint64_t bytes = data_ ? data_->bytes() : count_ * kTypicalImageBytes;
    const uint64_t requests =
        packing_ == Packing::kLoose ? count_ : ceil_div(bytes, kTypicalRequestBytes);
    const uint64_t side = settings_.image_size;
    const uint64_t batch = std::min<uint64_t>(settings_.batch_size, count_);
    Estimate estimate{
        .memory_bytes = point_.ranks() * kBatchesHeld * batch * 3 * side * side * sizeof(float),
        .fixture_bytes = needs_fixture() && !has_fixture(fixture_) ? bytes : 0,
        .run_bytes_read = bytes,
        .run_reads = requests};
    if (placement_ == Placement::kBucket) {
      estimate.setup_bytes_written = bytes;
      estimate.setup_writes = requests;
    }
    return estimate;
  }

  void stage(Stage& stage, Progress& progress) override {
    if (needs_fixture()) open_fixture(progress);
    if (settings_.has_recipe()) {
      reference_ = RecipeReference::take(*data_, settings_.transform, settings_.image_size, io_);
    } else {
      thumbnails_ = data_->read_thumbnails(io_);
    }
    objects_ = data_->objects;
    bytes_ = data_->bytes();
    if (placement_ == Placement::kInPlace) return;

    // The source is a folder, or the name or pattern of shards in one.
    const Location source = open_location(data_->source);
    std::string folder = source.folder();
    if (!objects_[0].key.starts_with(folder))
      folder = source.key.substr(0, source.key.rfind('/') + 1);
    std::vector<std::string> names;
    names.reserve(objects_.size());
    for (const ObjectInfo& object : objects_) names.push_back(object.key.substr(folder.size()));
    const std::string published = stage.publish(folder, names);
    const bool whole_folder = placement_ != Placement::kLocal || folder == source.folder();
    url_ = whole_folder ? published : source.key;
    const std::string prefix = stage.open(published).folder();
    for (size_t i = 0; i < names.size(); ++i) objects_[i].key = prefix + names[i];
  }

  void describe(CaseResult& result) const override {
    result.description =
        fmt::format("{} images ({}) as {}, {} transform, {}, consumer {}", format_count(count_),
                    format_bytes(bytes_), format_name(settings_.format), settings_.transform,
                    counted(point_.ranks(), "rank"), consumer_name());
    result.fixture = fixture_;
    result.host_bytes_needed.resize(point_.hosts());
    for (int rank = 0; rank < point_.ranks(); ++rank) {
      result.host_bytes_needed[rank / point_.ranks_per_host()] += bytes_of_rank(rank);
    }
    if (reference_ && count_ < kTraced) {
      result.notes.push_back(fmt::format(
          "With fewer than {} images, an arm that leaves out a step of the transform may verify.",
          kTraced));
    }
    if (settings_.consumer == Consumer::kSleep) {
      result.notes.push_back(
          fmt::format("Each rank's accelerator is emulated, at {:g} images a second.",
                      settings_.accelerator_rate));
    }
    if (std::ranges::any_of(point_.arms, [&](const Arm& arm) { return in_trainer(arm); })) {
      result.notes.emplace_back(
          "Under Ray Train, all of an arm's requests, CPU time and memory count for its rank 0, "
          "and starting Ray and the trainer is not timed.");
    }
    for (const Arm& arm : point_.arms) {
      if (arm.loader.role != Role::kOurs) continue;
      const IngestSettings settings = settings_of(arm);
      if (settings.scaled_decode) {
        result.notes.push_back(
            arm.name +
            " decodes large JPEGs at a reduced scale, so its pixels differ from torchvision's.");
      }
      if (settings.manifest) {
        result.notes.push_back(
            arm.name + " starts from a saved manifest, so its time leaves the listing out.");
      }
    }
  }

  Json worker_setup(const Arm& arm, int rank) const override {
    if (arm.loader.is_ceiling()) return ceiling_setup(data_url(), ceiling_task(rank));
    const std::vector<int64_t>& labels = data_->labels.values;
    Json setup{{"url", url_},
               {"data_url", data_url()},
               {"sample_count", count_},
               {"classes", data_->labels.classes},
               {"class_count", std::max<int64_t>(std::ranges::max(labels) + 1, 2)},
               {"probes", reference_ ? 0 : kProbes},
               {"traced", reference_ ? kTraced : 0},
               {"distance", distance()}};
    for (size_t n = 0; n < objects_.size(); ++n) {
      if (packing_ != Packing::kLoose) {
        const Json samples{data_->shard_starts[n], data_->shard_starts[n + 1]};
        setup["shards"].push_back({{"key", objects_[n].key}, {"samples", samples}});
        continue;
      }
      const Json row = Json::array({objects_[n].key, labels[n]});
      if (data_->from_table) setup["table"].push_back(row);
      if (arm.loader.takes_records) setup["records"].push_back(row);
    }
    if (in_trainer(arm)) {
      setup["rank_driver"] = settings_of(arm).kill_at ? kKilledDriver : arm.loader.driver;
      setup["driver"] = rank == 0 ? kRayTrainDriver : kIdleDriver;
      setup["packages"] = kRayPackages;
    }
    return setup;
  }

  void check_run(const Arm& arm, const std::vector<Json>& replies, Run& run) override {
    run.logical_bytes = bytes_;
    run.samples = count_;
    for (RankRun& rank : run.ranks) rank.bytes_needed = bytes_of_rank(rank.rank);
    if (arm.loader.is_ceiling()) {
      for (const Json& reply : replies) check_ceiling(reply);
      return;
    }
    // Under a trainer, the first worker answers for all of its ranks.
    const Json& first = replies.front();
    const auto ranks = (first.contains("ranks") ? first["ranks"] : Json(replies))
                           .get<std::vector<IngestEvidence>>();
    if (reference_) {
      check_epoch(ranks, data_->labels.values, *reference_);
    } else {
      check_epoch(ranks, data_->labels.values, thumbnails_, settings_.image_size);
    }
    if (!first.value("cpu_counted", true)) run.cpu_seconds.reset();
    run.metrics["cores"] = available_cores();
    measure_epoch(ranks, settings_.consumer != Consumer::kNone, run);
  }

 private:
  IngestSettings settings_of(const Arm& arm) const {
    return settings_from<IngestSettings>(point_.params_of(arm));
  }

  bool in_trainer(const Arm& arm) const {
    if (arm.loader.is_ceiling() || !arm.command.empty()) return false;
    return arm.loader.needs_trainer || settings_of(arm).trainer == Trainer::kRay;
  }

  std::string consumer_name() const {
    if (settings_.consumer == Consumer::kResnet50) return settings_.model;
    return settings_.consumer == Consumer::kSleep ? "sleep" : "none";
  }

  void check_arm(const Arm& arm) const {
    const IngestSettings settings = settings_of(arm);
    if (!settings.kill_at || arm.loader.is_ceiling()) return;
    if (!arm.loader.resumes || settings.trainer != Trainer::kRay) {
      fail(ErrorKind::kUsage,
           "{}: `kill_at` needs a loader that resumes and a trainer that restarts it; give "
           "`loaders: [headrace-torch]` and `trainer: ray`",
           arm.name);
    }
  }

  /// Whether the images must first be generated, downloaded or packed.
  bool needs_fixture() const {
    if (!data_ || data_->packing != packing_) return true;
    return placement_ != Placement::kInPlace &&
           (data_->from_table || data_->store->capabilities().remote);
  }

  void open_fixture(Progress& progress) {
    const std::string folder = ensure_fixture(fixture_, [&](const std::string& empty) {
      const Location destination = open_location(empty);
      if (data_ && data_->packing != Packing::kLoose)
        return copy_shards(*data_, destination, progress, io_);
      write_images(data_ ? &*data_ : nullptr, count_, packing_, destination, progress, io_);
    });
    if (data_.emplace(folder, StorageOptions(), settings_.limit, io_).size() != count_) {
      fail(ErrorKind::kInvalidData, "{}: holds {} images, not {}; remove it to have it made again",
           folder, data_->size(), count_);
    }
  }

  /// A URL in the store that holds the objects, which a table need not be in.
  std::string data_url() const { return data_->from_table ? data_->store->url("") : url_; }

  /// Tells the peers how many readers they need to hide the store's latency.
  const char* distance() const {
    if (placement_ == Placement::kLocal) return "local";
    const bool near = placement_ == Placement::kBuiltin && point_.common.profile == "loopback";
    return near ? "near" : "far";
  }

  uint64_t first_byte_of(int rank) const { return bytes_ * rank / point_.ranks(); }
  uint64_t bytes_of_rank(int rank) const { return first_byte_of(rank + 1) - first_byte_of(rank); }

  CeilingTask ceiling_task(int rank) const {
    return {reads_across(objects_, first_byte_of(rank), bytes_of_rank(rank)),
            std::min(kCeilingMemory, bytes_of_rank(rank))};
  }

  const Case& point_;
  IngestSettings settings_;
  IoContext io_;
  Placement placement_;
  Packing packing_;
  std::string url_;  ///< The source; once staged, what the workers read.
  std::string fixture_;
  uint64_t count_ = 0;
  uint64_t bytes_ = 0;
  std::optional<Inventory> data_;    ///< The source's; once staged, that of the files measured.
  std::vector<ObjectInfo> objects_;  ///< With their keys in the store that the workers read.
  std::vector<Thumbnail> thumbnails_;
  std::optional<RecipeReference> reference_;
};

}  // namespace

void recognise_image_format(Case& point, const std::stop_token& stop) {
  point.change<IngestSettings>([&](IngestSettings& settings) {
    if (settings.format != ImageFormat::kAuto) return;
    const Packing packing =
        generated_image_count(settings.source)
            ? Packing::kLoose
            : Inventory(settings.source, point.source_options, 1, {stop}).packing;
    settings.format = packing == Packing::kTar       ? ImageFormat::kTar
                      : packing == Packing::kParquet ? ImageFormat::kParquet
                                                     : ImageFormat::kS3Url;
  });
}

std::unique_ptr<Job> make_ingest_job(const Case& point, const std::stop_token& stop) {
  return std::make_unique<IngestJob>(point, stop);
}

}  // namespace headrace::bench
