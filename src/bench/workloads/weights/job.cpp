#include "bench/workloads/weights/job.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "bench/running/cluster/launchers.h"
#include "bench/staging/stage.h"
#include "bench/support/json.h"
#include "bench/workloads/ceiling.h"
#include "bench/workloads/tensors/digests.h"
#include "bench/workloads/weights/settings.h"
#include "tensor/plan_summary.h"

namespace headrace::bench {
namespace {

class WeightsJob : public Job {
 public:
  WeightsJob(const Case& point, const std::stop_token& stop)
      : point_(point),
        settings_(settings_from<WeightsSettings>(point.params)),
        stop_(stop),
        placement_(placement_of(point)),
        source_(point.common.source, settings_.layers, point.source_options, {stop}) {
    if (source_.format() != Format::kSafetensors) {
      fail(ErrorKind::kUsage,
           "{}: the weights benchmark loads safetensors; make those with `headrace convert`",
           source_.folder().url());
    }
    spec_ = resolve_sharding(settings_.sharding, source_.index(), point.ranks());
    for (const auto& [name, layout] : spec_) {
      logical_bytes_ += byte_count(layout.dtype, layout.shape);
      rank_bytes_ += byte_count(layout.dtype, layout.box_of(0).shape);
      held_bytes_ += byte_count(settings_.load.held_as(layout.dtype), layout.box_of(0).shape);
    }
    if (logical_bytes_ == 0) {
      fail(ErrorKind::kUsage, "{}: holds no tensor data to measure", source_.folder().url());
    }
    // Planning a model that is far too large for this machine would only delay saying so.
    if (logical_bytes_ <= memory_for(point)) {
      plan_ = summarize_plan(source_.index(), spec_,
                             {point.ranks(), point.ranks_per_host(), settings_.load.share},
                             settings_.load.options());
    }
  }

  Estimate estimate() const override {
    Estimate estimate;
    estimate.memory_bytes = held_bytes_ * point_.ranks();
    if (std::ranges::any_of(point_.arms, [](const Arm& arm) { return arm.loader.copies_files; })) {
      estimate.memory_bytes += source_.file_bytes() * point_.hosts();
    }
    if (needs_fixture() && !has_fixture(source_.fixture_name())) {
      estimate.fixture_bytes = source_.file_bytes();
    }
    if (placement_ == Placement::kInPlace && !settings_.reference_digests) {
      estimate.setup_bytes_read = logical_bytes_;
      estimate.setup_reads = logical_bytes_ / kTypicalRequestBytes + spec_.size();
    }
    if (placement_ == Placement::kBucket) {
      estimate.setup_bytes_written = source_.file_bytes();
      estimate.setup_writes = source_.file_bytes() / kTypicalRequestBytes + source_.files().size();
    }
    estimate.run_bytes_read = plan_ ? plan_->bytes_read : logical_bytes_;
    estimate.run_reads = (plan_ ? plan_->num_reads : logical_bytes_ / kTypicalRequestBytes) +
                         (source_.files().size() + 1) * point_.ranks();
    return estimate;
  }

  void stage(Stage& stage, Progress& progress) override {
    std::optional<WeightsSource> local_copy;
    if (placement_ == Placement::kInPlace) {
      url_ = point_.common.source;
      folder_key_ = source_.folder().folder();
    } else {
      std::string folder = source_.is_generated() ? "" : source_.folder().key;
      if (needs_fixture()) {
        folder = ensure_fixture(source_.fixture_name(), [&](const std::string& empty) {
          source_.write_to(open_location(empty), progress);
        });
        // Opening it also finds a fixture that was damaged in the cache.
        local_copy.emplace(folder + '/' + source_.entry(), std::nullopt, StorageOptions(),
                           IoContext{stop_});
      }
      std::vector<std::string> names;
      for (const ObjectInfo& file : source_.files()) names.push_back(file.key);
      const std::string folder_url = stage.publish(folder, names);
      url_ = folder_url + source_.entry();
      folder_key_ = stage.open(folder_url).folder();
    }
    if (!settings_.reference_digests) {
      const WeightsSource& truth = local_copy && !source_.is_generated() ? *local_copy : source_;
      reference_ = reference_digests(truth, spec_, point_.ranks(), settings_.load, progress, stop_);
    }
  }

  void describe(CaseResult& result) const override {
    result.description =
        fmt::format("{} of weights in {} tensors, {} over {}{}", format_bytes(logical_bytes_),
                    format_count(spec_.size()), settings_.sharding, counted(point_.ranks(), "rank"),
                    settings_.load.description());
    result.fixture = source_.fixture_name();
    if (const auto layers = settings_.layers) {
      result.notes.push_back(fmt::format("The model is shrunk with `layers: {}`.", *layers));
    }
    for (const HostPlan& host : plan_.value().hosts) {
      result.host_bytes_needed.push_back(host.bytes_needed);
    }
  }

