#include "bench/workload.h"

#include <algorithm>

#include "base/error.h"
#include "bench/ceiling.h"
#include "bench/checkpoint/jobs.h"
#include "bench/checkpoint/workers.h"
#include "bench/load_options.h"
#include "bench/report/figures.h"

namespace headrace::bench {
namespace {

bool saves(const Params& params) { return params.text("operation") == "save"; }

std::vector<Key> checkpoint_keys() {
  using enum KeyType;
  const auto count = [](const char* name, const char* help) {
    return Key{name, kInteger, help, "", {}, 1, kMaxRanks};
  };
  std::vector<Key> keys{
      {"source", kText, "model:NAME, or the URL or path of a checkpoint to load", "model:small"},
      {"layers", kInteger, "Shrink a generated model to this many layers"},
      {"operation", kWord, "What to time", "load", {"load", "save"}},
      {"strategy", kWord, "How the state is held and stored", "fsdp-sharded", strategy_names()},
      count("ranks", "Processes that load or save (default: 8, or 1 for single)"),
      count("tp", "Tensor-parallel ranks of a tp-dp strategy (default: half of the ranks)"),
      count("dp", "Data-parallel ranks of a tp-dp strategy"),
      {"sharding",
       kWord,
       "What TP cuts: the Llama plan, or every last dimension",
       "tp",
       {"tp", "tp-inner"}},
      {"setup_strategy", kWord, "The strategy that wrote the checkpoint (default: the same)", "",
       strategy_names()},
      count("setup_ranks", "The ranks that wrote the checkpoint (default: the same)"),
      count("setup_tp", "Their tensor-parallel ranks"),
      count("setup_dp", "Their data-parallel ranks"),
      {"async_save", kBool, "Copy the state, then save it in the background", "false"},
      {.name = "max_gap_size",
       .type = kBytes,
       .help = "The largest gap that s3connector reads over",
       .min = 0,
       .per_arm = true},
  };
  std::ranges::move(load_keys(), std::back_inserter(keys));
  return keys;
}

void complete_checkpoint_case(Params& params) {
  if (saves(params) && !model_from_source(params.text("source"))) {
    fail(ErrorKind::kUsage,
         "a save writes generated state; make the source model:NAME, and give "
         "your bucket as `store`");
  }
  complete_layouts(params);
  if (params.flag("async_save") &&
      (!saves(params) || Layout::from(params).strategy.format != Format::kDcp)) {
    fail(ErrorKind::kUsage, "`async_save` needs `operation: save` and a sharded strategy");
  }
}

std::vector<Loader> checkpoint_loaders() {
  const auto native = [](const WorkerSetup& setup) {
    return saves(setup.params) ? make_save_worker(setup) : make_load_worker(setup);
  };
  const auto ceiling = [](const WorkerSetup& setup) {
    return saves(setup.params) ? make_upload_worker(setup) : make_ceiling_worker(setup);
  };
  const auto driver = [](const char* name, const std::string& path, const char* packages) {
    return Loader{name, nullptr, "headrace.bench.checkpoint." + path, packages};
  };
  return {
      {"headrace", native},
      {"ceiling", ceiling},
      driver("headrace-torch", "headrace_torch:HeadraceTorch", "torch"),
      driver("dcp-fsspec", "dcp_fsspec:Tuned", "torch s3fs gcsfs"),
      driver("dcp-fsspec-default", "dcp_fsspec:Default", "torch s3fs gcsfs"),
      driver("s3connector", "s3connector:S3Connector", "'s3torchconnector[dcp]'"),
      driver("ray-staged", "ray_staged:RayStaged", "torch 'ray[train]' gcsfs"),
  };
}

const char* cause_of_over_read(const Params& params, const ArmResult& arm) {
  const Layout layout = Layout::from(params);
  if (arm.overrides.find<bool>("share") == false || !params.flag("share")) {
    if (arm.loader.starts_with("headrace")) return "its ranks do not share their reads";
  }
  if (arm.loader == "dcp-fsspec-default") {
    return "fsspec reads 50 MiB ahead of each stored item; dcp-fsspec turns that down";
  }
  if (params.has("setup_strategy")) {
    const Layout setup = Layout::from(params, kSetupPrefix);
    if (setup.tp != layout.tp || setup.dp != layout.dp) {
      return "each rank fetches the whole of every saved chunk that its shards touch";
    }
  }
  return "it fetches more than the shards that its ranks keep";
}

std::vector<std::string> diagnose_checkpoint(const CaseResult& result) {
  std::vector<std::string> findings;
  for (const ArmResult& arm : result.arms) {
    const std::optional<double> amplification = read_amplification(result, arm);
    if (amplification.value_or(0) < kNotableOverRead) continue;
    findings.push_back(fmt::format("{}: {:.1f} times over-read: {}.", arm.loader, *amplification,
                                   cause_of_over_read(result.params, arm)));
  }
  return findings;
}

}  // namespace

Workload checkpoint_workload() {
  return {
      .name = "checkpoint",
      .summary = "Restore or save training state, in any topology",
      .example = "headrace bench checkpoint model:small --layers 1 --setup-ranks 4 --ranks 2",
      .keys = checkpoint_keys(),
      .loaders = checkpoint_loaders(),
      .metrics = {{"get_state_dict_seconds", "get_state_dict"},
                  {"set_state_dict_seconds", "set_state_dict"},
                  {"gather_seconds", "gathering"},
                  {"transfer_seconds", "transfer"},
                  {"blocked_seconds", "training blocked"}},
      .plan =
          [](const Case& point, const std::stop_token& stop) {
            return saves(point.params) ? make_save_job(point, stop) : make_load_job(point, stop);
          },
      .complete = complete_checkpoint_case,
      .diagnose = diagnose_checkpoint,
  };
}

}  // namespace headrace::bench
