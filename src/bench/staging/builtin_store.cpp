#include "bench/staging/builtin_store.h"

#include <ctime>
#include <optional>

#include "base/error.h"
#include "bench/support/answer_lines.h"
#include "bench/support/json.h"

namespace headrace::serve {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ServerOptions, directory, mounts, listeners, profile, faults,
                                   tls_certificate, tls_key)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Meter, bytes_sent, bytes_received, requests, write_requests)

}  // namespace headrace::serve

namespace headrace::bench {

BuiltinStore::BuiltinStore(const serve::ServerOptions& options, std::stop_token stop)
    : stop_(std::move(stop)), scheme_(options.tls_certificate.empty() ? "http" : "https") {
  process_.add(std::make_unique<Process>("the built-in store",
                                         std::vector<std::string>{this_program(), "metered-store"},
                                         EnvironmentChanges()));
  ask({{"op", "start"}, {"options", options}}).at("ports").get_to(ports_);
}

std::string BuiltinStore::endpoint(int listener) const {
  return fmt::format("{}://127.0.0.1:{}", scheme_, ports_.at(listener));
}

std::vector<serve::Meter> BuiltinStore::meters() { return ask({{"op", "meters"}}).at("meters"); }

double BuiltinStore::cpu_seconds() { return ask({{"op", "meters"}}).at("cpu_seconds"); }

void BuiltinStore::record_requests() { ask({{"op", "record"}}); }

std::vector<std::vector<RequestRecord>> BuiltinStore::take_requests() {
  return ask({{"op", "requests"}}).at("requests");
}

Json BuiltinStore::ask(const Json& message) {
  constexpr double kTimeoutSeconds = 60;
  return process_.ask({&message, 1}, kTimeoutSeconds, stop_).messages.front();
}

void run_builtin_store() {
  std::optional<serve::Server> server;
  answer_lines([&](const Json& message) {
    if (!server) server.emplace(message.at("options").get<serve::ServerOptions>());
    Json reply{{"ports", server->ports()},
               {"meters", server->meters()},
               {"cpu_seconds", static_cast<double>(std::clock()) / CLOCKS_PER_SEC}};
    const std::string op = message.at("op");
    for (int i = 0; i < std::ssize(reply["ports"]); ++i) {
      if (op == "record") server->request_log(i).start();
      if (op == "requests") reply["requests"].push_back(server->request_log(i).take());
    }
    return reply;
  });
}

}  // namespace headrace::bench
