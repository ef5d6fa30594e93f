#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

// Statistics that assume nothing about the shape of the noise. No sample may be empty.
namespace headrace::bench {

/// The chance of any false alarm among the pairs that are judged together.
inline constexpr double kFalseAlarmLevel = 0.01;

/// Interpolates between neighbours; `share` is from 0 to 1.
double quantile(std::vector<double> values, double share);
inline double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }

struct Interval {
  double low = 0;
  double high = 0;
};

/// Holds the true median 95 times in 100 or more. Fewer than six values give none.
std::optional<Interval> median_interval(std::vector<double> values);

/// The two-sided p-value of the Mann-Whitney test: exact, ties included, up to 50 values in all.
double rank_test(std::span<const double> a, std::span<const double> b);
/// The least p-value that `rank_test` can give for samples of these sizes.
double least_p_value(size_t size_a, size_t size_b);
/// The size of two samples from which `rank_test` can reach `level` at all.
size_t least_sample_size(double level);

/// Holm's method: which p-values to accept, so that the chance of any false one is `level`.
std::vector<bool> significant(std::span<const double> p_values, double level);

/// How many values of each sample `rank_test` needs to find a change by `factor` at `level`, 19
/// times in 20, given noise like that of these positive values. Each needs two or more.
size_t sample_size_for(std::span<const double> a, std::span<const double> b, double factor,
                       double level);

}  // namespace headrace::bench
