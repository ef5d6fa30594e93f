#include "bench/running/cluster/cluster.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "bench/running/cluster/agent.h"
#include "bench/running/ranks.h"
#include "bench/staging/stage.h"
#include "bench/support/json.h"

namespace headrace::bench {
namespace {

/// Agents answer within a second or two, whatever their workers do.
constexpr double kExchangeSeconds = 120;
constexpr double kCloseSeconds = 30;

/// Such as "2 x (EPYC 9654, 96 cores, 1.5 TB)".
std::string describe_hardware(const std::vector<Host>& hosts) {
  std::map<std::string, int> kinds;
  for (const Host& host : hosts) {
    const Facts& facts = host.environment;
    ++kinds[fmt::format("{}, {} cores, {}, {}", facts.at("cpu"), facts.at("cores"),
                        facts.at("memory"), facts.at("kernel"))];
  }
  std::vector<std::string> phrases;
  phrases.reserve(kinds.size());
  for (const auto& [kind, count] : kinds) phrases.push_back(fmt::format("{} x ({})", count, kind));
  return join(phrases, " and ");
}

}  // namespace

Cluster::~Cluster() {
  try {
    if (relay_) ask_relay({{"op", "close"}}, kCloseSeconds, {});
  } catch (const std::exception& error) {
    fmt::print(stderr, "headrace: {}\n", printable(error.what()));
  }
}

std::string Cluster::prepare_for(const Case& point) {
  place(point);
  const Placement placement = placement_of(point);
  const bool only_here = hosts_.size() == 1 && hosts_.front().machine == machine_identity();
  if (!only_here && (placement == Placement::kBuiltin || placement == Placement::kLocal)) {
    fail(ErrorKind::kUsage,
         "{}: its ranks run on {}, which cannot reach `store: {}` on this one; give a bucket "
         "with --store URL",
         point.name, hosts_.size() == 1 ? "another host" : fmt::format("{} hosts", hosts_.size()),
         point.common.store);
  }
  std::vector<std::string> names;
  names.reserve(hosts_.size());
  for (const Host& host : hosts_) names.push_back(host.name);
  return fmt::format("The ranks ran under {} on {}: {}.", name_, join(names, ", "),
                     describe_hardware(hosts_));
}

std::map<int, Json> Cluster::exchange(const std::map<int, Json>& requests) {
  if (!relay_) throw Error(ErrorKind::kUnavailable, failure_);
  // Not interrupted, so that the workers can still be stopped in order after Ctrl-C.
  return ask_relay({{"op", "exchange"}, {"requests", requests}}, kExchangeSeconds, {})
      .at("replies");
}

Json Cluster::ask_relay(const Json& message, double timeout, const std::stop_token& stop) {
  try {
    if (!relay_) {
      relay_.emplace().add(std::make_unique<Process>(name_, python_command("headrace.bench.relay"),
                                                     EnvironmentChanges()));
    }
    Json reply = std::move(relay_->ask({&message, 1}, timeout, stop).messages.front());
    if (reply.contains("skip")) {
      fail(ErrorKind::kUsage, "cannot run under {}: {}", name_, reply["skip"].get<std::string>());
    }
    return reply;
  } catch (const Error& error) {
    failure_ = error.what();
    relay_.reset();
    throw;
  }
}

void Cluster::meet(const Json& agents) {
  std::map<int, Json> greetings;
  for (size_t agent = 0; agent < agents.size(); ++agent) {
    greetings[static_cast<int>(agent)] = {{"op", "hello"},
                                          {"protocol", kAgentProtocol},
                                          {"directory", std::filesystem::current_path()}};
  }
  hosts_.clear();
  std::map<std::string, size_t> positions;
  for (const auto& [agent, reply] : exchange(greetings)) {
    if (reply.contains("error")) {
      fail(ErrorKind::kUnavailable, "{}: {}", agents[agent].at("address").get<std::string>(),
           reply["error"].get<std::string>());
    }
    const std::string node = dump({agents[agent].at("node"), reply.at("machine")});
    const auto [position, added] = positions.try_emplace(node, hosts_.size());
    if (added) {
      hosts_.push_back({reply.at("name"), agents[agent].at("address"), reply.at("machine"),
                        reply.at("environment")});
    }
    hosts_[position->second].agents.push_back(agent);
  }
}

std::vector<int> host_sizes(int ranks, int ranks_per_host) {
  std::vector<int> sizes;
  for (; ranks > 0; ranks -= ranks_per_host) sizes.push_back(std::min(ranks, ranks_per_host));
  return sizes;
}

}  // namespace headrace::bench
