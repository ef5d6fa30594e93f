#include "bench/staging/models.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "support/errors.h"
#include "tensor/generated.h"

namespace headrace::bench {
namespace {

int64_t parameters_of(const std::string& name) {
  int64_t count = 0;
  for (const SafetensorsEntry& tensor :
       model_tensors(model_from_source("model:" + name).value_or(Model()))) {
    if (!tensor.name.ends_with("scale_inv")) count += element_count(tensor.shape);
  }
  return count;
}

TEST(Models, HaveThePublishedSizes) {
  EXPECT_EQ(parameters_of("small"), 496'003'072);
  EXPECT_EQ(parameters_of("gpt2"), 124'439'808);
  EXPECT_EQ(parameters_of("mistral-7b"), 7'241'732'096);
  EXPECT_EQ(parameters_of("llama3-8b"), 8'030'261'248);
  EXPECT_EQ(parameters_of("mixtral-8x7b"), 46'702'792'704);
  EXPECT_EQ(parameters_of("llama3-70b"), 70'553'706'496);
  EXPECT_EQ(parameters_of("llama3-405b"), 405'853'388'800);
  EXPECT_EQ(parameters_of("deepseek-v3"), 671'026'419'200);
}

TEST(Models, AMisspeltNameGetsASuggestion) {
  EXPECT_FAILS(model_from_source("model:lama3-8b"), kUsage, "did you mean 'llama3-8b'");
  EXPECT_FALSE(model_from_source("s3://models/llama3-8b"));
}

TEST(Models, ContentDependsOnlyOnNameAndPosition) {
  std::vector<std::byte> whole(1000);
  generate_content("a", 0, whole);
  EXPECT_GT(std::set(whole.begin(), whole.end()).size(), 100);
  for (const size_t offset : {1, 8, 13, 990}) {
    std::vector<std::byte> part(std::min<size_t>(77, whole.size() - offset));
    generate_content("a", offset, part);
    EXPECT_TRUE(std::equal(part.begin(), part.end(), whole.begin() + offset)) << offset;
  }
  std::vector<std::byte> other(whole.size());
  generate_content("b", 0, other);
  EXPECT_NE(other, whole);
}

}  // namespace
}  // namespace headrace::bench
