#include "bench/workloads/train/job.h"

#include <map>

#include "base/error.h"
#include "base/units.h"
#include "bench/staging/stage.h"
#include "bench/support/json.h"
#include "bench/workloads/ingest/job.h"
#include "bench/workloads/ingest/settings.h"
#include "bench/workloads/tensors/digests.h"
#include "bench/workloads/train/kept_checkpoints.h"
#include "bench/workloads/train/lost_time.h"
#include "bench/workloads/train/settings.h"
#include "tensor/generated.h"

namespace headrace::bench {
namespace {

/// An arm is one training job that is stopped after each run, and resumes in the next. An ingest
/// job stages and checks its images.
class TrainJob : public Job {
 public:
  TrainJob(const Case& point, std::stop_token stop)
      : point_(point),
        settings_(settings_from<TrainSettings>(point.params)),
        stop_(std::move(stop)),
        images_case_(images_case_of(point)),
        images_(make_ingest_job(images_case_, stop_)),
        state_params_(state_params_of(point)) {
    const auto checkpoint = settings_from<CheckpointSettings>(state_params_);
    state_ = TrainingState::of_case(checkpoint, checkpoint.measured.layout());
  }

  Estimate estimate() const override {
    Estimate estimate = images_->estimate();
    const uint64_t size = state_.bytes();
    const uint64_t requests = size / kTypicalRequestBytes + point_.ranks();
    estimate.memory_bytes += 2 * size;  // With the copy that is being saved.
    if (placement_of(point_) != Placement::kBucket) {
      estimate.fixture_bytes += (point_.arms.size() * settings_.keep + 1) * size;
    }
    estimate.setup_bytes_written += point_.arms.size() * size;
    estimate.setup_writes += point_.arms.size() * requests;
    estimate.run_bytes_read += 2 * size;  // With the read-back.
    estimate.run_reads += 2 * (requests + state_.tensors.size() * point_.ranks());
    estimate.run_bytes_written += settings_.saves * size;
    estimate.run_writes += settings_.saves * requests;
    return estimate;
  }

  void stage(Stage& stage, Progress& progress) override {
    stage_ = &stage;
    images_->stage(stage, progress);
    count_ = images_->worker_setup(point_.arms.front(), 0).at("sample_count");
    plan_saves();
    for (const Arm& arm : point_.arms) histories_[arm.name].url = stage.make_scratch();

    std::map<std::string, TensorShards> shards;
    for (const auto& [name, tensor] : state_.tensors) {
      shards[name] = {tensor.dtype, tensor.shape, state_.boxes_of(tensor, 0, state_.ranks)};
    }
    const auto read = [](const std::string& name, MutableBytes out) {
      generate_content(name, 0, out);
    };
    reference_ = take_digests(shards, read, progress, stop_);
  }

  void describe(CaseResult& result) const override {
    images_->describe(result);
    result.description =
        fmt::format("restore {} of state on {}, train on {}, save it {}, keep {}",
                    format_bytes(state_.bytes()), counted(point_.ranks(), "rank"),
                    counted(count_, "image"), counted(settings_.saves, "time"), settings_.keep);
    result.fixture += fmt::format("-state-{}", state_.bytes());
    for (int rank = 0; rank < point_.ranks(); ++rank) {
      result.host_bytes_needed.at(rank / point_.ranks_per_host()) += state_.bytes_of_ranks(rank, 1);
    }
    result.notes.push_back(fmt::format(
        "Each rank's accelerator is emulated, at {:g} images a second, so a save is due every {}.",
        settings_.accelerator_rate, format_seconds(busy_seconds() / (settings_.saves + 1))));
  }

  Json worker_setup(const Arm& arm, int rank) const override {
    const std::string& url = histories_.at(arm.name).url;
    Json images = images_->worker_setup(arm, rank);
    images["params"] = images_case_.params_of(arm);
    Json state = state_.worker_setup(rank, url, Format::kDcp);
    state["params"] = state_params_;
    return {{"url", url}, {"images", images}, {"state", state}, {"save_after", save_after_}};
  }

