#include "bench/workload.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/ceiling.h"
#include "bench/ingest/evidence.h"
#include "bench/ingest/native.h"
#include "bench/ingest/prepare.h"
#include "bench/ingest/synthetic.h"
#include "bench/json.h"
#include "bench/stage.h"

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
constexpr const char* kRayPackages = "'ray[data,train]' torch torchvision";

bool uses_ray_data(const Arm& arm) {
  return arm.loader == "headrace-ray" || arm.loader.starts_with("ray-data");
}

bool under_ray_train(const Params& params) { return params.text("trainer") == "ray"; }

class IngestJob : public Job {
 public:
  IngestJob(const Case& point, const std::stop_token& stop)
      : point_(point),
        io_{stop},
        placement_(placement_of(point)),
        packing_(packing_of(point.params.text("format"))),
        limit_(point.params.find<int64_t>("limit")),
        url_(point.params.text("source")) {
    for (const Arm& arm : point.arms) check_arm(arm);
    if (const auto generated = generated_image_count(url_)) {
      count_ = std::min(*generated, limit_.value_or(*generated));
      fixture_ = fmt::format("images-{}-v{}", count_, SyntheticImages::kVersion);
    } else {
      count_ = data_.emplace(url_, point.source_options, limit_, io_).size();
      fixture_ = fmt::format("images-{:016x}", data_->fingerprint);
    }
    if (packing_ != Packing::kLoose) fixture_ += '-' + point.params.text("format");
    if (!data_ || !needs_fixture()) return;
    if (data_->packing != Packing::kLoose && data_->packing != packing_) {
      fail(ErrorKind::kUsage, "{0}: holds {1} shards; give `format: {1}`", printable(url_),
           data_->packing == Packing::kTar ? "tar" : "parquet");
    }
    if (data_->packing == Packing::kLoose && placement_ == Placement::kInPlace) {
      fail(ErrorKind::kUsage,
           "{}: holds loose images; give `format: s3_url`, or make shards with `headrace prepare "
           "SOURCE DEST --format {}`",
           printable(url_), point.params.text("format"));
    }
  }

  Estimate estimate() const override {
    const uint64_t bytes = data_ ? data_->bytes() : count_ * kTypicalImageBytes;
    const uint64_t requests =
        packing_ == Packing::kLoose ? count_ : ceil_div(bytes, kTypicalRequestBytes);
    const uint64_t side = point_.params.integer("image_size");
    const uint64_t batch = std::min<uint64_t>(point_.params.integer("batch_size"), count_);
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
    thumbnails_ = data_->read_thumbnails(io_);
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
    const Params& params = point_.params;
    result.description =
        fmt::format("{} images ({}) as {}, {} transform, {}, consumer {}", format_count(count_),
                    format_bytes(bytes_), params.text("format"), params.text("transform"),
                    counted(point_.ranks(), "rank"),
                    params.text(params.text("consumer") == "resnet50" ? "model" : "consumer"));
    result.fixture = fixture_;
    result.host_bytes_needed.resize(point_.hosts());
    for (int rank = 0; rank < point_.ranks(); ++rank) {
      result.host_bytes_needed[rank / point_.ranks_per_host()] += bytes_of_rank(rank);
    }
    if (params.text("consumer") == "sleep") {
      result.notes.push_back(
          fmt::format("Each rank's accelerator is emulated, at {:g} images a second.",
                      params.number("accelerator_rate")));
    }
    if (std::ranges::any_of(point_.arms, [&](const Arm& arm) { return in_trainer(arm); })) {
      result.notes.emplace_back(
          "Under Ray Train, all of an arm's requests, CPU time and memory count for its rank 0, "
          "and starting Ray and the trainer is not timed.");
    }
    for (const Arm& arm : point_.arms) {
      if (!arm.loader.starts_with("headrace")) continue;
      const auto note = [&](const char* key, const char* text) {
        if (params_of(arm).find<bool>(key).value_or(false)) result.notes.push_back(arm.name + text);
      };
      note("scaled_decode",
           " decodes large JPEGs at a reduced scale, so its pixels differ from torchvision's.");
      note("manifest", " starts from a saved manifest, so its time leaves the listing out.");
    }
  }

