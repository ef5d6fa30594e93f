#include "bench/session/worker.h"

#include "bench/running/cluster/agent.h"
#include "bench/staging/builtin_store.h"
#include "cli/commands.h"

namespace headrace::cli {

void add_workers(Command& program) {
  program.hidden_subcommand("worker").action([](const std::stop_token& stop) {
    bench::run_worker(stop);
    return kSuccess;
  });
  program.hidden_subcommand("metered-store").action([](const std::stop_token& /*stop*/) {
    bench::run_builtin_store();
    return kSuccess;
  });
  program.hidden_subcommand("agent").action([](const std::stop_token& /*stop*/) {
    bench::run_agent();
    return kSuccess;
  });
}

}  // namespace headrace::cli
