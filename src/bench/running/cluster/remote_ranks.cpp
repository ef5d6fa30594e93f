#include "bench/running/cluster/remote_ranks.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "bench/running/cluster/json.h"
#include "bench/support/batch_job.h"

namespace headrace::bench {
namespace {

/// What makes workers use the same store, as the same user, as the harness. Variables that name
/// files are left to each host.
EnvironmentChanges store_variables() {
  EnvironmentChanges changes;
  for (const char* name : {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION",
                           "AWS_DEFAULT_REGION", "STORAGE_EMULATOR_HOST"}) {
    if (const auto value = environment_variable(name)) changes[name] = *value;
  }
  if (!environment_variable("AWS_ACCESS_KEY_ID")) return changes;
  for (const char* name : {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}) {
    changes[name] = environment_variable(name).value_or("");
  }
  return changes;
}

class RemoteRanks : public Ranks {
 public:
  RemoteRanks(Cluster& cluster, int ranks, int ranks_per_host)
      : cluster_(cluster), whereabouts_(ranks) {
    const std::vector<Host>& hosts = cluster.hosts();
    std::vector<size_t> turns(hosts.size());
    for (int rank = 0; rank < ranks; ++rank) {
      const size_t position = rank / ranks_per_host % hosts.size();
      const Host& host = hosts[position];
      Share& share = shares_[host.agents[turns[position]++ % host.agents.size()]];
      share.host = &host;
      share.ranks.push_back(rank);
    }
  }

  ~RemoteRanks() override {
    try {
      cluster_.exchange(requests("stop"));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): lost agents hold no workers.
    }
  }

  void start(const WorkerProgram& program, std::vector<RankLaunch> launches) {
    for (RankLaunch& launch : launches) {
      launch.environment.merge(store_variables());
      launch.environment.merge(without_job_variables());
    }
    std::map<int, Json> starts = requests("start");
    std::set<const Host*> hosts;
    std::map<std::string, size_t> machine_ranks;
    for (const auto& [agent, share] : shares_) {
      starts[agent]["program"] = program;
      for (const int rank : share.ranks) starts[agent]["launches"].push_back(launches[rank]);
      hosts.insert(share.host);
      machine_ranks[share.host->machine] += share.ranks.size();
    }
    const std::map<int, Json> replies = exchange(starts);
    const Host& first = cluster_.hosts().front();
    const std::string coordinator =
        fmt::format("{}:{}", hosts.size() == 1 ? "127.0.0.1" : first.address,
                    replies.at(first.agents.front()).at("port").get<int>());
    for (const auto& [agent, share] : shares_) {
      for (const int rank : share.ranks) {
        whereabouts_[rank] = {{"workdir", replies.at(agent).at("workdir")},
                              {"coordinator", coordinator},
                              {"real_hosts", hosts.size()},
                              {"machine_ranks", machine_ranks[share.host->machine]}};
      }
    }
  }

  Json whereabouts(int rank) const override { return whereabouts_[rank]; }

  Replies ask(std::span<const Json> messages, double timeout,
              const std::stop_token& stop) override {
    std::map<int, Json> waiting = requests("ask");
    for (auto& [agent, request] : waiting) {
      request["timeout"] = timeout;
      for (const int rank : shares_[agent].ranks) request["messages"].push_back(messages[rank]);
    }
    Replies all{std::vector<Json>(messages.size()), std::vector<double>(messages.size())};
    while (!waiting.empty()) {
      throw_if_stopped(stop);
      for (auto& [agent, reply] : exchange(waiting)) {
        if (!reply.contains("messages")) {
          waiting[agent] = {{"op", "wait"}, {"arm", arm_}};
          continue;
        }
        waiting.erase(agent);
        distribute(agent, reply["messages"], all.messages);
        distribute(agent, reply["seconds"], all.seconds);
      }
    }
    return all;
  }

  std::vector<Usage> usage() override {
    std::vector<Usage> all(whereabouts_.size());
    for (const auto& [agent, reply] : exchange(requests("usage"))) {
      distribute(agent, reply.at("ranks"), all);
    }
    return all;
  }

  bool reset_peak_memory() override {
    return std::ranges::all_of(exchange(requests("reset_peak_memory")),
                               [](const auto& entry) { return entry.second.at("reset") == true; });
  }

 private:
  /// The ranks under one agent.
  struct Share {
    const Host* host = nullptr;
    std::vector<int> ranks;
  };

  std::map<int, Json> requests(const char* op) const {
    std::map<int, Json> all;
    for (const auto& entry : shares_) all[entry.first] = {{"op", op}, {"arm", arm_}};
    return all;
  }

  /// Throws an agent's error. What a worker says itself, as "rank N: ...", may only follow from
  /// another's death, so it comes last.
  std::map<int, Json> exchange(const std::map<int, Json>& requests) {
    std::map<int, Json> replies = cluster_.exchange(requests);
    std::string failure;
    for (const auto& [agent, reply] : replies) {
      if (!reply.contains("error")) continue;
      const std::string error = reply["error"];
      const std::string message = fmt::format("on {}: {}", shares_[agent].host->name, error);
      if (error.find(':') != error.find_first_not_of("rank 0123456789")) {
        throw Error(ErrorKind::kUnavailable, message);
      }
      if (failure.empty()) failure = message;
    }
    if (!failure.empty()) throw Error(ErrorKind::kUnavailable, failure);
    return replies;
  }

  /// Copies one agent's values, which are in the order of its ranks, to their places in `by_rank`.
  template <typename T>
  void distribute(int agent, const Json& values, std::vector<T>& by_rank) const {
    const std::vector<int>& ranks = shares_.at(agent).ranks;
    for (size_t i = 0; i < ranks.size(); ++i) by_rank[ranks[i]] = values.at(i).template get<T>();
  }

  Cluster& cluster_;
  std::string arm_ = "arm-" + random_token();
  std::map<int, Share> shares_;
  std::vector<Json> whereabouts_;
};

}  // namespace

std::unique_ptr<Ranks> start_remote_ranks(Cluster& cluster, const WorkerProgram& program,
                                          const std::vector<RankLaunch>& launches,
                                          int ranks_per_host) {
  auto ranks =
      std::make_unique<RemoteRanks>(cluster, static_cast<int>(launches.size()), ranks_per_host);
  ranks->start(program, launches);
  return ranks;
}

}  // namespace headrace::bench
