#include <fmt/format.h>

#include "bench/cases/case.h"
#include "bench/report/plan_report.h"
#include "bench/support/batch_job.h"
#include "bench/workloads/tensors/load_settings.h"
#include "bench/workloads/tensors/source.h"
#include "cli/bench_flags.h"
#include "cli/commands.h"

namespace headrace::cli {
namespace {

struct PlanSettings {
  std::string sharding;
  std::optional<int64_t> layers;
  int ranks = 1;
  std::optional<int> ranks_per_host;
  bench::LoadSettings load;

  void bind(bench::Keys& keys) {
    keys.add(sharding, "sharding", "replicated, fsdp, tp-inner, tp or a spec file")
        .by_default("fsdp");
    keys.add(layers, "layers", "Shrink a generated model to this many layers");
    keys.add(ranks, "ranks", "Processes that load at once")
        .by_default(std::to_string(bench::job_size()))
        .between(1, bench::kMaxRanks);
    keys.add(ranks_per_host, "ranks_per_host", "Treat each N ranks as one host (default: all)")
        .between(1, bench::kMaxRanks);
    load.bind(keys);
  }
};

}  // namespace

void add_plan(Command& program) {
  struct Arguments {
    std::string source;
    std::string variant;
    bench::Params params;
    StorageOptions source_options;
    bool json = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  Command command =
      program.subcommand("plan", "Show what each host would read, without reading it",
                         "headrace plan model:llama3-405b --sharding tp-inner --ranks 256");
  command.required("SOURCE", "A checkpoint of any format, or model:NAME", arguments->source);
  for (const bench::Key& key : bench::keys_in<PlanSettings>()) {
    const auto set = [&params = arguments->params, key](const std::string& text) {
      params.values[key.name] = key.parse(text);
    };
    if (!key.default_value.empty()) set(key.default_value);
    add_key_flag(command, key, set);
  }
  add_variant(command, arguments->variant);
  add_source_options(command, arguments->source_options);
  command.flag("--json", "Print JSON", arguments->json);

  command.action([arguments](const std::stop_token& stop) {
    const auto settings = bench::settings_from<PlanSettings>(arguments->params);
    const bench::WeightsSource weights(arguments->source, settings.layers,
                                       arguments->source_options, {stop}, arguments->variant);
    const int ranks = settings.ranks;
    const PlanSummary plan =
        summarize_plan(weights.index(), resolve_sharding(settings.sharding, weights.index(), ranks),
                       {ranks, settings.ranks_per_host.value_or(ranks), settings.load.share},
                       settings.load.options());
    if (arguments->json) {
      fmt::print("{}\n", bench::plan_json(plan));
    } else {
      bench::print_section(bench::plan_section(plan, settings.sharding));
    }
    return kSuccess;
  });
}

}  // namespace headrace::cli
