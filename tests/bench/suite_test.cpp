#include "bench/session/suite.h"

#include <gmock/gmock.h>

#include "bench/workloads/tensors/load_settings.h"
#include "support/errors.h"

namespace headrace::bench {
namespace {

std::vector<Case> cases_of(const std::string& yaml, const std::vector<std::string>& globs = {}) {
  return expand(parse_suite(yaml, "suite.yaml"), globs);
}

std::vector<std::string> names_of(const std::vector<Case>& cases) {
  std::vector<std::string> names(cases.size());
  std::ranges::transform(cases, names.begin(), &Case::name);
  return names;
}

constexpr const char* kSweep = R"(
repeats: 10
cases:
  - workload: weights
    source: s3://models/llama3-8b/
    sharding: [fsdp, tp-inner]
    ranks: [4, 8]
    read_size: 8MiB
    loaders: [headrace, {name: small reads, loader: headrace, read_size: 1 MiB}]
)";

TEST(Suite, ListsSweepAndTopKeysAreDefaults) {
  const std::vector<Case> cases = cases_of(kSweep);
  EXPECT_THAT(names_of(cases),
              testing::ElementsAre("llama3-8b/ranks=4/fsdp", "llama3-8b/ranks=4/tp-inner",
                                   "llama3-8b/ranks=8/fsdp", "llama3-8b/ranks=8/tp-inner"));
  EXPECT_EQ(cases[3].common.repeats, 10);
  EXPECT_EQ(cases[3].ranks_per_host(), 8);
  EXPECT_EQ(settings_from<LoadSettings>(cases[3].params).read_size, 8 << 20);
  EXPECT_EQ(settings_from<LoadSettings>(cases[3].params_of(cases[3].arms[1])).read_size, 1 << 20);
}

TEST(Suite, GlobsPickCases) {
  EXPECT_EQ(cases_of(kSweep, {"*TP-inner"}).size(), 2);
  EXPECT_EQ(cases_of(kSweep, {"llama3-8b"}).size(), 4);
  EXPECT_EQ(cases_of(kSweep, {"*fsdp", "*tp-inner"}).size(), 4);
  EXPECT_FAILS(cases_of(kSweep, {"llama3-8b", "gpt*"}), kUsage, "no case of suite matches 'gpt*'");
}

TEST(Suite, SpellingAndLineEndsDoNotMatter) {
  const auto clean = cases_of("cases:\n- {workload: weights, ranks: 4, ranks_per_host: 2}\n");
  const auto typed = cases_of(
      "\xEF\xBB\xBF---\r\nCases:\r\n\r\n- Workload: Weights\r\n  RANKS: '4'\r\n  ranks-per-host: "
      "2\r\n");
  EXPECT_EQ(clean[0].params, typed[0].params);
  EXPECT_EQ(clean[0].params,
            cases_of("cases:\r- workload: weights\r  ranks: 4\r  ranks_per_host: 2\r")[0].params);
}

TEST(Suite, MistakesNameTheLineAndARemedy) {
  const std::string start = "cases:\n- workload: weights\n";
  EXPECT_FAILS(cases_of(start + "  shardnig: fsdp\n"), kUsage, "suite.yaml:3");
  EXPECT_FAILS(cases_of(start + "  shardnig: fsdp\n"), kUsage, "did you mean 'sharding'");
  EXPECT_FAILS(cases_of(start + "  loaders: [hedrace]\n"), kUsage, "did you mean 'headrace'");
  EXPECT_FAILS(cases_of(start + "  ranks: 0\n"), kUsage, "ranks");
  EXPECT_FAILS(cases_of(start + "  ranks: 2\n  ranks: 4\n"), kUsage, "given twice");
  EXPECT_FAILS(cases_of(start + "\tranks: 2\n"), kUsage, "indent with spaces");
  EXPECT_FAILS(cases_of("```yaml\n" + start + "```\n"), kUsage, "remove the ```");
  EXPECT_FAILS(cases_of(start + "  loaders: [headrace, headrace]\n"), kUsage, "two arms");
  EXPECT_FAILS(cases_of("version: 2\n" + start), kUsage, "upgrade");
  EXPECT_FAILS(cases_of(""), kUsage, "cases");
}

TEST(Suite, HugeSweepsAndDeepNestingAreRefused) {
  std::string many = "[1";
  for (int i = 2; i <= 200; ++i) many += ',' + std::to_string(i);
  many += ']';
  EXPECT_FAILS(cases_of("cases: [{workload: weights, ranks: " + many + ", repeats: " + many + "}]"),
               kUsage, "more than 10000 cases");
  EXPECT_FAILS(cases_of("cases: " + std::string(100'000, '[')), kUsage, "not valid YAML");
}

TEST(Suite, EveryShippedSuiteExpands) {
  ASSERT_TRUE(shipped_suites().contains("quick"));
  for (const auto& suite : shipped_suites()) {
    EXPECT_FALSE(expand(load_suite(suite.first)).empty()) << suite.first;
  }
}

}  // namespace
}  // namespace headrace::bench
