#include "image/resize/resize.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <set>

#include "base/random.h"
#include "image/pipeline/order.h"

namespace headrace::image {
namespace {

TEST(Resize, EveryTargetGivesTheScalarBits) {
  Random random(1);
  const auto between = [&](int low, int high) {
    return low + static_cast<int>(random.below(high - low + 1));
  };
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  for (int round = 0; round < 300; ++round) {
    const Transform transform{.crop = round % 5 == 0 ? Crop::kCenter : Crop::kRandomResized,
                              .height = between(1, 20),
                              .width = between(10, 70),
                              .resize = 70,
                              .dtype = static_cast<PixelType>(round % 3),
                              .layout = static_cast<Layout>(round % 2)};
    const int width = between(1, 4 << between(0, 8));
    const int height = between(1, 4 << between(0, 6));
    const View view = choose_view(transform, width, height, random.next());
    Filter x;
    Filter y;
    x.assign(view.x, transform.width, 1, view.flip);
    y.assign(view.y, transform.height, 1, false);
    // No larger than promised, so that a sanitizer sees any read past it.
    std::vector<Pixel> source(x.length * y.length + kMaxLanes);
    for (Pixel& pixel : source) pixel = round % 7 == 0 ? ~0U : random.next();

    const auto output_of = [&](auto kernel) {
      std::vector<std::byte> output(transform.image_bytes());
      std::vector<Pixel> scratch;
      kernel({transform, {source.data(), static_cast<size_t>(x.length)}, x, y, output.data()},
             scratch);
      return output;
    };
    const std::vector<std::byte> expected = output_of(resize_scalar);
    for (const int64_t target : targets) {
      hwy::SetSupportedTargetsForTest(target);
      EXPECT_TRUE(output_of(resize) == expected) << hwy::TargetName(target) << ", round " << round;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Resize, KeepsAFlatColourAtAnyScale) {
  const Transform transform{.height = 1, .width = 16, .dtype = PixelType::kUint8};
  for (const int width : {1, 15, 16, 17, 100, 1000}) {
    Filter x;
    Filter y;
    x.assign({0, width, 16}, 16, 1, false);
    y.assign({0, 3, 1}, 1, 1, false);
    for (Pixel level = 0; level < 256; ++level) {
      std::vector<Pixel> source(3 * width + kMaxLanes, level * 0x01010101);
      std::vector<std::byte> output(transform.image_bytes());
      std::vector<Pixel> scratch;
      resize({transform, {source.data(), static_cast<size_t>(width)}, x, y, output.data()},
             scratch);
      ASSERT_TRUE(output == std::vector(48, std::byte(level))) << width << " of " << level;
    }
  }
}

TEST(Permutation, TakesEachPositionOnce) {
  for (const uint64_t size : {1, 2, 3, 63, 64, 65, 1000, 4097}) {
    const Permutation order(size, size, true);
    std::set<uint64_t> seen;
    for (uint64_t i = 0; i < size; ++i) seen.insert(order(i));
    EXPECT_EQ(seen.size(), size);
    EXPECT_EQ(*seen.rbegin(), size - 1);
  }
}

TEST(Permutation, FavoursNoPairOfNeighbours) {
  constexpr uint64_t kSize = 10;
  constexpr int kExpected = 400;
  std::vector<int> counts(kSize * kSize);
  for (uint64_t seed = 0; seed < kExpected * kSize * (kSize - 1); ++seed) {
    const Permutation order(kSize, mix(seed), true);
    ++counts[order(0) * kSize + order(1)];
  }
  for (uint64_t pair = 0; pair < counts.size(); ++pair) {
    // Five standard deviations.
    EXPECT_NEAR(counts[pair], pair / kSize == pair % kSize ? 0 : kExpected, 100) << pair;
  }
}

}  // namespace
}  // namespace headrace::image
