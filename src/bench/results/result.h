#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/request_log.h"
#include "bench/cases/loader.h"

// What result.json holds: raw runs, from which reports derive their statistics. A figure that
// cannot be known is unset, never 0.
namespace headrace::bench {

inline constexpr int kResultSchema = 1;

enum class Unit { kSeconds, kBytes, kPercent, kNumber };

/// Figures particular to a workload, by name.
using Metrics = std::map<std::string, double>;
using Facts = std::map<std::string, std::string>;

struct RankRun {
  int rank = 0;
  int host = 0;
  double seconds = 0;
  std::optional<double> cpu_seconds;
  std::optional<uint64_t> peak_rss_bytes;  ///< Growth since set-up.
  std::optional<uint64_t> bytes_needed;
  /// By the server's count where the run has one, else as the loader reported them.
  std::optional<uint64_t> bytes_read;
  std::optional<uint64_t> bytes_written;
  std::optional<uint64_t> num_reads;
  // Only the loader knows the rest.
  std::optional<uint64_t> reported_bytes_read;
  std::optional<uint64_t> reported_num_reads;
  std::optional<uint64_t> bytes_exchanged;
  std::optional<uint64_t> retries;
  Metrics metrics;
};

/// What the built-in store counted.
struct StoreCount {
  uint64_t bytes = 0;  ///< Object bytes sent and received.
  uint64_t requests = 0;
  uint64_t write_requests = 0;        ///< Those of `requests` billed at the higher rate.
  std::optional<double> cpu_seconds;  ///< Its own, on the cores of the harness.
};

struct Run {
  double seconds = 0;
  std::optional<double> cpu_seconds;
  uint64_t logical_bytes = 0;
  std::optional<uint64_t> samples;
  std::optional<StoreCount> store;
  std::vector<RankRun> ranks;
  Metrics metrics;
};

/// The requests of one run, with times counted from the first.
struct Timeline {
  bool from_server = false;  ///< Otherwise as the loader saw them.
  bool complete = true;      ///< False if only the first ones were kept.
  std::vector<std::vector<RequestRecord>> ranks;
};

/// From the logs of each rank, which share a clock if they are `from_server`. Unset if empty.
std::optional<Timeline> make_timeline(std::vector<std::vector<RequestRecord>> ranks,
                                      bool from_server);

enum class ArmStatus { kOk, kFailed, kSkipped };

std::string status_name(ArmStatus status);

struct ArmResult {
  std::string loader;  ///< The arm's name.
  Role role = Role::kPeer;
  ArmStatus status = ArmStatus::kOk;
  std::string message;  ///< Why it failed or was skipped; it then has no runs.
  Params overrides;
  /// What the arm runs: its `loader`, `function`, `program` and `python`, as far as it has them.
  Facts definition;
  Facts versions;
  std::vector<Run> runs;
  std::optional<Timeline> timeline;  ///< Of the last run.

  bool is_ceiling() const { return role == Role::kCeiling; }
  bool is_measured_loader() const { return !runs.empty() && !is_ceiling(); }
};

struct CaseResult {
  std::string name;
  std::string workload;
  Params params;
  std::string description;  ///< One line on the data and its layout.
  std::string store;        ///< One line on where it was read from.
  std::string fixture;      ///< Equal for runs on the same data.
  std::vector<std::string> notes;
  /// For each host, the distinct bytes that its ranks need.
  std::vector<uint64_t> host_bytes_needed;
  std::vector<ArmResult> arms;
  std::optional<int> cores;        ///< That all ranks share, if they are on this machine.
  int sweep = 0;                   ///< Equal for the cases of one sweep.
  std::vector<std::string> swept;  ///< The keys in which those differ.
};

struct Result {
  std::string name;
  Facts environment;
  std::vector<CaseResult> cases;
};

std::string format_result(const Result& result);
/// Throws kInvalidData, naming `origin`.
Result parse_result(const std::string& text, const std::string& origin);
/// `path` is a result file, or a folder that holds result.json.
Result read_result(const std::string& path);

}  // namespace headrace::bench
