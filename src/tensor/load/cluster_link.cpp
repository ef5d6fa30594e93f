#include "tensor/load/cluster_link.h"

#include <algorithm>

namespace headrace::loading {

ClusterLink::ClusterLink(Cluster& cluster)
    : cluster_(cluster), rank_(cluster.rank()), host_of_(cluster.hosts()) {
  hosts_.resize(std::ranges::max(host_of_) + 1);
  for (int rank = 0; rank < size(); ++rank) hosts_[host_of_[rank]].push_back(rank);
}

std::vector<std::string> ClusterLink::all_gather(std::string_view mine) {
  return roll_call(mine, false);
}

void ClusterLink::abort(const std::exception_ptr& error) noexcept {
  try {
    if (usable_) roll_call(encode_failure(error, fmt::format("rank {}", rank_)), true);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the caller has the first failure to report.
  }
}

void ClusterLink::all_to_all(Bytes send, const std::vector<uint64_t>& send_sizes,
                             MutableBytes receive, const std::vector<uint64_t>& receive_sizes) {
  roll_call({}, false);
  usable_ = false;
  cluster_.all_to_all(send, send_sizes, receive, receive_sizes);
  usable_ = true;
}

std::vector<std::string> ClusterLink::roll_call(std::string_view mine, bool failed) {
  struct Answer {
    uint64_t size;
    uint64_t failed;
  };
  usable_ = false;
  const Answer answer{mine.size(), failed};
  std::vector<Answer> answers(size());
  cluster_.all_gather(bytes_of(encode_one(answer)), std::as_writable_bytes(std::span(answers)));

  const uint64_t longest = std::ranges::max(answers, {}, &Answer::size).size;
  std::string padded(mine);
  padded.resize(longest);
  std::string joined(longest * size(), '\0');
  if (longest > 0) cluster_.all_gather(bytes_of(padded), std::as_writable_bytes(std::span(joined)));

  std::vector<std::string> all;
  for (int rank = 0; rank < size(); ++rank) {
    all.push_back(joined.substr(rank * longest, answers[rank].size));
    if (answers[rank].failed != 0) throw decode_failure(all.back());
  }
  usable_ = true;
  return all;
}

}  // namespace headrace::loading
