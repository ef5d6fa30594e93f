#include "tensor/load/cluster_link.h"

#include <algorithm>
#include <array>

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
  usable_ = false;
  cluster_.all_to_all(send, send_sizes, receive, receive_sizes);
  usable_ = true;
}

std::vector<std::string> ClusterLink::roll_call(std::string_view mine, bool failed) {
  struct Answer {
    uint64_t size;
    uint64_t failed;
    /// Spares short messages a second collective.
    std::array<char, 1008> start;
  };
  usable_ = false;
  Answer answer{mine.size(), failed};
  mine.remove_prefix(mine.copy(answer.start.data(), answer.start.size()));
  std::vector<Answer> answers(size());
  cluster_.all_gather(bytes_of(encode_one(answer)), std::as_writable_bytes(std::span(answers)));

  const uint64_t longest = std::ranges::max(answers, {}, &Answer::size).size;
  const uint64_t rest = longest - std::min(longest, answer.start.size());
  std::string padded(mine);
  padded.resize(rest);
  std::string joined(rest * size(), '\0');
  if (rest > 0) cluster_.all_gather(bytes_of(padded), std::as_writable_bytes(std::span(joined)));

  std::vector<std::string> all;
  for (int rank = 0; rank < size(); ++rank) {
    const auto& [length, has_failed, start] = answers[rank];
    all.emplace_back(start.data(), start.size()).append(joined, rank * rest, rest).resize(length);
    if (has_failed != 0) throw decode_failure(all.back());
  }
  usable_ = true;
  return all;
}

}  // namespace headrace::loading
