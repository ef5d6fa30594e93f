#include "bench/workloads/ingest/trace_check.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "base/random.h"

namespace headrace::bench {
namespace {

using ::testing::HasSubstr;

/// Sample `i` has a contrast of its own. A crop changes it a little, and a step may raise it.
std::vector<Traces> traced(uint64_t seed, int draws, double step_chance, double offset = 0) {
  Random random(seed);
  std::vector<Traces> samples(kTraced);
  for (size_t i = 0; i < samples.size(); ++i) {
    for (int draw = 0; draw < draws; ++draw) {
      const double crop = seed == 0 ? 0 : 0.4 * (random.uniform() - 0.5);
      const double step = random.uniform() < step_chance ? 1 : 0;
      samples[i]["contrast"].push_back(2 * Random(i).uniform() + crop + step + offset);
    }
  }
  return samples;
}

/// Empty if they pass.
std::string trace_complaint(const std::vector<Traces>& delivered, uint64_t seed = 1) {
  try {
    check_traces(delivered, {.plain = traced(0, 1, 0), .drawn = traced(seed, 2, 0.1)});
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(Traces, OtherDrawsOfTheSameStepsPass) {
  for (uint64_t seed = 1; seed < 20; ++seed) {
    EXPECT_EQ(trace_complaint(traced(seed + 100, 1, 0.1), seed), "");
  }
}

TEST(Traces, ShowAStepThatIsLeftOut) {
  EXPECT_THAT(trace_complaint(traced(2, 1, 0)), HasSubstr("is a step left out?"));
}

TEST(Traces, ShowAnotherNormalisation) {
  EXPECT_THAT(trace_complaint(traced(2, 1, 0.1, 0.8)), HasSubstr("contrast is too high"));
}

TEST(Traces, MustBeThoseOfTheirOwnSamples) {
  std::vector<Traces> delivered = traced(2, 1, 0.1);
  std::ranges::reverse(delivered);
  EXPECT_THAT(trace_complaint(delivered), HasSubstr("does not follow"));
  delivered[7].clear();
  EXPECT_EQ(trace_complaint(delivered), "sample 7 came without the measure 'contrast'");
}

}  // namespace
}  // namespace headrace::bench
