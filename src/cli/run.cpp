#include "base/text.h"
#include "cli/bench_flags.h"
#include "cli/commands.h"

namespace headrace::cli {

void add_run(Command& program) {
  struct Arguments {
    std::string suite;
    std::vector<std::string> only;
    StorageOptions settings;
    StorageOptions source_options;
    StorageOptions store_options;
    bench::SessionOptions session;
  };
  const auto arguments = std::make_shared<Arguments>();
  std::vector<std::string> shipped;
  for (const auto& [name, text] : bench::shipped_suites()) shipped.push_back(name);

  Command command = program.subcommand("run", "Run the cases of a suite",
                                       "headrace run weights --only 'gpt2*' --set repeats=10");
  command.required("SUITE", "A YAML file, or one of " + join(shipped, ", "), arguments->suite);
  command.option("--only", "GLOB", "Run the cases whose names match; may be repeated",
                 [&only = arguments->only](const std::string& glob) { only.push_back(glob); });
  command.option(
      "--store", "URL", "Stage the sources on builtin, builtin-gcs, local or a bucket URL",
      [&settings = arguments->settings](const std::string& url) { settings["store"] = url; });
  command.pairs("--set", "Set a key in every case that has it", arguments->settings);
  add_source_options(command, arguments->source_options);
  add_store_options(command, arguments->store_options);
  add_session_flags(command, arguments->session);

  command.action([arguments](const std::stop_token& stop) {
    bench::Suite suite = bench::load_suite(arguments->suite);
    for (const auto& [key, text] : arguments->settings) bench::set_everywhere(suite, key, text);
    for (bench::CaseDraft& draft : suite.cases) {
      for (const auto& [key, text] : arguments->source_options) draft.source_options[key] = text;
      for (const auto& [key, text] : arguments->store_options) draft.store_options[key] = text;
    }
    return bench::run_session(suite.name, bench::expand(suite, arguments->only), arguments->session,
                              stop)
               ? kSuccess
               : kFailure;
  });
}

}  // namespace headrace::cli
