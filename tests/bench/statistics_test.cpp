#include "bench/results/statistics.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "base/random.h"
#include "bench/report/verdict.h"
#include "bench/running/runner.h"

namespace headrace::bench {
namespace {

using Values = std::vector<double>;

/// Runs of about `seconds`, with log-normal noise and now and then an outlier.
ArmResult noisy_arm(Random& random, double seconds, double noise, size_t runs) {
  ArmResult arm{"loader"};
  for (size_t i = 0; i < runs; ++i) {
    const double normal = std::sqrt(-2 * std::log(1 - random.uniform())) *
                          std::cos(2 * std::numbers::pi * random.uniform());
    arm.runs.push_back({seconds * std::exp(noise * normal) * (random.below(30) == 0 ? 1.3 : 1)});
  }
  return arm;
}

TEST(Statistics, QuantilesInterpolate) {
  EXPECT_EQ(median({3, 1, 2}), 2);
  EXPECT_EQ(median({4, 1, 2, 3}), 2.5);
  EXPECT_EQ(quantile({0, 10}, 0.9), 9);
  EXPECT_EQ(quantile({5}, 1), 5);
}

TEST(Statistics, MedianIntervalsUseTheTabulatedOrderStatistics) {
  EXPECT_FALSE(median_interval({1, 2, 3, 4, 5}));
  for (const auto& [count, low] : {std::pair{6, 1}, {10, 2}, {20, 6}, {100, 40}}) {
    Values values;
    for (int i = count; i > 0; --i) values.push_back(i);
    const Interval interval = median_interval(values).value_or(Interval());
    EXPECT_EQ(interval.low, low);
    EXPECT_EQ(interval.high, count + 1 - low);
  }
}

TEST(Statistics, RankTestCountsArrangements) {
  EXPECT_DOUBLE_EQ(rank_test(Values{1, 2, 3}, Values{4, 5, 6}), 2.0 / 20);
  EXPECT_DOUBLE_EQ(rank_test(Values{1, 2, 4}, Values{3, 5, 6}), 4.0 / 20);
  EXPECT_DOUBLE_EQ(rank_test(Values{7, 7, 7}, Values{9, 9, 9}), 2.0 / 20);
  EXPECT_EQ(rank_test(Values(5, 7), Values(5, 7)), 1);
  EXPECT_EQ(rank_test(Values(40, 7), Values(40, 7)), 1);
}

TEST(Statistics, HolmStopsAtTheFirstMiss) {
  EXPECT_EQ(significant(Values{0.009, 0.003, 0.004}, 0.01), std::vector<bool>(3, true));
  EXPECT_EQ(significant(Values{0.009, 0.003, 0.006}, 0.01),
            (std::vector<bool>{false, true, false}));
}

TEST(Verdict, ManyCasesTogetherRarelyRaiseAFalseAlarm) {
  Random random(1);
  int alarms = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<ArmResult> arms;
    std::vector<ArmPair> pairs;
    arms.reserve(20);
    pairs.reserve(10);
    for (int i = 0; i < 20; ++i) arms.push_back(noisy_arm(random, 1, 0.1, 7));
    for (int i = 0; i < 20; i += 2) pairs.push_back({"case", &arms[i], &arms[i + 1]});
    alarms += std::ranges::any_of(judge(pairs, time_measure(), true), [](const Judgement& each) {
      return each.verdict != Verdict::kNoDifference;
    });
  }
  EXPECT_LE(alarms, 5);
}

TEST(Verdict, TheRecommendedRepeatsCatchASlowdown) {
  Random random(2);
  for (const double noise : {0.02, 0.06, 0.12}) {
    int caught = 0;
    for (int trial = 0; trial < 50; ++trial) {
      const auto measure = [&](size_t runs, double slowdown) {
        const ArmResult before = noisy_arm(random, 1, noise, runs);
        const ArmResult after = noisy_arm(random, slowdown, noise, runs);
        return judge(std::vector<ArmPair>{{"case", &before, &after}}, time_measure(), true);
      };
      const size_t runs = repeats_needed(measure(10, 1), 0.15).value_or(10);
      caught += measure(runs, 1.15).front().verdict == Verdict::kMore;
    }
    EXPECT_GE(caught, 45) << noise;
  }
}

TEST(Verdict, DetectingStopsLateEnoughForASlowdownAndRaisesNoMoreFalseAlarms) {
  Random random(4);
  const auto differences_in_100 = [&](double slowdown, double noise) {
    int found = 0;
    for (int trial = 0; trial < 100; ++trial) {
      std::vector<ArmResult> arms(2);
      for (size_t runs = 10; runs > arms[0].runs.size();
           runs = std::min(repeats_to_detect(arms, 5), 2 * runs)) {
        while (arms[0].runs.size() < runs) {
          arms[0].runs.push_back(noisy_arm(random, 1, noise, 1).runs[0]);
          arms[1].runs.push_back(noisy_arm(random, slowdown, noise, 1).runs[0]);
        }
      }
      const std::vector<ArmPair> pairs{{"case", &arms.front(), &arms.back()}};
      found += judge(pairs, time_measure(), true).front().verdict != Verdict::kNoDifference;
    }
    return found;
  };
  EXPECT_GE(differences_in_100(1.05, 0.05), 90);
  EXPECT_GE(differences_in_100(1.05, 0.12), 90);
  EXPECT_LE(differences_in_100(1, 0.12), 2);
}

TEST(Verdict, ThreeRunsAreTooFewHoweverLargeTheGap) {
  Random random(3);
  const ArmResult before = noisy_arm(random, 1, 0.01, 3);
  const ArmResult after = noisy_arm(random, 9, 0.01, 3);
  const std::vector<ArmPair> pairs{{"case", &before, &after}};
  EXPECT_EQ(judge(pairs, time_measure(), true).front().words(), "too few runs");
}

}  // namespace
}  // namespace headrace::bench
