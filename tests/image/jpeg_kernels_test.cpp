#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <numbers>

#include "base/random.h"
#include "image/codecs/jpeg/kernels.h"

namespace headrace::image::jpeg {
namespace {

/// `output_of` takes the kernels to run.
template <typename Function>
void expect_every_target_to_agree(const Function& output_of) {
  const auto expected = output_of(scalar_kernels());
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_TRUE(output_of(vector_kernels()) == expected) << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

std::vector<uint8_t> random_samples(size_t count, Random& random) {
  std::vector<uint8_t> samples(count);
  for (uint8_t& sample : samples) sample = random.below(4) == 0 ? 255 : random.next();
  return samples;
}

TEST(JpegKernels, TheBasisIsTheCosines) {
  for (int x = 0; x < kBlockSide; ++x) {
    for (int u = 1; u < kBlockSide; ++u) {
      const double cosine = std::cos((2 * x + 1) * u * std::numbers::pi / 16);
      EXPECT_NEAR(kBasis[x][u], 8192 * std::numbers::sqrt2 * cosine, 2);
    }
  }
}

TEST(JpegKernels, EveryTargetGivesTheScalarInverseDct) {
  Random random(1);
  constexpr size_t kGroups = 2;
  struct alignas(64) Blocks {
    std::array<int16_t, kGroups * kGroupSize> coefficients{};
    std::array<int16_t, kGroupSize> quantizers{};
  };
  for (int round = 0; round < 400; ++round) {
    // From flat blocks to full ones, and up to values that overflow.
    Blocks blocks;
    const int range = 4 << round % 15;
    const auto value = [&] { return static_cast<int16_t>(random.below(range) - range / 2); };
    for (size_t block = 0; block < kGroups * kGroupBlocks; ++block) {
      blocks.coefficients[block_start(block)] = value();
    }
    for (uint64_t left = random.below(2 << round % 11); left > 0; --left) {
      blocks.coefficients[random.below(blocks.coefficients.size())] = value();
    }
    blocks.quantizers.fill(static_cast<int16_t>(1 + random.below(20)));
    expect_every_target_to_agree([&](const Kernels& kernels) {
      Blocks copy = blocks;
      std::vector<uint8_t> samples(kGroups * kGroupSize);
      kernels.inverse_dct(copy.coefficients.data(), copy.quantizers.data(), kGroups, samples.data(),
                          kGroups * kGroupWidth);
      EXPECT_TRUE(copy.coefficients == Blocks().coefficients);
      return samples;
    });
  }
}

TEST(JpegKernels, EveryTargetGivesTheScalarResampling) {
  Random random(2);
  constexpr size_t kCount = 3 * kGroupWidth;
  constexpr size_t kStride = kCount * kBlockSide;
  const std::vector<uint8_t> samples = random_samples(kStride * kBlockSide, random);
  const uint8_t* near = samples.data() + 1;
  expect_every_target_to_agree([&](const Kernels& kernels) {
    std::vector<uint8_t> out(3 * kCount);
    kernels.interpolate_rows(near, near + kStride, 2, kCount, out.data());
    kernels.double_row(near, near + kStride, {8, 7}, kCount, out.data() + kCount);
    return out;
  });
  for (int box = 0; box < 16; ++box) {
    expect_every_target_to_agree([&](const Kernels& kernels) {
      std::vector<uint8_t> out(kCount);
      kernels.average_boxes(samples.data(), kStride, 1 << box % 4, 1 << box / 4, kCount,
                            out.data());
      return out;
    });
  }
}

TEST(JpegKernels, EveryTargetGivesTheScalarColourForEveryChroma) {
  Random random(3);
  constexpr size_t kCount = 1 << 16;
  const std::vector<uint8_t> y = random_samples(kCount, random);
  std::vector<uint8_t> cb(kCount);
  std::vector<uint8_t> cr(kCount);
  for (size_t i = 0; i < kCount; ++i) {
    cb[i] = i;
    cr[i] = i >> 8;
  }
  expect_every_target_to_agree([&](const Kernels& kernels) {
    std::vector<Pixel> out(2 * kCount);
    kernels.ycc_to_pixels(y.data(), cb.data(), cr.data(), kCount, out.data());
    kernels.grey_to_pixels(y.data(), kCount, out.data() + kCount);
    return out;
  });
}

}  // namespace
}  // namespace headrace::image::jpeg