  Json worker_setup(const Arm& arm, int rank) const override {
    if (arm.loader == "ceiling") return ceiling_setup(data_url(), ceiling_task(rank));
    const std::vector<int64_t>& labels = data_->labels.values;
    Json setup{{"url", url_},
               {"data_url", data_url()},
               {"sample_count", count_},
               {"classes", data_->labels.classes},
               {"class_count", std::max<int64_t>(std::ranges::max(labels) + 1, 2)},
               {"probes", kProbes},
               {"distance", distance()}};
    for (size_t n = 0; n < objects_.size(); ++n) {
      if (packing_ != Packing::kLoose) {
        const Json samples{data_->shard_starts[n], data_->shard_starts[n + 1]};
        setup["shards"].push_back({{"key", objects_[n].key}, {"samples", samples}});
        continue;
      }
      const Json row = Json::array({objects_[n].key, labels[n]});
      if (data_->from_table) setup["table"].push_back(row);
      if (arm.loader.starts_with("ray-data")) setup["records"].push_back(row);
    }
    if (in_trainer(arm)) {
      const Workload& workload = find_workload(point_.workload);
      setup["rank_driver"] =
          arm.loader.empty() ? arm.function : find_loader(workload, arm.loader).driver;
      if (params_of(arm).has("kill_at")) setup["rank_driver"] = kKilledDriver;
      setup["driver"] = rank == 0 ? kRayTrainDriver : kIdleDriver;
      setup["packages"] = kRayPackages;
    }
    return setup;
  }

  void check_run(const Arm& arm, const std::vector<Json>& replies, Run& run) override {
    run.logical_bytes = bytes_;
    run.samples = count_;
    for (RankRun& rank : run.ranks) rank.bytes_needed = bytes_of_rank(rank.rank);
    if (arm.loader == "ceiling") {
      for (const Json& reply : replies) check_ceiling(reply);
      return;
    }
    // Under a trainer, the first worker answers for all of its ranks.
    const Json& first = replies.front();
    const auto ranks = (first.contains("ranks") ? first["ranks"] : Json(replies))
                           .get<std::vector<IngestEvidence>>();
    check_epoch(ranks, data_->labels.values, thumbnails_,
                static_cast<int>(point_.params.integer("image_size")));
    if (!first.value("cpu_counted", true)) run.cpu_seconds.reset();
    run.metrics["cores"] = available_cores();
    measure_epoch(ranks, point_.params.text("consumer") != "none", run);
  }

 private:
  Params params_of(const Arm& arm) const {
    Params params = arm.overrides;
    params.values.insert(point_.params.values.begin(), point_.params.values.end());
    return params;
  }

  bool in_trainer(const Arm& arm) const {
    if (arm.loader == "ceiling" || !arm.command.empty()) return false;
    return uses_ray_data(arm) || under_ray_train(params_of(arm));
  }

