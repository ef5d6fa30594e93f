#include "bench/running/cluster/launchers.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "base/error.h"
#include "base/text.h"
#include "bench/running/cluster/agent.h"
#include "bench/running/cluster/cluster.h"
#include "bench/support/batch_job.h"
#include "bench/support/json.h"
#include "bench/support/usage.h"

namespace headrace::bench {
namespace {

/// The relay has shorter limits, with messages that name the cause; this one is for a hang.
constexpr double kRelaySeconds = 300;

/// A placement group with a bundle for each host and an actor for each rank. It lasts until a case
/// needs another.
class RayCluster : public Cluster {
 public:
  RayCluster(int most_ranks, std::stop_token stop)
      : Cluster("Ray"), most_ranks_(most_ranks), stop_(std::move(stop)) {}

  int fit(const Case& point) override {
    if (!may_be_remote()) return point.ranks_per_host();
    connect();
    std::vector<int> capacities;
    for (const Json& node : nodes_) {
      const double cpus = node.value("CPU", 0.0);
      capacities.push_back(
          static_cast<int>(point.needs_gpu ? std::min(cpus, node.value("GPU", 0.0)) : cpus));
    }
    return fit_to_nodes(point.ranks(), point.ranks_per_host(), std::move(capacities));
  }

  bool may_be_remote() const override {
    const std::string address(trim(environment_variable("RAY_ADDRESS").value_or("")));
    return !address.empty() && address != "local";
  }

 private:
  void connect() {
    if (connected()) return;
    placed_ = nullptr;
    const Json request{{"op", "open"}, {"launcher", "ray"}, {"ranks", most_ranks_}};
    nodes_ = ask_relay(request, kRelaySeconds, stop_).at("nodes");
  }

  void place(const Case& point) override {
    connect();
    // A private Ray has one node, on which `ranks_per_host` makes hosts up as it does without Ray.
    const int ranks_per_node = may_be_remote() ? point.ranks_per_host() : point.ranks();
    const Json request{{"op", "place"},
                       {"hosts", host_sizes(point.ranks(), ranks_per_node)},
                       {"gpu", point.needs_gpu},
                       {"program", this_program()}};
    if (request == placed_) return;
    meet(ask_relay(request, kRelaySeconds, stop_).at("agents"));
    placed_ = request;
  }

  int most_ranks_;
  std::stop_token stop_;
  Json nodes_;
  Json placed_;
};

/// The processes of a job, which exist before the session and cannot be replaced.
class JobCluster : public Cluster {
 public:
  JobCluster(const JobMember& member, const std::stop_token& stop) : Cluster("the job") {
    const Json request{{"op", "open"},
                       {"launcher", "job"},
                       {"rank", member.rank},
                       {"size", member.size},
                       {"node", member.node},
                       {"master_address", member.master_address},
                       {"master_port", member.master_port},
                       {"program", this_program()}};
    const Json reply = ask_relay(request, kRelaySeconds, stop);
    if (member.rank == 0) {
      meet(reply.at("agents"));
    } else {
      // Ctrl-C reaches rank 0 too, which needs the other ranks to clean up.
      ask_relay({{"op", "follow"}}, std::numeric_limits<double>::infinity(), {});
    }
  }

  int fit(const Case& point) override {
    return std::min(point.ranks_per_host(),
                    ceil_div(point.ranks(), static_cast<int>(hosts().size())));
  }

  bool may_be_remote() const override {
    return std::ranges::any_of(hosts(),
                               [](const Host& host) { return host.machine != machine_identity(); });
  }

 private:
  void place(const Case& /*point*/) override {}
};

}  // namespace

bool attach_clusters(std::vector<Case>& cases, const std::stop_token& stop) {
  std::map<Launcher, int> most_ranks;
  for (const Case& point : cases) {
    int& most = most_ranks[point.common.launcher];
    most = std::max(most, point.ranks());
  }
  std::map<Launcher, std::shared_ptr<Cluster>> clusters;
  if (most_ranks.contains(Launcher::kJob)) {
    const std::optional<JobMember> member = job_member();
    if (!member) {
      fail(ErrorKind::kUsage,
           "`launcher: job` needs the variables that torchrun or srun set; start it as `torchrun "
           "--no-python headrace ...` or `srun headrace ...`");
    }
    clusters[Launcher::kJob] = std::make_shared<JobCluster>(*member, stop);
    if (member->rank != 0) return false;
  }
  if (most_ranks.contains(Launcher::kRay)) {
    clusters[Launcher::kRay] = std::make_shared<RayCluster>(most_ranks[Launcher::kRay], stop);
  }
  for (Case& point : cases) {
    point.cluster = clusters[point.common.launcher];
    if (!point.cluster) continue;
    point.change<CommonSettings>(
        [&](CommonSettings& common) { common.ranks_per_host = point.cluster->fit(point); });
  }
  return true;
}

uint64_t memory_for(const Case& point) {
  return point.cluster && point.cluster->may_be_remote() ? std::numeric_limits<uint64_t>::max()
                                                         : available_memory();
}

int fit_to_nodes(int ranks, int limit, std::vector<int> capacities) {
  std::ranges::sort(capacities, std::greater());
  const auto fits = [&](int ranks_per_host) {
    const std::vector<int> sizes = host_sizes(ranks, ranks_per_host);
    return sizes.size() <= capacities.size() &&
           std::equal(sizes.begin(), sizes.end(), capacities.begin(), std::less_equal());
  };
  if (fits(limit)) return limit;
  for (int most = limit - 1; most > 0; --most) {
    if (!fits(most)) continue;
    const int even = ceil_div(ranks, ceil_div(ranks, most));
    return fits(even) ? even : most;
  }
  return limit;
}

}  // namespace headrace::bench
