#pragma once

#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "bench/support/process.h"
#include "bench/support/usage.h"

namespace headrace::bench {

/// What runs an arm's workers. Defaults are left open, since each host has its own.
struct WorkerProgram {
  std::vector<std::string> command;  ///< The user's; if given, the rest is ignored.
  bool native = false;
  std::string path;  ///< Of `headrace` if native, else of Python; empty for the default.
};

struct RankLaunch {
  int rank = 0;
  EnvironmentChanges environment;
};

/// The worker processes of one arm, wherever they run. They end with this object.
class Ranks {
 public:
  virtual ~Ranks() = default;

  /// The fields of `setup` that say where the worker runs and how it finds the others: workdir,
  /// coordinator, real_hosts and machine_ranks.
  virtual Json whereabouts(int rank) const = 0;
  /// As `ProcessGroup::ask`. Each rank is timed by the clock of its own host.
  virtual Replies ask(std::span<const Json> messages, double timeout,
                      const std::stop_token& stop) = 0;
  virtual std::vector<Usage> usage() = 0;
  /// False unless it worked for every rank.
  virtual bool reset_peak_memory() = 0;
};

/// Starts the ranks as children of this process.
std::unique_ptr<Ranks> start_local_ranks(const WorkerProgram& program,
                                         const std::vector<RankLaunch>& launches,
                                         std::string workdir);

/// Runs `main` of a module of the Python package. If `python`, or the default interpreter, lacks
/// the package, the reply to the first message is a "skip" that says so.
std::vector<std::string> python_command(const std::string& module, const std::string& python = "");

/// A TCP port of this host that nothing uses now.
int free_port();

}  // namespace headrace::bench