  void before_run(const Arm& arm, Json& message) override {
    std::vector<int64_t>& steps = histories_.at(arm.name).steps;
    message["save_first"] = steps.empty();
    if (steps.empty()) steps.push_back(state_.values.at(kStepValue).integer);
  }

  void check_run(const Arm& arm, const std::vector<Json>& evidence, Run& run) override {
    History& history = histories_.at(arm.name);
    const int64_t restored = history.steps.back();
    std::vector<Json> images;
    std::vector<LoopTimes> times;
    for (int rank = 0; rank < point_.ranks(); ++rank) {
      check_restored(rank, restored, evidence[rank].at("state"));
      images.push_back(evidence[rank].at("images"));
      times.push_back(evidence[rank].at("times").get<LoopTimes>());
    }
    images_->check_run(arm, images, run);

    for (const int64_t step : save_after_) history.steps.push_back(restored + step);
    while (std::ssize(history.steps) > settings_.keep) history.steps.erase(history.steps.begin());
    check_kept_checkpoints(stage_->open(history.url), history.steps, state_, {stop_});

    run.logical_bytes += (1 + settings_.saves) * state_.bytes();
    for (RankRun& rank : run.ranks) {
      rank.bytes_needed = rank.bytes_needed.value_or(0) + state_.bytes_of_ranks(rank.rank, 1);
    }
    run.metrics.clear();
    measure_loop(times, busy_seconds(), run);
  }

 private:
  struct History {
    std::string url;
    std::vector<int64_t> steps;  ///< Those that the folder should hold.
  };

  double busy_seconds() const {
    return static_cast<double>(count_) / point_.ranks() / settings_.accelerator_rate;
  }

  /// The last save has as long to end as the others. No loader can take fewer steps than this.
  void plan_saves() {
    const int batch_size = settings_from<IngestSettings>(images_case_.params).batch_size;
    const int64_t steps = ceil_div<int64_t>(count_, int64_t{batch_size} * point_.ranks());
    if (steps <= settings_.saves) {
      fail(ErrorKind::kUsage,
           "an epoch of {} has no room for {}; use more images, a smaller `batch_size` or fewer "
           "`saves`",
           counted(steps, "step"), counted(settings_.saves, "save"));
    }
    for (int save = 1; save <= settings_.saves; ++save) {
      save_after_.push_back(steps * save / (settings_.saves + 1));
    }
  }

  void check_restored(int rank, int64_t step, const Json& evidence) const {
    std::vector<std::string> wrong;
    for (const auto& [name, tensor] : state_.tensors) {
      const Box box = state_.box_of(tensor, rank).value();
      const std::string& expected = reference_.at(name).at(format_box(box));
      if (evidence.at("digests").value(name, "") != expected) wrong.push_back(name);
    }
    for (const auto& [name, value] : state_.values) {
      const Json expected = name == kStepValue ? Json(step) : json_of(value);
      if (evidence.at("values").value(name, Json()) != expected) wrong.push_back(name);
    }
    if (wrong.empty()) return;
    fail(ErrorKind::kInvalidData, "rank {} did not restore {} from the latest step, {}", rank,
         name_tensors(wrong), step);
  }

  const Case& point_;
  TrainSettings settings_;
  std::stop_token stop_;
  Case images_case_;
  std::unique_ptr<Job> images_;
  Params state_params_;
  TrainingState state_;

  Stage* stage_ = nullptr;
  int64_t count_ = 0;
  std::vector<int64_t> save_after_;  ///< Steps, counted from the start of a run.
  ShardDigests reference_;
  std::map<std::string, History> histories_;  ///< By arm.
};

}  // namespace

std::unique_ptr<Job> make_train_job(const Case& point, const std::stop_token& stop) {
  return std::make_unique<TrainJob>(point, stop);
}

}  // namespace headrace::bench
