#include "bench/worker.h"

#include <unistd.h>

#include <iostream>
#include <optional>

#include "base/error.h"
#include "base/file.h"
#include "base/version.h"
#include "bench/environment.h"
#include "bench/json.h"
#include "bench/workload.h"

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

Json report_of(const IoCounters& counters) {
  return {{"bytes_read", counters.bytes_read.load()},
          {"bytes_written", counters.bytes_written.load()},
          {"num_reads", counters.requests.load()},
          {"retries", counters.retries.load()}};
}

void answer_lines(const std::function<Json(const Json&)>& answer) {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    Json reply;
    try {
      reply = answer(Json::parse(line));
    } catch (const std::exception& error) {
      reply = {{"error", error.what()}};
    }
    write_all(STDOUT_FILENO, dump(reply) + '\n', "standard output");
  }
}

void run_worker(const std::stop_token& stop) {
  WorkerSession session(stop);
  answer_lines([&](const Json& message) { return session.answer(message); });
}

}  // namespace headrace::bench
