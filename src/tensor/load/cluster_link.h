#pragma once

#include "tensor/load.h"
#include "tensor/load/peers.h"

namespace headrace::loading {

/// Makes each gathering of a cluster a roll call. Wherever a rank fails, the next collective of the
/// others is a roll call, so it can answer with its failure and nobody is left waiting.
class ClusterLink final : public Peers {
 public:
  explicit ClusterLink(Cluster& cluster);

  int rank() const override { return rank_; }
  std::vector<std::string> all_gather(std::string_view mine) override;
  void finish() override { all_gather({}); }
  void abort(const std::exception_ptr& error) noexcept override;

  /// Must follow an `all_gather`, with nothing between them that can fail.
  void all_to_all(Bytes send, const std::vector<uint64_t>& send_sizes, MutableBytes receive,
                  const std::vector<uint64_t>& receive_sizes);

  int size() const { return static_cast<int>(host_of_.size()); }
  int host_of(size_t rank) const { return host_of_[rank]; }
  int host() const { return host_of(rank_); }
  /// The ranks of each host.
  const std::vector<std::vector<int>>& hosts() const { return hosts_; }

 private:
  std::vector<std::string> roll_call(std::string_view mine, bool failed);

  Cluster& cluster_;
  const int rank_;
  const std::vector<int> host_of_;
  std::vector<std::vector<int>> hosts_;
  /// False once a collective has thrown or a failure is known to all.
  bool usable_ = true;
};

}  // namespace headrace::loading
