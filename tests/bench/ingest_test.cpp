#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "bench/workloads/ingest/evidence.h"
#include "bench/workloads/ingest/prepare.h"
#include "bench/workloads/ingest/synthetic.h"
#include "image/decoder.h"
#include "store/operations.h"
#include "support/temp_dir.h"

namespace headrace::bench {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kProbeSide = 32;

const SyntheticImages& generator() {
  static const SyntheticImages images;
  return images;
}

TEST(SyntheticImages, MatchImageNetInSizePixelsAndSubsampling) {
  constexpr size_t kCount = 600;
  std::vector<double> sizes(kCount);
  double pixels = 0;
  std::map<int, double> shares;  // By luma sampling factors; grey is 0.
  for (size_t i = 0; i < kCount; ++i) {
    const std::string file = generator().jpeg(i);
    const auto* frame = reinterpret_cast<const uint8_t*>(&file[file.find("\xff\xc0")]);
    sizes[i] = static_cast<double>(file.size());
    pixels += (frame[5] * 256.0 + frame[6]) * (frame[7] * 256.0 + frame[8]);
    shares[frame[9] == 1 ? 0 : frame[11]] += 1.0 / kCount;
  }
  std::ranges::sort(sizes);
  EXPECT_NEAR(std::accumulate(sizes.begin(), sizes.end(), 0.0) / kCount, 110e3, 8e3);
  EXPECT_NEAR(sizes[kCount / 20], 16e3, 8e3);
  EXPECT_NEAR(sizes[kCount * 19 / 20], 212e3, 20e3);
  EXPECT_NEAR(pixels / kCount, 200e3, 15e3);
  EXPECT_NEAR(shares[0x11], 0.76, 0.05);
  EXPECT_NEAR(shares[0x22], 0.20, 0.05);
  EXPECT_NEAR(shares[0], 0.02, 0.015);
}

TEST(SyntheticImages, DependOnlyOnTheIndex) {
  EXPECT_EQ(generator().jpeg(7), SyntheticImages().jpeg(7));
  EXPECT_NE(generator().jpeg(7), generator().jpeg(8));
}

/// Twenty images, and the evidence of two ranks that loaded them rightly.
class Epoch : public ::testing::Test {
 protected:
  Epoch() {
    Progress progress;
    write_images(nullptr, 20, Packing::kLoose, open_location(folder_.path()), progress, {});
    data_.emplace(folder_.path(), StorageOptions(), std::nullopt, IoContext());
    thumbnails_ = data_->read_thumbnails({});
    for (int64_t index = 0; index < 20; ++index) {
      IngestEvidence& rank = ranks_[index % 2];
      rank.indices.push_back(index);
      rank.labels.push_back(data_->labels.values[index]);
      rank.probes.emplace_back(index, probe(index));
      rank.kinds = {image_kind(kProbeSide)};
    }
  }

  Probe probe(int64_t index) const {
    std::vector<float> planes(size_t{3} * kProbeSide * kProbeSide);
    const std::string file = read_bytes(*data_->store, {data_->objects[index].key}, kGiB, {}).bytes;
    image::Decoder({.height = kProbeSide, .width = kProbeSide})
        .decode(bytes_of(file), index, reinterpret_cast<std::byte*>(planes.data()));
    return probe_of(planes.data(), kProbeSide);
  }

  /// Empty if the epoch passes.
  std::string complaint() const {
    try {
      check_epoch(ranks_, data_->labels.values, thumbnails_, kProbeSide);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  test::TempDir folder_;
  std::optional<Inventory> data_;
  std::vector<Thumbnail> thumbnails_;
  std::array<IngestEvidence, 2> ranks_;
};

TEST_F(Epoch, IsCheckedByIdentityAndNotByCount) {
  EXPECT_EQ(complaint(), "");
  ranks_[1].indices[0] = 0;
  EXPECT_EQ(complaint(), "sample 0 came twice in one epoch");
  ranks_[1].indices[0] = 20;
  EXPECT_THAT(complaint(), HasSubstr("there are only 20"));
  ranks_[1].indices[0] = 1;
  ranks_[1].labels[0] = 5;
  EXPECT_EQ(complaint(), "sample 1 came with label 5, not 0");
  ranks_[1] = {};
  EXPECT_EQ(complaint(), "10 of 20 samples never came; the first is sample 1");
}

TEST_F(Epoch, NeedsEachSamplesOwnPixelsInTheRightShape) {
  for (auto& [index, each] : ranks_[0].probes) each = probe(index + 1);
  EXPECT_THAT(complaint(), HasSubstr("pixels that no crop of them has"));
  ranks_[0].probes.clear();
  EXPECT_THAT(complaint(), HasSubstr("8 of the first 16 samples"));
  ranks_[0].kinds = {"uint8 32x32x3"};
  EXPECT_EQ(complaint(), "images came as uint8 32x32x3, not float32 3x32x32");
}

TEST(IngestMetrics, LeaveTheFirstStepOut) {
  const std::vector<IngestEvidence> ranks{{.waits = {5, 2, 2}, .steps = {9, 3, 3}},
                                          {.waits = {7, 0, 0}, .steps = {9, 3, 3}}};
  bench::Run run{.seconds = 20, .cpu_seconds = 10, .samples = 300, .ranks = {{}, {}}};
  measure_epoch(ranks, true, run);
  EXPECT_EQ(run.metrics, (Metrics{{"first_batch_seconds", 7},
                                  {"utilisation", 0.75},
                                  {"batch_wait_p50", 1},
                                  {"batch_wait_p99", 2},
                                  {"images_per_cpu_second", 30},
                                  {"busy_cores", 0.5}}));
  EXPECT_EQ(run.ranks[0].metrics.at("first_batch_seconds"), 5);
}

TEST(IngestDiagnosis, NamesTheBottleneck) {
  const auto verdict = [](Metrics metrics, double ceiling_seconds = 1) {
    metrics.insert({{"first_batch_seconds", 1}, {"cores", 4}});
    return diagnose_ingest({.arms = {{.loader = "x", .runs = {{.seconds = 10, .metrics = metrics}}},
                                     {.loader = "ceiling",
                                      .role = Role::kCeiling,
                                      .runs = {{.seconds = ceiling_seconds}}}}});
  };
  EXPECT_THAT(verdict({{"utilisation", 0.95}}), ElementsAre(HasSubstr("is the accelerator")));
  EXPECT_THAT(verdict({{"recovery_seconds", 6}}), ElementsAre(HasSubstr("is restarting")));
  EXPECT_THAT(verdict({{"listing_seconds", 6}}), ElementsAre(HasSubstr("is listing")));
  EXPECT_THAT(verdict({{"fetch_wait_seconds", 9}}, 9.5), ElementsAre(HasSubstr("is the store")));
  EXPECT_THAT(verdict({{"fetch_wait_seconds", 9}, {"decode_seconds", 1}}),
              ElementsAre(HasSubstr("is fetching")));
  EXPECT_THAT(verdict({{"fetch_wait_seconds", 1}, {"decode_seconds", 9}}),
              ElementsAre(HasSubstr("is decoding")));
  EXPECT_THAT(verdict({{"busy_cores", 3.8}}), ElementsAre(HasSubstr("is the CPU")));
  EXPECT_THAT(verdict({{"busy_cores", 0.5}}), ElementsAre(HasSubstr("is waiting")));
}

}  // namespace
}  // namespace headrace::bench
