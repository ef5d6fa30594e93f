#include <fmt/core.h>

#include "bench/load_options.h"
#include "bench/report/plan_report.h"
#include "bench/weights/source.h"
#include "bench/workload.h"
#include "cli/bench_flags.h"
#include "cli/commands.h"

namespace headrace::cli {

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
  for (const bench::Key& key : bench::keys_of(bench::find_workload("weights"))) {
    const bool shapes_plan = key.per_arm || key.name.starts_with("ranks") ||
                             key.name == "sharding" || key.name == "layers";
    if (!shapes_plan) continue;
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
    const bench::Params& params = arguments->params;
    const bench::WeightsSource weights(arguments->source, params.find<int64_t>("layers"),
                                       arguments->source_options, {stop}, arguments->variant);
    const auto ranks = static_cast<int>(params.integer("ranks"));
    const auto per_host = static_cast<int>(params.find<int64_t>("ranks_per_host").value_or(ranks));
    const std::string& sharding = params.text("sharding");
    const PlanSummary plan =
        summarize_plan(weights.index(), resolve_sharding(sharding, weights.index(), ranks),
                       {ranks, per_host, params.flag("share")}, bench::load_options_from(params));
    if (arguments->json) {
      fmt::print("{}\n", bench::plan_json(plan));
    } else {
      bench::print_section(bench::plan_section(plan, sharding));
    }
    return kSuccess;
  });
}

}  // namespace headrace::cli
