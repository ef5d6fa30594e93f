#include "bench/workloads/ingest/native.h"

#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "bench/support/json.h"
#include "bench/workloads/ingest/evidence.h"
#include "bench/workloads/ingest/settings.h"
#include "image/loader.h"

namespace headrace::bench {
namespace {

constexpr double kListingPollSeconds = 0.002;

image::LoaderOptions loader_options(const WorkerSetup& setup, const IngestSettings& settings) {
  const int side = settings.image_size;
  const int cores = std::max(1, available_cores() / setup.message.at("machine_ranks").get<int>());
  return {
      .batch_size = settings.batch_size,
      .transform = {.crop = settings.transform == "train" ? image::Crop::kRandomResized
                                                          : image::Crop::kCenter,
                    .height = side,
                    .width = side,
                    .resize = side * 256 / 224,
                    .scaled_decode = settings.scaled_decode},
      .seed = settings.seed,
      .rank = setup.rank,
      .world_size = setup.world_size,
      .threads = settings.threads.value_or(cores),
  };
}

class IngestWorker : public NativeWorker {
 public:
  explicit IngestWorker(const WorkerSetup& setup)
      : setup_(setup),
        settings_(settings_from<IngestSettings>(setup.params)),
        options_(loader_options(setup, settings_)),
        source_options_{.stores = StoreSet(setup.storage_options), .limit = settings_.limit} {
    if (!settings_.manifest) return;
    saved_manifest_ = image::open_dataset(setup.url, source_options_, {setup.stop})->manifest();
  }

  void prepare(const Json& message) override {
    manifest_path_ =
        fmt::format("{}/listing-{}-{}", setup_.message.at("workdir").get<std::string>(),
                    message.at("token").get<std::string>(), setup_.host);
    evidence_ = {.kinds = {image_kind(options_.transform.width)}};
  }

  Json run() override {
    double asked = monotonic_seconds();
    IoCounters counters;
    const auto dataset = list({setup_.stop, &counters});
    evidence_.metrics["listing_seconds"] = monotonic_seconds() - asked;

    image::Loader& loader = loader_.emplace(dataset, options_);
    loader.start_epoch();
    const bool sleeps = settings_.consumer == Consumer::kSleep;
    while (const std::optional<image::Batch> batch = loader.next(setup_.stop)) {
      record(*batch);
      const double received = monotonic_seconds();
      evidence_.waits.push_back(received - asked);
      if (sleeps) sleep_for(batch->size() / settings_.accelerator_rate, setup_.stop);
      asked = monotonic_seconds();
      evidence_.steps.push_back(asked - received);
    }

    const image::LoaderStats stats = loader.stats();
    evidence_.metrics.insert({{"decode_seconds", stats.decode_seconds},
                              {"fetch_wait_seconds", stats.fetch_wait_seconds},
                              {"consumer_wait_seconds", stats.consumer_wait_seconds}});
    counters.bytes_read += stats.bytes_read;
    counters.requests += stats.requests;
    counters.retries += stats.retries;
    return report_of(counters);
  }

  Json verify() override { return evidence_; }

  void release() override {
    loader_.reset();
    unlink(manifest_path_.c_str());
  }

 private:
  /// Unless the format is read directly, one rank lists for its host.
  std::shared_ptr<const image::Dataset> list(const IoContext& io) const {
    if (saved_manifest_) return image::parse_manifest(*saved_manifest_, source_options_);
    const bool shared = setup_.local_size > 1 && settings_.format != ImageFormat::kJpeg;
    if (!shared || setup_.local_rank == 0) {
      auto dataset = image::open_dataset(setup_.url, source_options_, io);
      if (shared) write_file(manifest_path_, dataset->manifest());
      return dataset;
    }
    while (access(manifest_path_.c_str(), F_OK) != 0) sleep_for(kListingPollSeconds, io.stop);
    return image::parse_manifest(read_file(manifest_path_, SIZE_MAX), source_options_);
  }

  void record(const image::Batch& batch) {
    for (size_t row = 0; row < batch.size(); ++row) {
      if (batch.valid[row] == 0) continue;
      evidence_.indices.push_back(batch.indices[row]);
      evidence_.labels.push_back(batch.labels[row]);
      if (std::cmp_greater_equal(batch.indices[row], kProbes)) continue;
      const std::byte* pixels = batch.images.get() + row * options_.transform.image_bytes();
      evidence_.probes.emplace_back(
          batch.indices[row],
          probe_of(reinterpret_cast<const float*>(pixels), options_.transform.width));
    }
  }

  const WorkerSetup& setup_;
  IngestSettings settings_;
  image::LoaderOptions options_;
  image::SourceOptions source_options_;
  std::optional<std::string> saved_manifest_;
  std::string manifest_path_;
  std::optional<image::Loader> loader_;
  IngestEvidence evidence_;
};

}  // namespace

std::unique_ptr<NativeWorker> make_ingest_worker(const WorkerSetup& setup) {
  return std::make_unique<IngestWorker>(setup);
}

}  // namespace headrace::bench
