#include "tensor/sharding.h"

#include "base/file.h"
#include "support/errors.h"
#include "support/temp_dir.h"
#include "tensor/plan_summary.h"

namespace headrace::test {
namespace {

TensorIndex index_of(const std::map<std::string, Shape>& shapes) {
  TensorIndex index{{{"model"}}};
  uint64_t& size = index.objects[0].size;
  for (const auto& [name, shape] : shapes) {
    index.tensors[name] = {
        DType::kBF16, shape, {{Box::whole(shape), 0, size, row_major_strides(shape)}}};
    size += byte_count(DType::kBF16, shape);
  }
  return index;
}

TEST(Sharding, NamedStylesCutTheirDimension) {
  const TensorIndex index = index_of(
      {{"a.q_proj.weight", {8, 4}}, {"a.o_proj.weight", {8, 4}}, {"norm", {8}}, {"odd", {3, 5}}});
  const auto boxes = [&](const std::string& style) {
    std::string text;
    for (const auto& [name, each] : resolve_sharding(style, index, 2))
      text += format_box(each.box_of(1));
    return text;
  };
  EXPECT_EQ(boxes("replicated"), "[0:8, 0:4][0:8, 0:4][0:8][0:3, 0:5]");
  EXPECT_EQ(boxes("FSDP"), "[4:8, 0:4][4:8, 0:4][0:8][0:3, 0:5]");
  EXPECT_EQ(boxes("tp-inner"), "[0:8, 2:4][0:8, 2:4][0:8][0:3, 0:5]");
  EXPECT_EQ(boxes("tp"), "[0:8, 2:4][4:8, 0:4][0:8][0:3, 0:5]");
  EXPECT_FAILS(boxes("fsdq"), kUsage, "did you mean 'fsdp'");
}

class SpecFile : public testing::Test {
 protected:
  ShardingSpec parse(const std::string& text, int ranks = 4) {
    write_file(folder_ / "spec.json", text);
    return resolve_sharding(folder_ / "spec.json", index_of({{"w", {8, 6}}}), ranks);
  }
  static std::string with(const std::string& spec, const std::string& shape = "[8, 6]") {
    return R"({"w": {"shape": )" + shape + R"(, "dtype": "bfloat16", "sharding": )" +
           R"({"mesh": {"shape": [2, 2], "axes": ["dp", "tp"]}, "spec": )" + spec + "}}}";
  }

 private:
  TempDir folder_;
};

TEST_F(SpecFile, CutsOverSeveralAxesAndSurvivesFormatting) {
  for (const auto& [cuts, box] : {std::pair{R"(["dp", "tp"])", "[0:4, 3:6]"},
                                  {R"([["tp", "dp"]])", "[4:6, 0:6]"},
                                  {R"([null, "dp"])", "[0:8, 0:3]"},
                                  {"[]", "[0:8, 0:6]"}}) {
    const ShardingSpec spec = parse("\xEF\xBB\xBF" + with(cuts, "[8.0, 6]"));
    EXPECT_EQ(format_box(spec.at("w").box_of(1)), box);
    EXPECT_EQ(format_box(parse(format_sharding(spec)).at("w").box_of(1)), box);
  }
}

TEST_F(SpecFile, NamesEachMistake) {
  EXPECT_FAILS(parse("{"), kInvalidData, "not JSON in UTF-8: parse error at line 1");
  EXPECT_FAILS(parse(R"({"v": {}})"), kNotFound, "tensor 'v'");
  EXPECT_FAILS(parse(R"({"w": {}})"), kInvalidData, "\"shape\" is missing");
  EXPECT_FAILS(parse(with("[]"), 8), kUsage, "for 4 ranks, not 8");
  EXPECT_FAILS(parse(with("[]", "[6, 8]")), kInvalidData, "[8, 6] in the checkpoint");
  EXPECT_FAILS(parse(with("[]", "[8.5, 6]")), kInvalidData, "whole numbers");
  EXPECT_FAILS(parse(with(R"(["pp"])")), kInvalidData, "no axis 'pp'");
  EXPECT_FAILS(parse(with(R"(["tp", "tp"])")), kInvalidData, "used twice");
  EXPECT_FAILS(parse(with(R"([null, ["dp", "tp"]])")), kInvalidData, "into 4 parts");
  EXPECT_FAILS(parse(with("[3]")), kInvalidData, "wrong type");
}

TEST(PlanSummary, CountsBillionsOfRunsWithoutListingThem) {
  const int64_t rows = int64_t{1} << 26;
  const TensorIndex index = index_of({{"w", {rows, 16384}}});
  const ShardingSpec spec = resolve_sharding("tp-inner", index, 256);
  const PlanSummary exact = summarize_plan(index, spec, {256, 8}, {.over_read_limit = 1});
  EXPECT_EQ(exact.bytes_read, exact.logical_bytes);
  EXPECT_EQ(exact.num_reads, rows * 32);
  EXPECT_EQ(exact.hosts.at(31).bytes_needed, exact.logical_bytes / 32);
  const PlanSummary merged = summarize_plan(index, spec, {256, 8}, {});
  EXPECT_NEAR(1.0 * merged.bytes_read / merged.logical_bytes, 32, 0.001);
  const PlanSummary one_host = summarize_plan(index, spec, {256, 256}, {});
  EXPECT_GT(one_host.bytes_read / one_host.num_reads, 2 * kMiB);
}

}  // namespace
}  // namespace headrace::test
