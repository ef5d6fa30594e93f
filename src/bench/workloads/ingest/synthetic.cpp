#include "bench/workloads/ingest/synthetic.h"

// clang-format off
#include <cstdio>  // jpeglib.h uses FILE without including it.
#include <jpeglib.h>
// clang-format on

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <span>
#include <utility>

#include "base/random.h"

namespace headrace::bench {
namespace {

constexpr size_t kSide = 1280;
constexpr size_t kChannels = 3;
/// A grain strength of 1 in fixed point.
constexpr int kGainOne = 64;

struct Quantile {
  double share;
  double value;
};

double draw(std::span<const Quantile> quantiles, Random& random) {
  const double share = random.uniform();
  const auto above = std::ranges::upper_bound(quantiles, share, {}, &Quantile::share);
  const Quantile& below = *(above - 1);
  return std::lerp(below.value, above->value, (share - below.share) / (above->share - below.share));
}

// ImageNet has two populations: Flickr's 500-pixel copies, in full colour resolution at a high
// quality, and a wider spread of pictures from the rest of the web. The pixel counts are measured;
// the gains are fitted so that the bits for each pixel have the measured quantiles.
constexpr std::array<Quantile, 8> kFlickrPixels{{{0, 20e3},
                                                 {0.05, 104e3},
                                                 {0.1, 138e3},
                                                 {0.25, 166.5e3},
                                                 {0.5, 187.5e3},
                                                 {0.8, 187.5e3},
                                                 {0.96, 250e3},
                                                 {1, 500e3}}};
constexpr std::array<Quantile, 7> kFlickrGains{
    {{0, 0.03}, {0.05, 0.11}, {0.25, 0.33}, {0.5, 0.57}, {0.75, 0.95}, {0.95, 1.7}, {1, 2.1}}};
constexpr std::array<Quantile, 7> kWebPixels{{{0, 8e3},
                                              {0.1, 43e3},
                                              {0.25, 117e3},
                                              {0.5, 187.5e3},
                                              {0.75, 275e3},
                                              {0.95, 590e3},
                                              {1, 1200e3}}};
constexpr std::array<Quantile, 5> kWebGains{
    {{0, 0.2}, {0.25, 0.55}, {0.5, 0.8}, {0.75, 1.25}, {1, 2.3}}};

struct Recipe {
  size_t width = 0;
  size_t height = 0;
  int quality = 0;
  int gain = 0;
  bool grey = false;
  /// Luma samples for each chroma sample, across and down.
  std::array<int, 2> subsampling{1, 1};
};

Recipe draw_recipe(Random& random) {
  const double kind = random.uniform();
  const bool web = kind >= 0.78;
  Recipe recipe{.quality = web ? 80 : 96, .grey = kind < 0.02};
  if (web) recipe.subsampling = {2, kind < 0.98 ? 2 : 1};
  recipe.gain =
      std::lround(kGainOne * (web ? draw(kWebGains, random) : draw(kFlickrGains, random)));

  constexpr std::array kAspects{4.0 / 3, 4.0 / 3, 4.0 / 3, 4.0 / 3, 1.5,
                                1.5,     1.5,     1.0,     0.75,    2.0 / 3};
  const double aspect = kAspects[random.below(kAspects.size())];
  const double pixels = web ? draw(kWebPixels, random) : draw(kFlickrPixels, random);
  recipe.width = std::min<size_t>(std::lround(std::sqrt(pixels * aspect)), kSide);
  recipe.height = std::min<size_t>(std::lround(std::sqrt(pixels / aspect)), kSide);
  return recipe;
}

struct Octave {
  size_t cell;  ///< In pixels.
  float amplitude;
};

/// Sums grids of random values, each interpolated over its cells.
std::vector<float> noise(std::initializer_list<Octave> octaves, Random& random) {
  std::vector<float> plane(kSide * kSide);
  for (const auto& [cell, amplitude] : octaves) {
    const size_t points = kSide / cell + 2;
    std::vector<float> rows(points * kSide);
    for (size_t row = 0; row < points; ++row) {
      float left = 0;
      float right = amplitude * (2 * random.uniform() - 1);
      for (size_t x = 0, step = 0; x < kSide; ++x, step = step + 1 == cell ? 0 : step + 1) {
        if (step == 0) left = std::exchange(right, amplitude * (2 * random.uniform() - 1));
        rows[row * kSide + x] = left + (right - left) * step / cell;
      }
    }
    for (size_t y = 0; y < kSide; ++y) {
      const float* above = &rows[y / cell * kSide];
      const float weight = static_cast<float>(y % cell) / cell;
      for (size_t x = 0; x < kSide; ++x) {
        plane[y * kSide + x] += above[x] + (above[x + kSide] - above[x]) * weight;
      }
    }
  }
  return plane;
}

int8_t saturate(float value) { return static_cast<int8_t>(std::clamp(value, -127.0F, 127.0F)); }

std::string compress(const Recipe& recipe, std::vector<uint8_t>& ycc) {
  if (recipe.grey) {
    for (size_t i = 0; i < recipe.width * recipe.height; ++i) ycc[i] = ycc[i * kChannels];
  }
  jpeg_error_mgr errors{};
  jpeg_compress_struct jpeg{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&jpeg);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;  // NOLINT(google-runtime-int): libjpeg's type.
  jpeg_mem_dest(&jpeg, &bytes, &size);
  jpeg.image_width = recipe.width;
  jpeg.image_height = recipe.height;
  jpeg.input_components = recipe.grey ? 1 : kChannels;
  jpeg.in_color_space = recipe.grey ? JCS_GRAYSCALE : JCS_YCbCr;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, recipe.quality, TRUE);
  jpeg.comp_info[0].h_samp_factor = recipe.subsampling[0];
  jpeg.comp_info[0].v_samp_factor = recipe.subsampling[1];
  jpeg_start_compress(&jpeg, TRUE);
  for (size_t y = 0; y < recipe.height; ++y) {
    JSAMPROW row = &ycc[y * recipe.width * jpeg.input_components];
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  std::string file(reinterpret_cast<const char*>(bytes), size);
  std::free(bytes);  // NOLINT(cppcoreguidelines-no-malloc): libjpeg allocated it.
  return file;
}

}  // namespace

SyntheticImages::SyntheticImages() : clouds_(kSide * kSide * kChannels), grain_(clouds_.size()) {
  Random random(kVersion);
  // Photographs have busy and calm regions, which is what makes a decoder's branches hard to
  // predict.
  std::vector<float> activity = noise({{96, 1.2F}, {24, 0.8F}}, random);
  for (float& value : activity) value = std::exp(value);
  for (size_t channel = 0; channel < kChannels; ++channel) {
    const float scale = channel == 0 ? 1 : 0.3F;
    const std::vector<float> clouds = noise({{160, 60}, {48, 30}}, random);
    const std::vector<float> grain =
        noise({{8, 24}, {4, 24}, {2, 20}, {1, channel == 0 ? 14.0F : 4}}, random);
    for (size_t i = 0; i < clouds.size(); ++i) {
      clouds_[i * kChannels + channel] = saturate(scale * clouds[i]);
      grain_[i * kChannels + channel] = saturate(scale * grain[i] * activity[i]);
    }
  }
}

std::string SyntheticImages::jpeg(uint64_t index) const {
  Random random(mix(kVersion, index));
  const Recipe recipe = draw_recipe(random);
  const auto window = [&](const std::vector<int8_t>& square) {
    const size_t top = random.below(kSide - recipe.height + 1);
    const size_t left = random.below(kSide - recipe.width + 1);
    return &square[(top * kSide + left) * kChannels];
  };
  const int8_t* clouds = window(clouds_);
  const int8_t* grain = window(grain_);
  // A tint of its own lets the benchmark tell one picture from another.
  const size_t row_size = recipe.width * kChannels;
  std::vector<uint8_t> tint(row_size);
  for (size_t i = 0; i < row_size; ++i) {
    tint[i] = i < kChannels ? 96 + random.below(64) : tint[i - kChannels];
  }

  std::vector<uint8_t> ycc(recipe.height * row_size);
  const int gain = recipe.gain;
  for (size_t y = 0; y < recipe.height; ++y) {
    uint8_t* row = &ycc[y * row_size];
    const uint8_t* base = tint.data();
    for (size_t i = 0; i < row_size; ++i) {
      row[i] = std::clamp(base[i] + clouds[i] + grain[i] * gain / kGainOne, 0, 255);
    }
    clouds += kSide * kChannels;
    grain += kSide * kChannels;
  }
  return compress(recipe, ycc);
}

}  // namespace headrace::bench
