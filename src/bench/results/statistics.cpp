#include "bench/results/statistics.h"

#include <algorithm>
#include <boost/math/special_functions/erf.hpp>
#include <cmath>
#include <numbers>
#include <numeric>

namespace headrace::bench {
namespace {

constexpr size_t kMaxExactValues = 50;

double log_choose(size_t n, size_t k) {
  return std::lgamma(n + 1.0) - std::lgamma(k + 1.0) - std::lgamma(n - k + 1.0);
}

/// The z that a standard normal value exceeds with this chance.
double normal_bound(double chance) {
  return std::numbers::sqrt2 * boost::math::erfc_inv(2 * chance);
}

/// Twice each value's rank among all of them, so that the mean rank of a tie is whole.
std::vector<size_t> doubled_ranks(std::span<const double> a, std::span<const double> b) {
  std::vector<double> all(a.begin(), a.end());
  all.insert(all.end(), b.begin(), b.end());
  std::vector<double> sorted = all;
  std::ranges::sort(sorted);
  std::vector<size_t> ranks;
  for (const double value : all) {
    const auto [first, last] = std::ranges::equal_range(sorted, value);
    ranks.push_back((first - sorted.begin()) + (last - sorted.begin()) + 1);
  }
  return ranks;
}

/// The share of all ways to pick `count` ranks whose sum lies `distance` or more from `mean`.
double exact_tail(std::span<const size_t> ranks, size_t count, double mean, double distance) {
  const size_t sums = ranks.size() * (ranks.size() + 1) + 1;
  std::vector<std::vector<double>> ways(count + 1, std::vector<double>(sums));
  ways[0][0] = 1;
  for (const size_t rank : ranks) {
    for (size_t picked = count; picked > 0; --picked) {
      for (size_t sum = rank; sum < sums; ++sum) ways[picked][sum] += ways[picked - 1][sum - rank];
    }
  }
  double tail = 0;
  for (size_t sum = 0; sum < sums; ++sum) {
    if (std::abs(static_cast<double>(sum) - mean) >= distance) tail += ways[count][sum];
  }
  return tail / std::accumulate(ways[count].begin(), ways[count].end(), 0.0);
}

double normal_tail(std::span<const size_t> ranks, size_t count, double distance) {
  const auto total = static_cast<double>(ranks.size());
  double squares = 0;
  for (const size_t rank : ranks) squares += std::pow(static_cast<double>(rank) - total - 1, 2);
  const double variance = count * (total - count) / (total * (total - 1)) * squares;
  // Taking 1 from a doubled sum is the continuity correction.
  return distance <= 1 ? 1 : std::erfc((distance - 1) / std::sqrt(2 * variance));
}

double log_variance(std::span<const double> values) {
  double mean = 0;
  for (const double value : values) mean += std::log(value) / values.size();
  double squares = 0;
  for (const double value : values) squares += std::pow(std::log(value) - mean, 2);
  return squares / (values.size() - 1);
}

/// The chance that one of these values, times `factor`, exceeds another.
double chance_to_exceed(std::span<const double> values, double factor) {
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  double exceeded = 0;
  for (const double value : sorted) {
    exceeded +=
        static_cast<double>(std::ranges::lower_bound(sorted, value * factor) - sorted.begin() - 1);
  }
  return exceeded / static_cast<double>(sorted.size() * (sorted.size() - 1));
}

}  // namespace

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double position = share * (values.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], position - below);
}

std::optional<Interval> median_interval(std::vector<double> values) {
  const size_t count = values.size();
  // The median lies below the k-th value when fewer than k of `count` fair coins show heads.
  size_t k = 0;
  for (double chance = 0;; ++k) {
    chance += std::exp(log_choose(count, k) - count * std::numbers::ln2);
    if (chance > 0.025) break;
  }
  if (k == 0) return std::nullopt;
  std::ranges::sort(values);
  return Interval{values[k - 1], values[count - k]};
}

double rank_test(std::span<const double> a, std::span<const double> b) {
  const std::vector<size_t> ranks = doubled_ranks(a, b);
  const auto mean = static_cast<double>(a.size() * (ranks.size() + 1));
  const double distance =
      std::abs(std::accumulate(ranks.begin(), ranks.begin() + a.size(), 0.0) - mean);
  return ranks.size() <= kMaxExactValues ? exact_tail(ranks, a.size(), mean, distance)
                                         : normal_tail(ranks, a.size(), distance);
}

double least_p_value(size_t size_a, size_t size_b) {
  return 2 * std::exp(-log_choose(size_a + size_b, size_a));
}

size_t least_sample_size(double level) {
  size_t size = 2;
  while (least_p_value(size, size) > level) ++size;
  return size;
}

std::vector<bool> significant(std::span<const double> p_values, double level) {
  std::vector<size_t> order(p_values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return p_values[i]; });
  std::vector<bool> accepted(order.size());
  for (size_t step = 0; step < order.size(); ++step) {
    if (p_values[order[step]] > level / (order.size() - step)) break;
    accepted[order[step]] = true;
  }
  return accepted;
}

size_t sample_size_for(std::span<const double> a, std::span<const double> b, double factor,
                       double level) {
  // The rank test is never less efficient than this, against Student's.
  constexpr double kEfficiency = 0.864;
  const double z = normal_bound(level / 2) + normal_bound(0.05);
  const double by_noise =
      z * z * (log_variance(a) + log_variance(b)) / std::pow(std::log(factor), 2) / kEfficiency;
  // Noether's formula goes by ranks, so that a few wild runs do not inflate it as they do a
  // variance.
  const double edge = (chance_to_exceed(a, factor) + chance_to_exceed(b, factor)) / 2 - 0.5;
  const double by_ranks = z * z / (6 * std::pow(std::max(edge, 1e-3), 2));
  // With the least size the samples must not overlap at all, so the noise comes on top of it.
  // Quiet samples still need a few more, or one stray run would hide any difference.
  constexpr double kForAStrayRun = 5;
  return least_sample_size(level) +
         static_cast<size_t>(
             std::clamp(std::round(std::min(by_noise, by_ranks)), kForAStrayRun, 10'000.0));
}

}  // namespace headrace::bench
