#pragma once

#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "bench/cases/case.h"
#include "bench/results/result.h"
#include "bench/support/process.h"

namespace headrace::bench {

/// A Ray node, or a node of a job.
struct Host {
  std::string name;
  std::string address;
  std::string machine;  ///< Its `machine_identity`.
  Facts environment;
  std::vector<int> agents;
};

/// The hosts that Ray or a job lends to a session. They are reached through a relay, a Python
/// process that carries messages to the agents by Ray or by torch.distributed and decides nothing.
class Cluster {
 public:
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  virtual ~Cluster();

  /// The `ranks_per_host`, at most the case's own, with which its ranks fit the real hosts.
  virtual int fit(const Case& point) = 0;
  /// False if it is known that every rank will run on this machine.
  virtual bool may_be_remote() const = 0;

  /// Gets the hosts for a case, and checks that they can reach its store. Returns a sentence on
  /// them for the result.
  std::string prepare_for(const Case& point);
  const std::vector<Host>& hosts() const { return hosts_; }

  /// Sends each of some agents a request, all at once, and returns their replies, errors among
  /// them. If it throws, the hosts are lost.
  std::map<int, Json> exchange(const std::map<int, Json>& requests);

 protected:
  /// `name` is for messages.
  explicit Cluster(std::string name) : name_(std::move(name)) {}

  /// Makes sure that `hosts` suit the case.
  virtual void place(const Case& point) = 0;

  bool connected() const { return relay_.has_value(); }
  /// Starts the relay if need be, and ends it if it fails.
  Json ask_relay(const Json& message, double timeout, const std::stop_token& stop);
  /// Greets the agents that the relay has started, and groups them into `hosts`.
  void meet(const Json& agents);

 private:
  std::string name_;
  std::optional<ProcessGroup> relay_;
  std::string failure_;  ///< What ended the last relay.
  std::vector<Host> hosts_;
};

/// The ranks on each of the case's hosts.
std::vector<int> host_sizes(int ranks, int ranks_per_host);

}  // namespace headrace::bench