  Json worker_setup(const Arm& arm, int rank) const override {
    if (arm.loader.is_ceiling()) return ceiling_setup(url_, ceiling_task(rank));
    if (arm.loader.takes_sharding) {
      return {{"url", url_}, {"spec", Json::parse(format_sharding(spec_))}};
    }
    Json slices = Json::object();
    for (const auto& [name, layout] : spec_) slices[name] = slices_of(layout.box_of(rank));
    Json files = Json::array();
    for (const ObjectInfo& file : tensor_files()) {
      files.push_back({{"key", file.key}, {"size", file.size}});
    }
    Json others = Json::array();
    for (size_t i = files.size(); i < source_.files().size(); ++i) {
      others.push_back(folder_key_ + source_.files()[i].key);
    }
    return {{"url", url_},
            {"files", std::move(files)},
            {"other_files", std::move(others)},
            {"slices", std::move(slices)}};
  }

  void check_run(const Arm& arm, const std::vector<Json>& evidence, Run& run) override {
    run.logical_bytes = logical_bytes_;
    for (RankRun& rank : run.ranks) rank.bytes_needed = rank_bytes_;
    if (arm.loader.is_ceiling()) {
      for (const Json& reply : evidence) check_ceiling(reply);
      return;
    }
    std::vector<ShardDigests> by_host(point_.hosts());
    for (int host = 0; host < point_.hosts(); ++host) {
      const auto& folder = settings_.reference_digests;
      if (folder) reference_ = read_digests(*folder, host);
      const HostPlan& ranks = plan_->hosts[host];
      for (int rank = ranks.first_rank; rank < ranks.first_rank + ranks.ranks; ++rank) {
        check_rank(rank, evidence[rank].at("digests"), by_host[host]);
      }
    }
    const auto& folder = settings_.capture_digests;
    for (int host = 0; folder && !captured_ && host < point_.hosts(); ++host) {
      capture_digests(*folder, host, std::move(by_host[host]));
    }
    captured_ = true;
  }

 private:
  /// Whether the files must first be generated or downloaded.
  bool needs_fixture() const {
    return placement_ != Placement::kInPlace &&
           (source_.is_generated() || source_.folder().store->capabilities().remote);
  }

  /// With their keys in the store that the workers read.
  std::vector<ObjectInfo> tensor_files() const {
    std::vector<ObjectInfo> files = source_.files();
    files.resize(source_.index().objects.size());
    for (ObjectInfo& file : files) file.key.insert(0, folder_key_);
    return files;
  }

  /// An equal part of as many bytes as the rank's host needs.
  CeilingTask ceiling_task(int rank) const {
    uint64_t begin = 0;
    const HostPlan* host = plan_->hosts.data();
    for (; rank >= host->first_rank + host->ranks; ++host) begin += host->bytes_needed;
    const auto edge = [&](int index) {
      return begin + host->bytes_needed * (index - host->first_rank) / host->ranks;
    };
    return {reads_across(tensor_files(), edge(rank), edge(rank + 1) - edge(rank)), held_bytes_};
  }

  /// Compares one rank's digests with the reference, and adds them to `verified`.
  void check_rank(int rank, const Json& digests, ShardDigests& verified) {
    std::vector<std::string> differing;
    std::vector<std::string> absent;
    std::vector<std::string> unreferenced;
    for (const auto& [name, by_box] : reference_) {
      if (!by_box.empty() && !spec_.contains(name)) absent.push_back(name);
    }
    for (const auto& [name, layout] : spec_) {
      const std::string box = format_box(layout.box_of(rank));
      const auto expected = reference_[name].find(box);
      if (!digests.contains(name)) {
        absent.push_back(name);
      } else if (expected == reference_[name].end()) {
        unreferenced.push_back(name + box);
      } else if (digests[name] != expected->second) {
        differing.push_back(name);
      } else {
        verified[name][box] = expected->second;
      }
    }
    if (!differing.empty()) {
      fail(ErrorKind::kInvalidData, "rank {} holds bytes that differ from the reference in {}",
           rank, name_tensors(differing));
    }
    if (!absent.empty()) {
      fail(ErrorKind::kInvalidData, "rank {} did not load {}", rank, name_tensors(absent));
    }
    if (!unreferenced.empty()) {
      fail(ErrorKind::kInvalidData,
           "the reference digests lack {} of rank {}; capture them with this sharding and ranks",
           name_tensors(unreferenced), rank);
    }
  }

  const Case& point_;
  WeightsSettings settings_;
  std::stop_token stop_;
  Placement placement_;
  WeightsSource source_;
  ShardingSpec spec_;
  std::optional<PlanSummary> plan_;
  uint64_t logical_bytes_ = 0;
  uint64_t rank_bytes_ = 0;  ///< Cuts are even, so every rank holds as much.
  uint64_t held_bytes_ = 0;  ///< The same, once converted.
  std::string url_;
  std::string folder_key_;
  ShardDigests reference_;
  bool captured_ = false;
};

}  // namespace

std::unique_ptr<Job> make_weights_job(const Case& point, const std::stop_token& stop) {
  return std::make_unique<WeightsJob>(point, stop);
}

}  // namespace headrace::bench
