#include "image/steps/steps.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "allocations.h"
#include "base/error.h"
#include "image/steps/runner.h"

namespace headrace::image::steps {
namespace {

/// Runs a transform on pixels, as the decoder does on a file's.
std::vector<std::byte> transformed(const Transform& transform, const std::vector<Pixel>& pixels,
                                   Extent size, uint64_t seed) {
  Runner runner(transform);
  runner.draw(size, seed);
  const Rect area = runner.locate({}, 1);
  // No larger than a codec promises, so that a sanitizer sees any read past it.
  std::vector<Pixel> region(area.width * area.height + kMaxLanes);
  for (int y = 0; y < area.height; ++y) {
    std::copy_n(&pixels[(area.y + y) * size.width + area.x], area.width, &region[y * area.width]);
  }
  std::vector<std::byte> output(transform.image_bytes());
  runner.run({region.data(), static_cast<size_t>(area.width)}, {output.data()});
  return output;
}

std::vector<Pixel> random_pixels(Extent size, Random& random) {
  std::vector<Pixel> pixels(size.width * size.height);
  for (Pixel& pixel : pixels) pixel = random.next();
  return pixels;
}

Steps resizing_steps(Size size) {
  Steps all;
  for (int kind = 0; kind <= static_cast<int>(Interpolation::kHamming); ++kind) {
    all.push_back(random_resized_crop(size, {0.1, 1}, {0.5, 2}, static_cast<Interpolation>(kind)));
  }
  return all;
}

Steps other_steps() {
  const Amount factor = Amount::uniform(0, 2);
  const Amount slight = Amount::uniform(-0.5, 0.5);
  Steps all{horizontal_flip(1),
            vertical_flip(1),
            brightness(factor),
            contrast(factor),
            saturation(factor),
            sharpness(factor),
            hue(slight),
            posterize(factor.scaled(4)),
            solarize(factor.scaled(128)),
            solarize_add(factor.scaled(64)),
            autocontrast(),
            equalize(),
            gaussian_blur({9, 5}, factor.scaled(1, 0.1)),
            box_blur(factor),
            pad({3, 0, 1, 20}, {Border::kReflect})};
  for (const auto kind :
       {Interpolation::kNearest, Interpolation::kBilinear, Interpolation::kBicubic}) {
    const Sampling sampling{kind, Color{1, 128, 255}};
    all.push_back(rotate(slight.scaled(360), sampling, true));
    all.push_back(
        affine(slight.scaled(90), {slight, slight}, slight.scaled(1, 1), {10, 5}, {kind}));
    for (const Axis axis : {Axis::kX, Axis::kY}) {
      all.push_back(shear(axis, slight, sampling));
      all.push_back(translate(axis, slight, true, false, sampling));
    }
  }
  return all;
}

TEST(Steps, EveryTargetGivesTheScalarBits) {
  Random random(1);
  const auto between = [&](int low, int high) {
    return low + static_cast<int>(random.below(high - low + 1));
  };
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  ASSERT_TRUE(targets.back() == HWY_SCALAR || targets.back() == HWY_EMU128);
  const Steps others = other_steps();
  for (size_t round = 0; round < 8 * others.size(); ++round) {
    const Size size{between(1, 20), between(1, 70)};
    const Step& other = others[round % others.size()];
    const Transform transform{
        .height = size.height,
        .width = size.width,
        .dtype = static_cast<PixelType>(between(0, 2)),
        .layout = static_cast<Layout>(between(0, 1)),
        .steps = {random_choice(resizing_steps(size)), horizontal_flip(),
                  random_choice({other, as_tensor({other})}), center_crop(size)}};
    const Extent extent{between(1, 4 << between(0, 8)), between(1, 4 << between(0, 4))};
    const std::vector<Pixel> pixels = random_pixels(extent, random);

    hwy::SetSupportedTargetsForTest(targets.back());
    const std::vector<std::byte> expected = transformed(transform, pixels, extent, round);
    for (const int64_t target : targets) {
      hwy::SetSupportedTargetsForTest(target);
      EXPECT_TRUE(transformed(transform, pixels, extent, round) == expected)
          << hwy::TargetName(target) << ", round " << round;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Steps, AllocateNothingOnceTheyHaveSeenSuchImages) {
  const Size size{24, 24};
  const Transform view{.height = size.height,
                       .width = size.width,
                       .steps = {random_choice(resizing_steps(size)),
                                 random_choice(other_steps(), {}, 3), center_crop(size), erase()}};
  const Transform transform{.views = {view, view}};
  const Extent extent{50, 40};
  Random random(3);
  std::vector<Pixel> pixels = random_pixels({extent.width, extent.height + 1}, random);
  std::vector<std::byte> output(transform.image_bytes());
  Runner runner(transform);
  const auto count_allocations = [&] {
    const size_t before = test::allocations_of_this_thread();
    for (uint64_t seed = 0; seed < 100; ++seed) {
      runner.draw(extent, seed);
      const Rect area = runner.locate({}, 1);
      runner.run(PixelRows{pixels.data(), 50}.from(area.x, area.y), {output.data()});
    }
    return test::allocations_of_this_thread() - before;
  };
  EXPECT_GT(count_allocations(), 0);
  EXPECT_EQ(count_allocations(), 0);
}

TEST(Steps, ResizingKeepsAFlatColourAtAnyScale) {
  for (const Step& resizing : resizing_steps({2, 17})) {
    const Transform transform{
        .height = 2, .width = 17, .dtype = PixelType::kUint8, .steps = {resizing}};
    for (const int width : {1, 16, 100, 500, 20000}) {
      for (const Pixel level : {0, 1, 77, 128, 254, 255}) {
        const std::vector<Pixel> pixels(3 * width, level * 0x01010101);
        ASSERT_TRUE(transformed(transform, pixels, {width, 3}, level) ==
                    std::vector(transform.image_bytes(), std::byte(level)))
            << width << " of " << level;
      }
    }
  }
}

TEST(Steps, CropsAndFlipsGiveTheSameFoldedAsOneByOne) {
  Random random(2);
  const Extent extent{61, 47};
  const std::vector<Pixel> pixels = random_pixels(extent, random);
  for (const Step& resizing : resizing_steps({30, 40})) {
    Transform folded{.height = 9, .width = 21};
    Transform apart = folded;
    for (const Step& step : {horizontal_flip(), random_crop({40, 50}), vertical_flip(), resizing,
                             horizontal_flip(), random_crop({9, 21})}) {
      folded.steps.insert(folded.steps.end(), {step, random_apply({}, 1)});
      apart.steps.insert(apart.steps.end(), {step, brightness(1)});
    }
    for (uint64_t seed = 0; seed < 16; ++seed) {
      const auto one = transformed(folded, pixels, extent, seed);
      const auto other = transformed(apart, pixels, extent, seed);
      for (size_t i = 0; i < one.size() / sizeof(float); ++i) {
        // A flip before a filter rounds its weights from the other end.
        ASSERT_NEAR(reinterpret_cast<const float*>(one.data())[i],
                    reinterpret_cast<const float*>(other.data())[i], 2.1 / 255 / 0.224);
      }
    }
  }
}

TEST(Steps, ACallGoesOnOrFillsTheRow) {
  const Transform bytes{.dtype = PixelType::kUint8, .layout = Layout::kNhwc};
  const Step first_pixel = call(bytes, [](const Handover& handover) {
    handover.resume(reinterpret_cast<const uint8_t*>(handover.image.data()), {1, 1});
  });
  const Step blue =
      call(bytes, [](const Handover& handover) { handover.parts[0][0] = handover.image[2]; });
  const Transform transform{.steps = {horizontal_flip(1), first_pixel, solarize(0), blue},
                            .call_bytes = {1}};
  EXPECT_EQ(transformed(transform, {0x010203, 0x040506}, {2, 1}, 0), std::vector{std::byte(251)});
  EXPECT_THROW(random_apply({blue}, 0.5), Error);
}

}  // namespace
}  // namespace headrace::image::steps
