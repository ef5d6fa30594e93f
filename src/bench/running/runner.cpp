#include "bench/running/runner.h"

#include <memory>

#include "base/error.h"
#include "bench/running/cluster/cluster.h"
#include "bench/running/workers.h"
#include "bench/staging/stage.h"
#include "bench/support/json.h"

namespace headrace::bench {
namespace {

/// One arm while its case runs.
class RunningArm {
 public:
  RunningArm(const Arm& arm, ArmResult& result, Job& job, Stage& stage)
      : arm_(arm), result_(result), job_(job), stage_(stage) {}

  /// Replaces the workers, unless the arm has ended.
  void start(const Case& point, const std::stop_token& stop) {
    if (result_.status != ArmStatus::kOk) return;
    workers_.reset();
    contain_failure([&] {
      const auto setup = [&](int rank) { return job_.worker_setup(arm_, rank); };
      workers_ = std::make_unique<Workers>(point, arm_, stage_, setup, stop);
      result_.versions = workers_->versions();
      if (!workers_->skip_reason().empty()) end(ArmStatus::kSkipped, workers_->skip_reason());
    });
  }

  void run_once(bool timed, bool last) {
    if (!workers_) return;
    contain_failure([&] {
      Json fields = Json::object();
      job_.before_run(arm_, fields);
      workers_->prepare(std::move(fields));
      stage_.prepare_page_cache();
      if (last) workers_->record_requests();
      Run run = workers_->run();
      if (last) result_.timeline = workers_->take_timeline(run);
      job_.check_run(arm_, workers_->verify(), run);
      workers_->release();
      if (timed) result_.runs.push_back(std::move(run));
    });
  }

 private:
  template <typename Step>
  void contain_failure(const Step& step) {
    try {
      step();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kCancelled) throw;
      end(ArmStatus::kFailed, error.what());
    } catch (const Json::exception& error) {
      end(ArmStatus::kFailed, fmt::format("a reply breaks the worker protocol: {}", error.what()));
    }
  }

  void end(ArmStatus status, std::string message) {
    result_.status = status;
    result_.message = std::move(message);
    result_.runs.clear();
    result_.timeline.reset();
    workers_.reset();
  }

  const Arm& arm_;
  ArmResult& result_;
  Job& job_;
  Stage& stage_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace

// A Williams design: the first round is 0, 1, n-1, 2, n-2, ..., and each later one adds 1. An odd
// number of arms needs the mirror images too.
size_t arm_of_turn(size_t round, size_t turn, size_t arms) {
  if (arms % 2 == 1 && round / arms % 2 == 1) turn = arms - 1 - turn;
  return (round + (turn % 2 == 1 ? (turn + 1) / 2 : arms - turn / 2)) % arms;
}

CaseResult empty_result(const Case& point) {
  CaseResult result{point.name, point.workload, point.params};
  const auto drop_secrets = [](std::string& url, const StorageOptions& options) {
    if (url.find("://") == std::string::npos || url.find_first_of("?@") == std::string::npos)
      return;
    url = open_location(url, options).url();
  };
  change_settings<CommonSettings>(result.params, [&](CommonSettings& common) {
    drop_secrets(common.source, point.source_options);
    drop_secrets(common.store, point.store_options);
  });
  for (const Arm& arm : point.arms) {
    result.arms.push_back(
        {.loader = arm.name, .role = arm.loader.role, .overrides = arm.overrides});
  }
  return result;
}

uint64_t count_runs(const Case& point) {
  const auto repeats = point.common.repeats;
  const auto warm_ups = (repeats - 1) / point.common.runs_per_worker + 1;
  return point.arms.size() * (repeats + warm_ups);
}

CaseResult run_case(const Case& point, Job& job, Progress& progress, const std::stop_token& stop) {
  CaseResult result = empty_result(point);
  const std::string hosts = point.cluster ? point.cluster->prepare_for(point) : "";
  Stage stage(point, progress, stop);
  job.stage(stage, progress);
  job.describe(result);
  if (!hosts.empty()) result.notes.push_back(hosts);
  result.store = stage.description();

  const size_t count = point.arms.size();
  const auto repeats = static_cast<size_t>(point.common.repeats);
  const auto runs_per_worker = static_cast<size_t>(point.common.runs_per_worker);
  progress.begin("Measuring " + point.name, count_runs(point));
  std::vector<RunningArm> arms;
  arms.reserve(count);
  for (size_t i = 0; i < count; ++i) arms.emplace_back(point.arms[i], result.arms[i], job, stage);
  const auto run_round = [&](size_t round, bool timed) {
    const std::string step = timed ? fmt::format("run {} of {}", round + 1, repeats) : "warm-up";
    for (size_t turn = 0; turn < count; ++turn) {
      const size_t i = arm_of_turn(round, turn, count);
      progress.detail(point.arms[i].name + ", " + step);
      arms[i].run_once(timed, timed && round + 1 == repeats);
      progress.advance(1);
    }
  };
  for (size_t round = 0; round < repeats; ++round) {
    // A process can be lucky or unlucky for life, which no number of its own runs averages out.
    if (round % runs_per_worker == 0) {
      for (size_t i = 0; i < count; ++i) {
        progress.detail("starting " + point.arms[i].name);
        arms[i].start(point, stop);
      }
      run_round(round, false);
    }
    run_round(round, true);
  }
  return result;
}

}  // namespace headrace::bench
