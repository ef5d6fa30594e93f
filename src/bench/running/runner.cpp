#include "bench/running/runner.h"

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/parallel.h"
#include "bench/results/figures.h"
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

Facts definition_of(const Arm& arm) {
  const bool is_users = arm.loader.name.empty();
  Facts facts{{"loader", arm.loader.name},
              {"function", is_users ? arm.loader.driver : ""},
              {"program", arm.program},
              {"python", arm.python}};
  std::erase_if(facts, [](const auto& fact) { return fact.second.empty(); });
  return facts;
}

size_t first_repeats(const CommonSettings& common) {
  constexpr int kLeastPilot = 10;
  return std::max(common.repeats, common.detect ? kLeastPilot : 1);
}

uint64_t runs_for(const Case& point, size_t repeats) {
  return point.arms.size() * (repeats + ceil_div<size_t>(repeats, point.common.runs_per_worker));
}

std::string detection_note(double percent, size_t needed, size_t repeats) {
  if (needed <= repeats) {
    return fmt::format("These {} runs would show a slowdown of {:g}% nine times in ten or more.",
                       repeats, percent);
  }
  return fmt::format(
      "Even {} runs may miss a slowdown of {:g}%, which takes about {}; use larger data or a "
      "quieter machine.",
      repeats, percent, needed);
}

}  // namespace

size_t repeats_to_detect(const std::vector<ArmResult>& arms, double percent) {
  std::vector<std::vector<double>> times;
  for (const ArmResult& arm : arms) {
    if (arm.is_measured_loader()) times.push_back(values_of(arm, run_seconds));
  }
  if (times.size() == 1) times.push_back(times.front());
  size_t needed = 0;
  for (size_t i = 1; i < times.size(); ++i) {
    const double level = kFalseAlarmLevel / static_cast<double>(times.size() - 1);
    needed = std::max(needed, sample_size_for(times[0], times[i], 1 + percent / 100, level));
  }
  return needed;
}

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
    result.arms.push_back({.loader = arm.name,
                           .role = arm.loader.role,
                           .overrides = arm.overrides,
                           .definition = definition_of(arm)});
  }
  result.sweep = point.sweep;
  result.swept = point.swept;
  return result;
}

uint64_t count_runs(const Case& point) { return runs_for(point, first_repeats(point.common)); }

CaseResult run_case(const Case& point, Job& job, Progress& progress, const std::stop_token& stop) {
  CaseResult result = empty_result(point);
  const std::string hosts = point.cluster ? point.cluster->prepare_for(point) : "";
  Stage stage(point, progress, stop);
  job.stage(stage, progress);
  job.describe(result);
  if (!hosts.empty()) result.notes.push_back(hosts);
  result.store = stage.description();
  if (!point.cluster || !point.cluster->may_be_remote()) result.cores = available_cores();

  const size_t count = point.arms.size();
  size_t repeats = first_repeats(point.common);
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
      for (size_t turn = 0; turn < count; ++turn) {
        const size_t i = arm_of_turn(round, turn, count);
        progress.detail("starting " + point.arms[i].name);
        arms[i].start(point, stop);
      }
      run_round(round, false);
    }
    run_round(round, true);
    if (!point.common.detect || round + 1 < repeats) continue;
    const size_t needed = repeats_to_detect(result.arms, *point.common.detect);
    if (needed > repeats && repeats < kMaxDetectingRepeats) {
      // A few runs say little of the noise, so it is judged again on the way.
      const size_t more = std::min({needed, 2 * repeats, kMaxDetectingRepeats}) - repeats;
      progress.begin(fmt::format("Adding {} runs to {}", more, repeats), runs_for(point, more));
      repeats += more;
    } else if (needed > 0) {
      result.notes.push_back(detection_note(*point.common.detect, needed, repeats));
    }
  }
  return result;
}

}  // namespace headrace::bench
