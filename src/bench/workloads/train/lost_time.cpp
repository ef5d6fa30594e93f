#include "bench/workloads/train/lost_time.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/units.h"
#include "bench/results/figures.h"
#include "bench/support/json.h"

namespace headrace::bench {
namespace {

constexpr const char* kBusyMetric = "utilisation";
constexpr const char* kLostMetric = "lost_seconds";
constexpr double kWellFedAccelerator = 0.95;

struct LossCause {
  const char* metric;
  const char* heading;
  const char* words;
  const char* remedy;
};

constexpr LossCause kRestoreLoss{"restore_seconds", "restore", "the restore",
                                 "a longer run pays for it only once"};
constexpr LossCause kFirstBatchLoss{"first_batch_seconds", "first batch", "the first batch",
                                    "a longer run pays for it only once"};
constexpr LossCause kImagesLoss{"image_wait_seconds", "images", "waiting for images",
                                "`headrace bench ingest` tells whether for the store or for cores"};
constexpr LossCause kSavesLoss{"save_wait_seconds", "saves", "saving",
                               "save less often, and in the background"};
constexpr LossCause kRanksLoss{"rank_wait_seconds", "other ranks", "waiting for the slowest rank",
                               "its own waits are in result.json"};
constexpr LossCause kRestLoss{"other_seconds", "rest", "steps that end late",
                              "leave the loop a core, and keep other threads off Python's lock"};
constexpr std::array kLossCauses{kRestoreLoss, kFirstBatchLoss, kImagesLoss,
                                 kSavesLoss,   kRanksLoss,      kRestLoss};

/// Runs count their saves from 1.
std::string save_metric(size_t number) { return fmt::format("save_{}_seconds", number); }

Metrics losses_of(const LoopTimes& times, bool has_other_ranks) {
  const std::vector<double>& waits = times.batch_waits;
  const double first = waits.empty() ? 0 : waits.front();
  Metrics losses{{kRestoreLoss.metric, times.restore},
                 {kFirstBatchLoss.metric, first},
                 {kImagesLoss.metric, std::accumulate(waits.begin(), waits.end(), 0.0) - first},
                 {kSavesLoss.metric, times.save_wait}};
  if (has_other_ranks) losses[kRanksLoss.metric] = times.rank_wait;
  return losses;
}

std::string percentiles_of(const std::vector<double>& seconds, std::string_view noun) {
  return fmt::format("{} and {} over {}", format_seconds(quantile(seconds, 0.5)),
                     format_seconds(quantile(seconds, 0.99)), counted(seconds.size(), noun));
}

void describe_percentiles(const ArmResult& arm, std::vector<std::string>& findings) {
  std::vector<double> saves;
  for (size_t number = 1;; ++number) {
    const std::vector<double> seconds = values_of(arm, metric_named(save_metric(number)));
    if (seconds.empty()) break;
    saves.insert(saves.end(), seconds.begin(), seconds.end());
  }
  const std::vector<double> restores = values_of(arm, metric_named(kRestoreLoss.metric));
  if (saves.empty() || restores.empty()) return;
  findings.push_back(fmt::format("{}: p50 and p99 are {}, and {}.", arm.loader,
                                 percentiles_of(saves, "save"),
                                 percentiles_of(restores, "restore")));
}

}  // namespace

void from_json(const Json& json, LoopTimes& times) {
  times = {json.at("restore"),   json.at("batch_waits"), json.at("save_wait"),
           json.at("rank_wait"), json.at("steps"),       json.at("saves")};
}

void measure_loop(std::span<const LoopTimes> ranks, double busy_seconds, Run& run) {
  // Means over the ranks, so that the causes add up to the loss.
  Metrics means;
  std::vector<double> steps;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const LoopTimes& times = ranks[rank];
    Metrics& own = run.ranks.at(rank).metrics = losses_of(times, ranks.size() > 1);
    for (const auto& [name, seconds] : own) means[name] += seconds / std::ssize(ranks);
    steps.insert(steps.end(), times.steps.begin(), times.steps.end());
    for (size_t i = 0; i < times.saves.size(); ++i) {
      double& slowest = run.metrics[save_metric(i + 1)];
      slowest = std::max(slowest, times.saves[i]);
    }
  }
  double rest = run.metrics[kLostMetric] = run.seconds - busy_seconds;
  for (const auto& [name, seconds] : means) rest -= run.metrics[name] = seconds;
  run.metrics[kRestLoss.metric] = std::max(rest, 0.0);
  run.metrics[kBusyMetric] = busy_seconds / run.seconds;
  if (steps.empty()) return;
  run.metrics["step_p50"] = quantile(steps, 0.5);
  run.metrics["step_p99"] = quantile(steps, 0.99);
}

std::vector<MetricColumn> train_columns() {
  std::vector<MetricColumn> columns{{kBusyMetric, "accelerator busy", Unit::kPercent},
                                    {kLostMetric, "lost"}};
  for (const LossCause& cause : kLossCauses) columns.push_back({cause.metric, cause.heading});
  columns.push_back({"step_p50", "step p50"});
  columns.push_back({"step_p99", "step p99"});
  return columns;
}

std::optional<Limit> limit_of_train(const CaseResult& /*result*/, const ArmResult& arm) {
  const auto metric = [&](const char* name) { return median_of(arm, metric_named(name)); };
  const std::optional<double> busy = metric(kBusyMetric);
  if (!busy) return std::nullopt;
  const std::string works =
      fmt::format("with {} the accelerator works {} of the time", arm.loader, format_share(*busy));
  if (*busy >= kWellFedAccelerator) {
    return Limit{"the accelerator, as it should be", works, "storage has little more to give"};
  }
  const LossCause& worst = *std::ranges::max_element(
      kLossCauses, {}, [&](const LossCause& cause) { return metric(cause.metric).value_or(0); });
  return Limit{worst.words,
               fmt::format("{}, and this costs it {} of the {} that it loses", works,
                           format_figure(metric(worst.metric), Unit::kSeconds),
                           format_figure(metric(kLostMetric), Unit::kSeconds)),
               worst.remedy};
}

std::vector<std::string> diagnose_train(const CaseResult& result) {
  const auto lost = [](const ArmResult& arm) {
    return median_of(arm, metric_named(kLostMetric)).value_or(0);
  };
  std::vector<std::string> findings;
  const auto ours = std::ranges::find_if(
      result.arms, [&](const ArmResult& arm) { return arm.role == Role::kOurs && lost(arm) > 0; });
  for (const ArmResult& arm : result.arms) {
    if (ours == result.arms.end() || arm.role == Role::kOurs || lost(arm) <= 0) continue;
    findings.push_back(
        fmt::format("With {} the accelerator loses {:.2f} times as much time as with {}.",
                    ours->loader, lost(*ours) / lost(arm), arm.loader));
  }
  for (const ArmResult& arm : result.arms) describe_percentiles(arm, findings);
  return findings;
}

}  // namespace headrace::bench
