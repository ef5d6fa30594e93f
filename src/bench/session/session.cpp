#include "bench/session/session.h"

#include <fmt/chrono.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/report/card.h"
#include "bench/report/summary.h"
#include "bench/report/timeline.h"
#include "bench/results/environment.h"
#include "bench/results/figures.h"
#include "bench/running/cluster/launchers.h"
#include "bench/running/runner.h"
#include "bench/staging/fixtures.h"
#include "bench/staging/stage.h"
#include "bench/workloads/workload.h"

namespace headrace::bench {
namespace {

namespace fs = std::filesystem;

struct PlannedCase {
  const Case* point = nullptr;
  std::unique_ptr<Job> job;  ///< Null if it does not fit.
  std::string shortage;
};

/// What this machine lacks for the case, or nothing.
std::string shortage_of(const Case& point, const Estimate& estimate) {
  std::vector<std::string> needs;
  const auto compare = [&](uint64_t needed, uint64_t free, const char* what) {
    if (needed <= free) return;
    needs.push_back(
        fmt::format("{} of {} ({} is free)", format_bytes(needed), what, format_bytes(free)));
  };
  compare(estimate.memory_bytes, memory_for(point), "memory");
  compare(estimate.fixture_bytes, free_cache_space(), "disk for fixtures");
  if (needs.empty()) return "";
  return fmt::format("needs {}; use a larger machine, or shrink a generated model with `layers`",
                     join(needs, " and "));
}

std::string traffic_line(const Case& point, const Estimate& estimate) {
  const uint64_t runs = count_runs(point);
  const uint64_t reads = estimate.setup_reads + runs * estimate.run_reads;
  const uint64_t writes = estimate.setup_writes + runs * estimate.run_writes;
  const Placement placement = placement_of(point);
  const bool billed = placement == Placement::kInPlace || placement == Placement::kBucket;
  return fmt::format(
      "{}: {} runs will read about {} and write {} in {} requests; cost {}{}", point.name, runs,
      format_bytes(estimate.setup_bytes_read + runs * estimate.run_bytes_read),
      format_bytes(estimate.setup_bytes_written + runs * estimate.run_bytes_written),
      format_count(reads + writes),
      billed ? fmt::format("about {} at list prices, plus any charge for data leaving the region",
                           format_dollars(request_dollars(reads, writes)))
             : "$0, since nothing leaves this machine",
      point.common.detect ? fmt::format(". That is the pilot: `detect` may go on to {} repeats",
                                        format_count(kMaxDetectingRepeats))
                          : "");
}

PlannedCase plan_case(const Case& point, bool dry_run, Progress& progress,
                      const std::stop_token& stop) {
  const Placement placement = placement_of(point);
  PlannedCase planned{&point, find_workload(point.workload).plan(point, stop)};
  const Estimate estimate = planned.job->estimate();
  planned.shortage = shortage_of(point, estimate);
  if (dry_run) {
    fmt::print("{}\n", printable(traffic_line(point, estimate)));
    std::fflush(stdout);
  } else if (placement == Placement::kInPlace || placement == Placement::kBucket) {
    progress.say(traffic_line(point, estimate));
  }
  if (!planned.shortage.empty()) {
    progress.say(fmt::format("{}: {}", point.name, planned.shortage));
    planned.job.reset();
  }
  return planned;
}

CaseResult skipped_result(const PlannedCase& planned) {
  CaseResult result = empty_result(*planned.point);
  for (ArmResult& arm : result.arms) {
    arm.status = ArmStatus::kSkipped;
    arm.message = planned.shortage;
  }
  return result;
}

bool has_status(const CaseResult& result, ArmStatus status) {
  return std::ranges::find(result.arms, status, &ArmResult::status) != result.arms.end();
}

/// The earlier record of this very case, if all went well with it.
const CaseResult* find_finished(const Result& earlier, const Case& point) {
  const CaseResult wanted = empty_result(point);
  const auto same_arm = [](const ArmResult& a, const ArmResult& b) {
    return a.loader == b.loader && a.overrides == b.overrides && a.status == ArmStatus::kOk;
  };
  const auto found = std::ranges::find_if(earlier.cases, [&](const CaseResult& result) {
    return result.name == wanted.name && result.params == wanted.params &&
           std::ranges::equal(result.arms, wanted.arms, same_arm);
  });
  return found == earlier.cases.end() ? nullptr : &*found;
}

/// result.json, rewritten as cases end. An earlier one in the same folder gets a number.
class ResultFile {
 public:
  ResultFile(const std::string& name, std::string folder) : folder_(std::move(folder)) {
    if (folder_.empty()) {
      std::string stem = name;
      std::ranges::replace_if(stem, [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
      const std::time_t now = std::time(nullptr);
      std::tm local{};
      localtime_r(&now, &local);
      folder_ = fmt::format("results/{}-{:%Y%m%d-%H%M%S}", stem, local);
    }
  }

  std::string path() const { return fs::path(folder_) / "result.json"; }

  /// Fails now, not after the first case.
  void check_writable() const {
    fs::path folder = fs::absolute(folder_);
    while (access(folder.c_str(), F_OK) != 0) folder = folder.parent_path();
    if (!fs::is_directory(folder) || access(folder.c_str(), W_OK) != 0) {
      fail(ErrorKind::kUsage, "{}: not a folder that you can write to; choose another with --out",
           folder.string());
    }
  }

  void write(const Result& result) {
    for (int number = 1; !written_ && fs::exists(path()); ++number) {
      const fs::path older = fs::path(folder_) / fmt::format("result.{}.json", number);
      if (!fs::exists(older)) fs::rename(path(), older);
    }
    write_file(path(), format_result(result));
    written_ = true;
  }

 private:
  std::string folder_;
  bool written_ = false;
};

}  // namespace

bool run_session(const std::string& name, std::vector<Case> cases, const SessionOptions& options,
                 const std::stop_token& stop) {
  if (!attach_clusters(cases, stop)) return true;
  if (options.resume && options.out.empty()) {
    fail(ErrorKind::kUsage, "--resume needs the --out folder of the interrupted run");
  }
  ResultFile file(name, options.out);
  if (!options.dry_run) file.check_writable();
  const Result earlier =
      options.resume && fs::exists(file.path()) ? read_result(file.path()) : Result();

  Progress progress;
  Result result{name, describe_environment()};
  std::vector<PlannedCase> pending;
  for (Case& point : cases) {
    const auto in_context = [&](const auto& step) {
      return cases.size() > 1 ? with_context(point.name, step) : step();
    };
    if (const auto recognise = find_workload(point.workload).recognise) {
      in_context([&] { recognise(point, stop); });
    }
    if (const CaseResult* finished = find_finished(earlier, point)) {
      progress.say(point.name + ": already measured");
      result.cases.push_back(*finished);
      continue;
    }
    pending.push_back(
        in_context([&] { return plan_case(point, options.dry_run, progress, stop); }));
    throw_if_stopped(stop);
  }
  if (options.dry_run) return true;
  if (result.cases.empty() &&
      std::ranges::none_of(pending, [](const PlannedCase& each) { return each.job != nullptr; })) {
    fail(ErrorKind::kUsage, "nothing was run: no case fits this machine");
  }

  for (PlannedCase& planned : pending) {
    result.cases.push_back(planned.job ? run_case(*planned.point, *planned.job, progress, stop)
                                       : skipped_result(planned));
    file.write(result);
    progress.clear();
    if (planned.job) print_section(card_of(result.cases.back()));
    planned.job.reset();
  }
  const Section summary = summary_of(result);
  if (std::ranges::any_of(summary.tables, [](const Table& table) { return !table.rows.empty(); })) {
    print_section(summary);
  }
  if (!options.trace.empty()) write_file(options.trace, render_trace(result));
  progress.say("Results are in " + file.path());
  const auto any_case_has = [&](ArmStatus status) {
    return std::ranges::any_of(result.cases, [&](auto& each) { return has_status(each, status); });
  };
  return any_case_has(ArmStatus::kOk) && !any_case_has(ArmStatus::kFailed);
}

}  // namespace headrace::bench
