#include "bench/running/ranks.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "bench/support/json.h"

namespace headrace::bench {
namespace {

constexpr const char* kRunModule = R"(
import importlib.util, json, sys
if importlib.util.find_spec("headrace"):
    importlib.import_module(sys.argv.pop()).main()
else:
    sys.stdin.readline()
    print(json.dumps({"skip": f"{sys.executable} lacks the headrace package; install it there "
                      "(pip install PATH/TO/headrace), or set HEADRACE_PYTHON"}), flush=True)
    sys.stdin.read()
)";

/// The interpreter of the environment that this program was installed into or built beside.
std::string default_python() {
  if (auto chosen = environment_variable("HEADRACE_PYTHON")) return *chosen;
  const auto folder = std::filesystem::path(this_program()).parent_path();
  if (exists(folder.parent_path() / "pyvenv.cfg")) return folder / "python";
  const auto development = folder.parent_path() / ".venv/bin/python";
  return exists(development) ? development.string() : "python3";
}

std::vector<std::string> command_of(const WorkerProgram& program) {
  if (!program.command.empty()) return program.command;
  if (!program.native) return python_command("headrace.bench.worker", program.path);
  return {program.path.empty() ? this_program() : program.path, "worker"};
}

class LocalRanks : public Ranks {
 public:
  LocalRanks(const WorkerProgram& program, const std::vector<RankLaunch>& launches,
             std::string workdir)
      : workdir_(std::move(workdir)) {
    const std::vector<std::string> command = command_of(program);
    for (const RankLaunch& launch : launches) {
      group_.add(std::make_unique<Process>(fmt::format("rank {}", launch.rank), command,
                                           launch.environment));
    }
  }

  Json whereabouts(int /*rank*/) const override {
    return {{"workdir", workdir_},
            {"coordinator", fmt::format("127.0.0.1:{}", port_)},
            {"real_hosts", 1},
            {"machine_ranks", group_.processes().size()}};
  }

  Replies ask(std::span<const Json> messages, double timeout,
              const std::stop_token& stop) override {
    return group_.ask(messages, timeout, stop);
  }

  std::vector<Usage> usage() override {
    std::vector<Usage> all;
    for (const auto& process : group_.processes()) all.push_back(session_usage(process->pid()));
    return all;
  }

  bool reset_peak_memory() override {
    return std::ranges::all_of(group_.processes(), [](const auto& process) {
      return bench::reset_peak_memory(process->pid());
    });
  }

 private:
  std::string workdir_;
  int port_ = free_port();
  ProcessGroup group_;
};

}  // namespace

std::unique_ptr<Ranks> start_local_ranks(const WorkerProgram& program,
                                         const std::vector<RankLaunch>& launches,
                                         std::string workdir) {
  return std::make_unique<LocalRanks>(program, launches, std::move(workdir));
}

std::vector<std::string> python_command(const std::string& module, const std::string& python) {
  return {python.empty() ? default_python() : python, "-c", kRunModule, module};
}

int free_port() {
  const FileDescriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
    fail_errno("this host", "find a free port");
  }
  return ntohs(address.sin_port);
}

}  // namespace headrace::bench
