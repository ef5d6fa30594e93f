#include "bench/running/cluster/agent.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <filesystem>
#include <future>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "bench/results/environment.h"
#include "bench/running/cluster/json.h"
#include "bench/support/answer_lines.h"

namespace headrace::bench {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kLongestWait(500);

/// One arm's workers under this agent.
class HostedArm {
 public:
  explicit HostedArm(const Json& start)
      : workdir_(fs::temp_directory_path() / ("headrace-" + start.at("arm").get<std::string>())),
        ranks_(start_local_ranks(start.at("program"), start.at("launches"), workdir_)) {
    if (mkdir(workdir_.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_errno(workdir_, "create");
  }

  ~HostedArm() {
    stop_.request_stop();
    replies_ = {};
    ranks_.reset();
    std::error_code removed_by_another_agent;
    fs::remove_all(workdir_, removed_by_another_agent);
  }

  Json answer(const std::string& op, const Json& request) {
    if (op == "start") return {{"workdir", workdir_}, {"port", free_port()}};
    if (op == "usage") return {{"ranks", ranks_->usage()}};
    if (op == "reset_peak_memory") return {{"reset", ranks_->reset_peak_memory()}};
    if (op == "ask") {
      replies_ = std::async(std::launch::async,
                            [this, messages = request.at("messages").get<std::vector<Json>>(),
                             timeout = request.at("timeout").get<double>()] {
                              return ranks_->ask(messages, timeout, stop_.get_token());
                            });
    }
    if (replies_.wait_for(kLongestWait) != std::future_status::ready) return Json::object();
    Replies replies = replies_.get();
    return {{"messages", std::move(replies.messages)}, {"seconds", replies.seconds}};
  }

 private:
  std::string workdir_;
  std::unique_ptr<Ranks> ranks_;
  std::stop_source stop_;
  std::future<Replies> replies_;
};

Json introduce(const Json& hello) {
  if (hello.at("protocol") != kAgentProtocol) {
    fail(ErrorKind::kUsage, "{} is another version of Headrace; install the same one on every host",
         this_program());
  }
  // Where the host has the harness's folder, the user's relative paths then mean the same.
  std::error_code no_such_folder;
  fs::current_path(hello.at("directory").get<std::string>(), no_such_folder);
  utsname system{};
  uname(&system);
  return {{"name", system.nodename},
          {"machine", machine_identity()},
          {"environment", describe_environment()}};
}

}  // namespace

void run_agent() {
  std::map<std::string, HostedArm> arms;
  answer_lines([&](const Json& request) {
    const std::string op = request.at("op");
    if (op == "hello") return introduce(request);
    const std::string arm = request.at("arm");
    if (op == "stop") return Json{{"stopped", arms.erase(arm)}};
    if (op == "start") arms.try_emplace(arm, request);
    return arms.at(arm).answer(op, request);
  });
}

std::string machine_identity() {
  return fmt::format("{} {}", trim(read_file("/proc/sys/kernel/random/boot_id", kKiB)),
                     fs::read_symlink("/proc/self/ns/net").string());
}

}  // namespace headrace::bench
