#include "bench/running/workers.h"

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/random.h"
#include "bench/running/cluster/remote_ranks.h"
#include "bench/running/native_worker.h"
#include "bench/staging/stage.h"
#include "bench/support/json.h"

namespace headrace::bench {
namespace {

/// Starting Python and importing a framework is not the loader's doing, so a short `timeout` does
/// not apply to it.
constexpr double kLeastSetupSeconds = 120;
constexpr double kTicksThatTell = 20;

WorkerProgram program_of(const Arm& arm, const Params& params) {
  const bool native = arm.loader.runs_natively(params);
  return {arm.command, native, native ? arm.program : arm.python};
}

std::unique_ptr<Ranks> start_ranks(const Case& point, const WorkerProgram& program, Stage& stage) {
  std::vector<RankLaunch> launches(point.ranks());
  for (int rank = 0; rank < point.ranks(); ++rank) launches[rank] = {rank, stage.environment(rank)};
  if (!point.cluster) return start_local_ranks(program, launches, stage.make_workdir());
  return start_remote_ranks(*point.cluster, program, launches, point.ranks_per_host());
}

std::optional<uint64_t> reported(const Json& reply, const char* key) {
  const Json value = reply.value(key, Json());
  if (!value.is_number() || value < 0) return std::nullopt;
  return value.get<uint64_t>();
}

RankRun rank_run_from(const Json& reply) {
  RankRun rank;
  rank.bytes_read = rank.reported_bytes_read = reported(reply, "bytes_read");
  rank.num_reads = rank.reported_num_reads = reported(reply, "num_reads");
  rank.bytes_written = reported(reply, "bytes_written");
  rank.bytes_exchanged = reported(reply, "bytes_exchanged");
  rank.retries = reported(reply, "retries");
  const Json metrics = reply.value("metrics", Json::object());
  for (const auto& [name, value] : metrics.items()) {
    if (value.is_number()) rank.metrics[name] = value;
  }
  return rank;
}

/// Replaces what the loader said of its traffic with what the server counted.
void apply_meters(const std::vector<serve::Meter>& before, const std::vector<serve::Meter>& after,
                  Run& run) {
  run.store.emplace();
  for (size_t i = 0; i < std::min(after.size(), run.ranks.size()); ++i) {
    RankRun& rank = run.ranks[i];
    rank.bytes_read = after[i].bytes_sent - before[i].bytes_sent;
    rank.bytes_written = after[i].bytes_received - before[i].bytes_received;
    rank.num_reads = after[i].requests - before[i].requests;
    run.store->bytes += *rank.bytes_read + *rank.bytes_written;
    run.store->requests += *rank.num_reads;
    run.store->write_requests += after[i].write_requests - before[i].write_requests;
  }
}

/// Of all cores, since the machine started.
struct CoreTicks {
  double idle = 0;
  double all = 0;
};

CoreTicks core_ticks() {
  // The columns are user, nice, system, idle, iowait, irq, softirq and steal.
  std::ifstream file("/proc/stat");
  std::string label;
  file >> label;
  CoreTicks ticks;
  double value = 0;
  for (int column = 0; column < 8 && file >> value; ++column) {
    ticks.all += value;
    if (column == 3 || column == 4) ticks.idle += value;
  }
  return ticks;
}

}  // namespace

Workers::Workers(const Case& point, const Arm& arm, Stage& stage,
                 const std::function<Json(int rank)>& extra_setup, std::stop_token stop)
    : stage_(stage),
      ranks_per_host_(point.ranks_per_host()),
      timeout_(point.common.timeout),
      stop_(std::move(stop)) {
  const Params params = point.params_of(arm);
  ranks_ = start_ranks(point, program_of(arm, params), stage);

  std::vector<Json> messages;
  for (int rank = 0; rank < point.ranks(); ++rank) {
    const int host = rank / ranks_per_host_;
    Json& message = messages.emplace_back(Json{
        {"op", "setup"},
        {"protocol", kWorkerProtocol},
        {"workload", point.workload},
        {"loader", arm.loader.name},
        {"rank", rank},
        {"world_size", point.ranks()},
        {"host", host},
        {"local_rank", rank % ranks_per_host_},
        {"local_size", std::min(ranks_per_host_, point.ranks() - host * ranks_per_host_)},
        {"params", params},
        {"storage_options", stage.storage_options(rank)},
        {"driver", arm.loader.driver},
        {"packages", arm.loader.packages},
    });
    message.update(ranks_->whereabouts(rank));
    message.update(extra_setup(rank));
  }
  const Replies replies = ranks_->ask(messages, std::max(timeout_, kLeastSetupSeconds), stop_);
  for (const Json& reply : replies.messages) skip_reason_ = reply.value("skip", skip_reason_);
  versions_ = replies.messages.front().value("versions", Facts());
  after_setup_ = ranks_->usage();
}

Replies Workers::ask_all(const Json& message) {
  return ranks_->ask(std::vector<Json>(after_setup_.size(), message), timeout_, stop_);
}

void Workers::prepare(Json fields) {
  fields["op"] = "prepare";
  fields["token"] = random_token();
  ask_all(fields);
}

Run Workers::run() {
  warm_free_memory(std::exchange(memory_taken_, 0));
  const bool peak_known = ranks_->reset_peak_memory();
  const auto meters_before = stage_.meters();
  const double store_cpu_before = stage_.store_cpu_seconds();
  const std::vector<Usage> before = ranks_->usage();
  const CoreTicks ticks_before = core_ticks();
  const Replies replies = ask_all({{"op", "run"}});
  const CoreTicks ticks_after = core_ticks();
  const std::vector<Usage> after = ranks_->usage();

  Run run{.seconds = std::ranges::max(replies.seconds), .cpu_seconds = 0.0};
  for (size_t i = 0; i < after.size(); ++i) {
    RankRun& rank = run.ranks.emplace_back(rank_run_from(replies.messages[i]));
    rank.rank = static_cast<int>(i);
    rank.host = rank.rank / ranks_per_host_;
    rank.seconds = replies.seconds[i];
    rank.cpu_seconds = after[i].cpu_seconds - before[i].cpu_seconds;
    *run.cpu_seconds += *rank.cpu_seconds;
    if (peak_known) {
      memory_taken_ += std::max(after[i].peak_rss_bytes, before[i].rss_bytes) - before[i].rss_bytes;
      const uint64_t baseline = after_setup_[i].rss_bytes;
      rank.peak_rss_bytes = std::max(after[i].peak_rss_bytes, baseline) - baseline;
    }
  }
  if (const double ticks = ticks_after.all - ticks_before.all; ticks >= kTicksThatTell) {
    run.metrics[kIdleShareMetric] = (ticks_after.idle - ticks_before.idle) / ticks;
  }
  if (meters_before) apply_meters(*meters_before, *stage_.meters(), run);
  if (run.store) run.store->cpu_seconds = stage_.store_cpu_seconds() - store_cpu_before;
  return run;
}

void Workers::record_requests() {
  if (stage_.placement() == Placement::kBuiltin) return stage_.record_requests();
  ask_all({{"op", "record"}});
}

std::optional<Timeline> Workers::take_timeline(const Run& run) {
  if (stage_.placement() == Placement::kBuiltin) return make_timeline(stage_.take_requests(), true);
  const Replies replies = ask_all({{"op", "requests"}});
  std::vector<std::vector<RequestRecord>> ranks;
  for (size_t i = 0; i < replies.messages.size(); ++i) {
    ranks.push_back(replies.messages[i].value("requests", std::vector<RequestRecord>()));
    // A worker does not see what other libraries or other processes request for it, and a
    // timeline that lacks most requests would mislead.
    const uint64_t made = run.ranks[i].reported_num_reads.value_or(UINT64_MAX);
    if (2 * ranks.back().size() < std::min(made, RequestLog::kCapacity)) return std::nullopt;
  }
  return make_timeline(std::move(ranks), false);
}

std::vector<Json> Workers::verify() { return ask_all({{"op", "verify"}}).messages; }

void Workers::release() { ask_all({{"op", "release"}}); }

}  // namespace headrace::bench
