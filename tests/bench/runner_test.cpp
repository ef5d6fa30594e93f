#include "bench/running/runner.h"

#include <gtest/gtest.h>

#include <map>
#include <set>

namespace headrace::bench {
namespace {

TEST(Turns, EachArmRunsOnceInARoundAndFollowsEveryOtherEquallyOften) {
  for (size_t arms = 1; arms <= 7; ++arms) {
    std::map<std::pair<size_t, size_t>, int> successions;
    for (size_t round = 0; round < 2 * arms; ++round) {
      std::set<size_t> seen{arm_of_turn(round, 0, arms)};
      for (size_t turn = 1; turn < arms; ++turn) {
        seen.insert(arm_of_turn(round, turn, arms));
        ++successions[{arm_of_turn(round, turn - 1, arms), arm_of_turn(round, turn, arms)}];
      }
      EXPECT_EQ(seen.size(), arms);
      EXPECT_EQ(*seen.rbegin(), arms - 1);
    }
    EXPECT_EQ(successions.size(), arms * (arms - 1));
    for (const auto& [pair, count] : successions) EXPECT_EQ(count, 2);
  }
}

}  // namespace
}  // namespace headrace::bench
