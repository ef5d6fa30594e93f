#include "base/text.h"
#include "bench/workloads/workload.h"
#include "cli/bench_flags.h"
#include "cli/commands.h"

namespace headrace::cli {
namespace {

void add_workload(Command& parent, const bench::Workload& workload) {
  struct Arguments {
    bench::CaseDraft draft;
    std::vector<bench::ArmDraft> extra_arms;
    bench::SessionOptions session;
  };
  const auto arguments = std::make_shared<Arguments>();
  bench::CaseDraft& draft = arguments->draft;
  draft.workload = workload.name;
  const auto setter = [&draft](const std::string& key) {
    return [&draft, key](const std::string& text) { draft.set(key, text); };
  };

  Command command = parent.subcommand(workload.name, workload.summary, workload.example);
  const std::vector<bench::Key> keys = bench::keys_of(workload);
  const bench::Key& source = bench::find_key(keys, "source");
  command.option("SOURCE", "", source.help + " (default: " + source.default_value + ")",
                 setter("source"));
  std::vector<std::string> loaders;
  loaders.reserve(workload.loaders.size());
  for (const bench::Loader& loader : workload.loaders) loaders.push_back(loader.name);
  command.group("Arms, the loaders that take turns");
  command.option("--loaders", "A,B",
                 "From " + join(loaders, ", ") + " (default: " + workload.default_loaders + ")",
                 setter("loaders"));
  command.option("--arm", "YAML", "One more arm, such as '{name: mine, function: my.py:load}'",
                 [&arms = arguments->extra_arms](const std::string& text) {
                   arms.push_back(bench::parse_arm(text));
                 });
  for (const bench::Key& key : keys) {
    command.group(key.group);
    add_key_flag(command, key, setter(key.name));
  }
  command.group(bench::kStoreGroup);
  add_source_options(command, draft.source_options);
  add_store_options(command, draft.store_options);
  add_session_flags(command, arguments->session);
  command.option("--name", "TEXT", "The case's name in reports", draft.name);

  command.action([arguments, &workload](const std::stop_token& stop) {
    bench::CaseDraft point = arguments->draft;
    if (point.arms.empty()) point.set("loaders", workload.default_loaders);
    point.arms.insert(point.arms.end(), arguments->extra_arms.begin(), arguments->extra_arms.end());
    const bench::Suite suite{point.workload, {point}};
    return bench::run_session(suite.name, bench::expand(suite), arguments->session, stop)
               ? kSuccess
               : kFailure;
  });
}

}  // namespace

void add_bench(Command& program) {
  Command command = program.subcommand("bench", "Measure loaders on one case, or on a sweep",
                                       "headrace bench weights model:small --ranks 4");
  for (const bench::Workload& workload : bench::workloads()) add_workload(command, workload);
}

}  // namespace headrace::cli