  void check_arm(const Arm& arm) const {
    const Params params = params_of(arm);
    if (!params.has("kill_at") || arm.loader == "ceiling") return;
    if (arm.loader != "headrace-torch" || !under_ray_train(params)) {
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
    if (data_.emplace(folder, StorageOptions(), limit_, io_).size() != count_) {
      fail(ErrorKind::kInvalidData, "{}: holds {} images, not {}; remove it to have it made again",
           folder, data_->size(), count_);
    }
  }

  /// A URL in the store that holds the objects, which a table need not be in.
  std::string data_url() const { return data_->from_table ? data_->store->url("") : url_; }

  /// Tells the peers how many readers they need to hide the store's latency.
  const char* distance() const {
    if (placement_ == Placement::kLocal) return "local";
    const bool near =
        placement_ == Placement::kBuiltin && point_.params.text("profile") == "loopback";
    return near ? "near" : "far";
  }

  uint64_t first_byte_of(int rank) const { return bytes_ * rank / point_.ranks(); }
  uint64_t bytes_of_rank(int rank) const { return first_byte_of(rank + 1) - first_byte_of(rank); }

  CeilingTask ceiling_task(int rank) const {
    return {reads_across(objects_, first_byte_of(rank), bytes_of_rank(rank)),
            std::min(kCeilingMemory, bytes_of_rank(rank))};
  }

  const Case& point_;
  IoContext io_;
  Placement placement_;
  Packing packing_;
  std::optional<uint64_t> limit_;
  std::string url_;  ///< The source; once staged, what the workers read.
  std::string fixture_;
  uint64_t count_ = 0;
  uint64_t bytes_ = 0;
  std::optional<Inventory> data_;    ///< The source's; once staged, that of the files measured.
  std::vector<ObjectInfo> objects_;  ///< With their keys in the store that the workers read.
  std::vector<Thumbnail> thumbnails_;
};

std::vector<Key> ingest_keys() {
  using enum KeyType;
  std::vector<Key> keys{
      {"threads",
       kInteger,
       "Decoding threads for each rank (default: its share of the cores)",
       "",
       {},
       1,
       1024},
      {"workers",
       kInteger,
       "A peer's workers or readers for each rank (default: by the store's latency)",
       "",
       {},
       1,
       1024},
      {"scaled_decode", kBool,
       "Let Headrace decode large JPEGs at a reduced scale (default: false)"},
      {"manifest", kBool, "Let Headrace start from a saved listing (default: false)"},
      {"trainer",
       kWord,
       "Run the ranks under Ray Train, as the Ray Data loaders always do",
       "none",
       {"none", "ray"}},
      {"kill_at",
       kNumber,
       "Kill a worker of Ray Train at this share of the epoch, such as 0.5",
       "",
       {},
       0,
       1},
  };
  for (Key& key : keys) key.per_arm = true;
  keys.insert(
      keys.begin(),
      {
          {"source", kText,
           "Class folders, a table of URLs or shards at a URL or path, or images:N", "images:5000"},
          {"format",
           kWord,
           "How the images are stored and found",
           "s3_url",
           {"s3_url", "jpeg", "parquet", "tar"}},
          {"limit", kInteger, "Use only the first N images"},
          {"batch_size", kInteger, "For each rank", "32", {}, 1, 65'536},
          {"transform",
           kWord,
           "A random crop and flip, or a centre crop",
           "train",
           {"train", "eval"}},
          {"image_size", kInteger, "The side of the delivered images", "224", {}, 8, 4096},
          {"seed", kInteger, "For the order and the crops", "0", {}, 0},
          {"consumer",
           kWord,
           "What takes the batches: nothing, an emulated accelerator or real training",
           "none",
           {"none", "sleep", "resnet50"}},
          {"accelerator_rate", kNumber, "Images a second that `sleep` takes on each rank", "1786"},
          {"model", kWord, "The torchvision classifier that `resnet50` trains", "resnet50"},
          {"validation_steps",
           kInteger,
           "Batches that `resnet50` validates on after each run",
           "4",
           {},
           0},
          {"nodes",
           kWord,
           "Under Ray Train: whether CPU-only nodes, fixed or added on demand, feed GPU nodes",
           "uniform",
           {"uniform", "mixed", "autoscaling"}},
      });
  return keys;
}

}  // namespace

Workload ingest_workload() {
  const auto needs_python = [](const Params& params) {
    return params.text("format") == "parquet" || params.text("consumer") == "resnet50" ||
           under_ray_train(params);
  };
  return {
      .name = "ingest",
      .summary = "Feed batches of images to training",
      .example =
          "headrace bench ingest s3://datasets/imagenet/train/ --limit 20000 --loaders "
          "headrace,ceiling,torch",
      .keys = ingest_keys(),
      .loaders = {{"headrace", make_ingest_worker, "headrace.bench.ingest.ours:Headrace",
                   "pyarrow torch torchvision", needs_python},
                  {"ceiling", make_ceiling_worker},
                  {"headrace-torch", nullptr, "headrace.bench.ingest.ours:HeadraceTorch",
                   "torch torchvision pyarrow"},
                  {"torch", nullptr, "headrace.bench.ingest.torch_loader:Torch",
                   "torch torchvision boto3 gcsfs pyarrow"},
                  {"dali", nullptr, "headrace.bench.ingest.dali:Dali",
                   "nvidia-dali-cuda120 boto3 gcsfs pyarrow"},
                  {"headrace-ray", nullptr, "headrace.bench.ingest.ray_data:HeadraceRay",
                   kRayPackages},
                  {"ray-data", nullptr, "headrace.bench.ingest.ray_data:RayData", kRayPackages},
                  {"ray-data-uint8", nullptr, "headrace.bench.ingest.ray_data:RayDataUint8",
                   kRayPackages},
                  {"ray-data-sequential", nullptr,
                   "headrace.bench.ingest.ray_data:RayDataSequential", kRayPackages}},
      .metrics = {{"images_per_cpu_second", "images/CPU s", Unit::kNumber},
                  {"listing_seconds", "listing"},
                  {"first_batch_seconds", "first batch"},
                  {"batch_wait_p50", "wait p50"},
                  {"batch_wait_p99", "wait p99"},
                  {"utilisation", "accelerator busy", Unit::kPercent},
                  {"validation_seconds", "validation"},
                  {"recovery_seconds", "recovery"},
                  {"cpu_nodes", "CPU nodes", Unit::kNumber}},
      .plan = [](const Case& point, const std::stop_token& stop) -> std::unique_ptr<Job> {
        return std::make_unique<IngestJob>(point, stop);
      },
      .diagnose = diagnose_ingest,
  };
}

}  // namespace headrace::bench
