#include "bench/workloads/ingest/trace_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "bench/results/statistics.h"
#include "bench/support/json.h"
#include "bench/workloads/ingest/python_helper.h"

namespace headrace::bench {
namespace {

/// Measures are logarithms or normalised levels. Rounding or another library's filter of the same
/// name can move one by this much.
constexpr double kFaintShift = 0.06;
/// The median may be this far off, beside the distance between the quartiles.
constexpr double kMedianSlack = 0.3;
/// Of the images that should stray, the share that must.
constexpr double kLeastShare = 0.75;
/// What is left to chance, in standard deviations.
constexpr double kChance = 5;

/// One measure over all samples.
class SampledMeasure {
 public:
  SampledMeasure(const std::string& name, const std::vector<Traces>& samples,
                 const std::vector<Traces>& plain) {
    for (size_t i = 0; i < samples.size(); ++i) {
      const auto found = samples[i].find(name);
      if (found == samples[i].end() || found->second.empty()) {
        fail(ErrorKind::kInvalidData, "sample {} came without the measure '{}'", i, name);
      }
      for (const double value : found->second) {
        plain_.push_back(plain[i].at(name).at(0));
        shifts_.push_back(value - plain_.back());
      }
    }
  }

  double size() const { return static_cast<double>(shifts_.size()); }
  /// A quantile of how far the values lie above the plain ones.
  double shift(double share) const { return quantile(shifts_, share); }

  /// How many values lie further from the plain ones than `shift`, on its side.
  double count_beyond(double shift) const {
    return static_cast<double>(
        std::ranges::count_if(shifts_, [shift](double each) { return each / shift > 1; }));
  }

  /// Of the values with the plain ones.
  double correlation() const {
    const double plain_mean = std::reduce(plain_.begin(), plain_.end()) / size();
    const double shift_mean = std::reduce(shifts_.begin(), shifts_.end()) / size();
    double both = 0;
    double own = 0;
    double plain = 0;
    for (size_t i = 0; i < plain_.size(); ++i) {
      const double x = plain_[i] - plain_mean;
      const double y = x + shifts_[i] - shift_mean;
      both += x * y;
      own += y * y;
      plain += x * x;
    }
    // A measure that hardly differs between the samples tells nothing about which is which.
    return plain > size() * kFaintShift * kFaintShift && own > 0 ? both / std::sqrt(own * plain)
                                                                 : 0;
  }

 private:
  std::vector<double> plain_;
  std::vector<double> shifts_;
};

void check_follows_samples(const std::string& name, const SampledMeasure& got,
                           const SampledMeasure& expected, size_t samples) {
  const double chance = kChance / std::sqrt(static_cast<double>(samples));
  const double least = expected.correlation() * kLeastShare - chance;
  if (least <= 0 || got.correlation() >= least) return;
  fail(ErrorKind::kInvalidData,
       "the {} does not follow that of their files (a correlation of {:.2f}, not {:.2f}); check "
       "the order of the indices and of the channels",
       name, got.correlation(), expected.correlation());
}

void check_median(const std::string& name, const SampledMeasure& got,
                  const SampledMeasure& expected) {
  constexpr double kLeastValues = 64;
  const double off = got.shift(0.5) - expected.shift(0.5);
  const double room = kMedianSlack + expected.shift(0.75) - expected.shift(0.25);
  if (got.size() < kLeastValues || std::abs(off) <= room) return;
  fail(ErrorKind::kInvalidData,
       "the {} is too {} by {:.2f}; check the normalisation, the antialiasing and the steps", name,
       off > 0 ? "high" : "low", std::abs(off));
}

void check_strays(const std::string& name, const SampledMeasure& got,
                  const SampledMeasure& expected) {
  for (const double tail : {0.05, 0.08, 0.15, 0.3, 0.6}) {
    for (const double side : {-1, 1}) {
      const double shift = expected.shift(side < 0 ? tail : 1 - tail);
      if (shift * side < kFaintShift) continue;
      const double share = expected.count_beyond(shift) / expected.size();
      const double count = got.count_beyond(shift - side * kFaintShift / 2);
      // The root of a count of rare events has a standard deviation of a half.
      if (std::sqrt(count) >= std::sqrt(kLeastShare * share * got.size()) - kChance / 2) continue;
      fail(ErrorKind::kInvalidData,
           "the transform makes the {} {} by {:.2f} or more in {:.0f}% of them, but that came in "
           "{:.0f}%; is a step left out?",
           name, side > 0 ? "higher" : "lower", std::abs(shift), 100 * share,
           100 * count / got.size());
    }
  }
}

}  // namespace

RecipeReference RecipeReference::take(const Inventory& data, const std::string& transform, int side,
                                      const IoContext& io) {
  const Json reply = PythonHelper("reference")
                         .call("reference",
                               {{"transform", transform},
                                {"size", side},
                                {"count", std::min(kTraced, data.size())},
                                {"source", data.source},
                                {"storage_options", data.options}},
                               io.stop);
  return {reply.at("kind"), reply.at("plain"), reply.at("drawn")};
}

void check_traces(const std::vector<Traces>& delivered, const RecipeReference& reference) {
  for (const auto& [name, values] : reference.drawn.at(0)) {
    const SampledMeasure got(name, delivered, reference.plain);
    const SampledMeasure expected(name, reference.drawn, reference.plain);
    check_follows_samples(name, got, expected, delivered.size());
    check_median(name, got, expected);
    check_strays(name, got, expected);
  }
}

}  // namespace headrace::bench
