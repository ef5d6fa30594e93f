#include "bench/session/worker.h"

#include <optional>

#include "base/error.h"
#include "base/version.h"
#include "bench/results/environment.h"
#include "bench/running/native_worker.h"
#include "bench/support/answer_lines.h"
#include "bench/support/json.h"
#include "bench/workloads/workload.h"

namespace headrace::bench {
namespace {

class WorkerSession {
 public:
  explicit WorkerSession(std::stop_token stop) : stop_(std::move(stop)) {}

  Json answer(const Json& message) {
    const std::string op = message.at("op");
    if (op == "setup") return set_up(message);
    if (!worker_) fail(ErrorKind::kUsage, "'{}' came before 'setup'", op);
    if (op == "run") return worker_->run();
    if (op == "verify") return worker_->verify();
    if (op == "requests") return {{"requests", client_request_log().take()}};
    if (op == "record") client_request_log().start();
    if (op == "prepare") worker_->prepare(message);
    if (op == "release") worker_->release();
    return Json::object();
  }

 private:
  Json set_up(const Json& message) {
    if (message.at("protocol") != kWorkerProtocol) {
      fail(ErrorKind::kUsage, "this build speaks worker protocol {}, not {}", kWorkerProtocol,
           dump(message.at("protocol")));
    }
    message_ = message;
    setup_.emplace(WorkerSetup{message_, message.at("rank"), message.at("world_size"),
                               message.at("host"), message.at("local_rank"),
                               message.at("local_size"), message.at("params"), message.at("url"),
                               message.at("storage_options"), stop_});
    const Loader& loader = find_loader(find_workload(message.at("workload").get<std::string>()),
                                       message.at("loader").get<std::string>());
    if (loader.native == nullptr) fail(ErrorKind::kUsage, "{} is not native", loader.name);
    worker_ = loader.native(*setup_);
    return {{"versions", {{"headrace", version()}, {"revision", source_revision()}}}};
  }

  std::stop_token stop_;
  Json message_;
  std::optional<WorkerSetup> setup_;
  std::unique_ptr<NativeWorker> worker_;
};

}  // namespace

void run_worker(const std::stop_token& stop) {
  WorkerSession session(stop);
  answer_lines([&](const Json& message) { return session.answer(message); });
}

}  // namespace headrace::bench
