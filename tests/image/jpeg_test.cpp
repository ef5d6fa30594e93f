#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cstdio>
#include <numeric>

// libjpeg's headers need <cstdio> first, and then this order.
// clang-format off
#include <jpeglib.h>
// clang-format on

#include "allocations.h"
#include "base/random.h"
#include "image/codecs/codec.h"
#include "image/codecs/jpeg/markers.h"
#include "image/decoder.h"
#include "support/errors.h"

namespace headrace::image {
namespace {

struct JpegRecipe {
  int width = 0;
  int height = 0;
  J_COLOR_SPACE space = JCS_YCbCr;
  std::array<std::array<int, 2>, 3> sampling = {{{1, 1}, {1, 1}, {1, 1}}};
  unsigned restart_interval = 0;
  bool progressive = false;
  bool arithmetic = false;
  bool names_its_colours = true;  ///< In a JFIF or Adobe segment.
  int quality = 0;                ///< Zero for a random one.
  bool odd_codes = false;         ///< Lengths that have nothing to do with how common a symbol is.
};

/// Keeps the symbols, and gives them random lengths from 1 to 16.
void scramble(JHUFF_TBL& table, Random& random) {
  const int count = std::accumulate(table.bits + 1, table.bits + 17, 0);
  for (int i = 1; i < count; ++i) std::swap(table.huffval[i], table.huffval[random.below(i + 1)]);
  // The common symbols that end a block or have no zeros before them must get short codes too.
  if (random.below(2) == 0) {
    std::stable_partition(table.huffval, table.huffval + count, [](int each) { return each < 16; });
  }
  int left = count;
  int free = (1 << 16) - 1 - count;  // Beyond what 16 bits for every symbol would take.
  for (int length = 1; length < 16; ++length) {
    const int cost = (1 << (16 - length)) - 1;
    const auto taken = static_cast<int>(random.below(std::min({left, free / cost, 20}) + 1));
    table.bits[length] = taken;
    left -= taken;
    free -= taken * cost;
  }
  table.bits[16] = left;
}

/// Gradients, flat patches and noise of some strength, with optimised codes or the standard's.
std::string make_jpeg(const JpegRecipe& recipe, Random& random) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{.err = jpeg_std_error(&errors)};
  errors.output_message = [](j_common_ptr) {};
  jpeg_create_compress(&info);
  unsigned char* data = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &data, &size);
  info.image_width = recipe.width;
  info.image_height = recipe.height;
  info.input_components = 3;
  info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_colorspace(&info, recipe.space);
  if (!recipe.names_its_colours) info.write_JFIF_header = info.write_Adobe_marker = FALSE;
  // Low qualities need 16-bit quantizers.
  const int quality =
      recipe.quality != 0 ? recipe.quality : 5 + static_cast<int>(random.below(120));
  jpeg_set_quality(&info, quality, static_cast<boolean>(random.below(2)));
  for (int c = 0; c < info.num_components; ++c) {
    info.comp_info[c].h_samp_factor = recipe.sampling[c][0];
    info.comp_info[c].v_samp_factor = recipe.sampling[c][1];
    if (random.below(4) == 0) info.comp_info[c].ac_tbl_no = static_cast<int>(random.below(2));
  }
  info.arith_code = static_cast<boolean>(recipe.arithmetic);
  info.optimize_coding = static_cast<boolean>(!recipe.arithmetic && random.below(2) == 0);
  if (recipe.odd_codes) {
    info.optimize_coding = FALSE;
    for (const int slot : {0, 1}) {
      scramble(*info.dc_huff_tbl_ptrs[slot], random);
      scramble(*info.ac_huff_tbl_ptrs[slot], random);
    }
  }
  info.restart_interval = recipe.restart_interval;
  if (recipe.progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  const uint64_t strength = 2 << random.below(8);
  const uint64_t flat_rows = random.below(2) * random.below(recipe.height);
  std::vector<JSAMPLE> row(3 * size_t{info.image_width});
  for (size_t y = 0; y < info.image_height; ++y) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = i % 3 * 50 + (y < flat_rows ? i / 48 * 37 : i / 4 + y + random.next() % strength);
    }
    JSAMPROW rows = row.data();
    jpeg_write_scanlines(&info, &rows, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(reinterpret_cast<char*>(data), size);
  std::free(data);
  return file;
}

int up_to(int most, Random& random) { return 1 + static_cast<int>(random.below(most)); }

std::string random_jpeg(Random& random, bool allow_progressive = true) {
  JpegRecipe recipe{up_to(150, random), up_to(100, random)};
  if (random.below(6) == 0) recipe.space = JCS_GRAYSCALE;
  recipe.sampling[0] = {1 << random.below(3), up_to(2, random)};
  recipe.restart_interval = random.below(3) == 0 ? up_to(9, random) : 0;
  recipe.progressive = allow_progressive && random.below(10) == 0;
  return make_jpeg(recipe, random);
}

struct WholeImage {
  int width = 0;
  int height = 0;
  std::vector<Pixel> pixels;
};

WholeImage decode_with_libjpeg(const std::string& file, int reduction) {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct info{.err = jpeg_std_error(&errors)};
  jpeg_create_decompress(&info);
  jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_read_header(&info, TRUE);
  info.out_color_space = JCS_EXT_RGBX;
  info.scale_denom = reduction;
  jpeg_start_decompress(&info);
  WholeImage image{static_cast<int>(info.output_width), static_cast<int>(info.output_height)};
  image.pixels.resize(size_t{info.output_width} * info.output_height);
  for (size_t y = 0; y < info.output_height; ++y) {
    auto* row = reinterpret_cast<JSAMPROW>(&image.pixels[y * image.width]);
    jpeg_read_scanlines(&info, &row, 1);
  }
  jpeg_destroy_decompress(&info);
  return image;
}

Rect random_region(const WholeImage& image, Random& random) {
  const int width = up_to(image.width, random);
  const int height = up_to(image.height, random);
  return {up_to(image.width - width + 1, random) - 1, up_to(image.height - height + 1, random) - 1,
          width, height};
}

/// One codec for all files, as a decoding thread has.
class JpegPixels : public testing::Test {
 protected:
  PixelRows read(const std::string& file, const Rect& region, int reduction = 1) {
    codec_->open(bytes_of(file));
    return codec_->read(region, reduction, canvas_);
  }

  /// The whole image, and a region of it.
  testing::AssertionResult match(const std::string& file, const WholeImage& whole,
                                 int reduction = 1) {
    for (const Rect& region :
         {Rect{0, 0, whole.width, whole.height}, random_region(whole, random_)}) {
      const PixelRows rows = read(file, region, reduction);
      for (int y = 0; y < region.height; ++y) {
        const Pixel* expected = &whole.pixels[(region.y + y) * whole.width + region.x];
        if (std::equal(expected, expected + region.width, rows.row(y))) continue;
        return testing::AssertionFailure()
               << fmt::format("row {} of {} x {} at {}, {} of {} x {}", y, region.width,
                              region.height, region.x, region.y, whole.width, whole.height);
      }
    }
    return testing::AssertionSuccess();
  }

  testing::AssertionResult match_libjpeg(const std::string& file) {
    return match(file, decode_with_libjpeg(file, 1));
  }

  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  Random random_{1};
  std::unique_ptr<Codec> codec_ = make_jpeg_codec();
  Canvas canvas_;
};

TEST_F(JpegPixels, AreLibjpegsForEverySampling) {
  int ours = 0;
  for (int factors = 0; factors < 1 << 12; ++factors) {
    JpegRecipe recipe;
    std::array<int, 2> most{};
    int blocks = 0;
    for (int c = 0; c < 3; ++c) {
      recipe.sampling[c] = {1 + (factors >> 4 * c & 3), 1 + (factors >> (4 * c + 2) & 3)};
      for (const int axis : {0, 1}) most[axis] = std::max(most[axis], recipe.sampling[c][axis]);
      blocks += recipe.sampling[c][0] * recipe.sampling[c][1];
    }
    const auto divides = [&](auto each) {
      return most[0] % each[0] == 0 && most[1] % each[1] == 0;
    };
    if (blocks > jpeg::kMaxUnitBlocks || !std::ranges::all_of(recipe.sampling, divides)) continue;
    for (const unsigned restart_interval : {0, 1, 5}) {
      recipe.width = 4 + up_to(70, random_);
      recipe.height = up_to(50, random_);
      recipe.restart_interval = restart_interval;
      const std::string file = make_jpeg(recipe, random_);
      ours += jpeg::parse_baseline(file) ? 1 : 0;
      ASSERT_TRUE(match_libjpeg(file)) << testing::PrintToString(recipe.sampling);
    }
  }
  EXPECT_EQ(ours, 3 * 63) << "factors of 1 and 2, but not 2 x 2 for all";
}

TEST_F(JpegPixels, AreLibjpegsForEverySmallSize) {
  for (int size = 0; size < 34 * 34 * 5; ++size) {
    const int kind = size % 5;
    JpegRecipe recipe{1 + size / 5 % 34, 1 + size / 5 / 34, kind == 4 ? JCS_GRAYSCALE : JCS_YCbCr};
    const int sampling = kind == 4 ? size / 5 % 4 : kind;
    recipe.sampling[0] = {1 + sampling % 2, 1 + sampling / 2};
    ASSERT_TRUE(match_libjpeg(make_jpeg(recipe, random_))) << "kind " << kind;
  }
}

TEST_F(JpegPixels, AreLibjpegsForEveryRestartIntervalOnEveryTarget) {
  for (unsigned interval = 0; interval <= 32; ++interval) {
    JpegRecipe recipe{
        .width = 75, .height = 45, .restart_interval = interval < 32 ? interval : 65535};
    recipe.sampling[0] = {up_to(2, random_), up_to(2, random_)};
    const std::string file = make_jpeg(recipe, random_);
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      ASSERT_TRUE(match_libjpeg(file)) << hwy::TargetName(target) << ", interval " << interval;
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

TEST_F(JpegPixels, AreLibjpegsForAnyLengthsOfCodesOnEveryTarget) {
  for (int round = 0; round < 200; ++round) {
    const std::string file = make_jpeg({.width = 70, .height = 40, .odd_codes = true}, random_);
    ASSERT_TRUE(jpeg::parse_baseline(file));
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      ASSERT_TRUE(match_libjpeg(file)) << hwy::TargetName(target) << ", round " << round;
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

TEST_F(JpegPixels, AreLibjpegsForLongScansAndLongSides) {
  for (JpegRecipe recipe : {JpegRecipe{500, 375}, JpegRecipe{65500, 2}, JpegRecipe{5, 20000}}) {
    for (const int factor : {1, 2}) {
      recipe.sampling[0] = {factor, factor};
      recipe.quality = 100;
      recipe.restart_interval = (factor - 1) * 300;
      ASSERT_TRUE(match_libjpeg(make_jpeg(recipe, random_)));
    }
  }
}

TEST_F(JpegPixels, AreLibjpegsForEveryColourSpaceAndCoding) {
  for (const J_COLOR_SPACE space : {JCS_GRAYSCALE, JCS_YCbCr, JCS_RGB}) {
    for (int kind = 0; kind < 8; ++kind) {
      const JpegRecipe recipe{.width = 45,
                              .height = 30,
                              .space = space,
                              .progressive = (kind & 1) != 0,
                              .arithmetic = (kind & 2) != 0,
                              .names_its_colours = (kind & 4) != 0};
      const std::string file = make_jpeg(recipe, random_);
      EXPECT_EQ(jpeg::parse_baseline(file).has_value(), space != JCS_RGB && (kind & 3) == 0);
      EXPECT_TRUE(match_libjpeg(file)) << "space " << space << ", kind " << kind;
    }
  }
}

TEST_F(JpegPixels, SurviveWhatCamerasAndEditorsAdd) {
  const std::string file = make_jpeg({.width = 60, .height = 40, .restart_interval = 3}, random_);
  const WholeImage whole = decode_with_libjpeg(file, 1);
  const size_t scan = file.find("\xff\xda");
  const size_t restart = file.find("\xff\xd1", scan);
  const auto with = [&](size_t at, const std::string& text) {
    return std::string(file).insert(at, text);
  };
  EXPECT_TRUE(match(with(scan, "\xff\xff\xff"), whole)) << "fill bytes before a segment";
  EXPECT_TRUE(match(with(scan, "stray"), whole)) << "stray bytes before a segment";
  EXPECT_TRUE(match(with(restart, "\xff\xff\xff"), whole)) << "fill bytes before a restart";
  EXPECT_TRUE(match(with(restart, std::string(50000, 'x')), whole)) << "stray bytes before one";
  EXPECT_TRUE(match(file + make_jpeg({9, 9}, random_), whole)) << "a second picture";
}

TEST_F(JpegPixels, NeedOnlyTheirOwnSegmentsButEveryRestartMarkerBeforeThem) {
  const std::string file = make_jpeg({.width = 64, .height = 32, .restart_interval = 8}, random_);
  const WholeImage whole = decode_with_libjpeg(file, 1);
  const size_t first = file.find("\xff\xd0", file.find("\xff\xda"));
  const size_t second = file.find("\xff\xd1", first);
  const std::string emptied = file.substr(0, first + 2) + file.substr(second);
  const Rect last_row{0, 31, 64, 1};
  EXPECT_TRUE(
      std::equal(whole.pixels.end() - 64, whole.pixels.end(), read(emptied, last_row).data));
  EXPECT_FAILS(read(emptied, {0, 8, 64, 1}), kInvalidData, "ends early");
  EXPECT_FAILS(read(file.substr(0, first) + file.substr(second), last_row), kInvalidData,
               "a restart marker is missing");
}

TEST_F(JpegPixels, AtAReducedSizeAreNearLibjpegsWhateverTheRegion) {
  for (int round = 0; round < 300; ++round) {
    const std::string file = random_jpeg(random_);
    const int reduction =
        std::min(1 << up_to(3, random_), codec_->open(bytes_of(file)).max_reduction);
    WholeImage whole = decode_with_libjpeg(file, reduction);
    if (const auto frame = jpeg::parse_baseline(file)) {
      const PixelRows rows = read(file, {0, 0, whole.width, whole.height}, reduction);
      double distance = 0;
      for (size_t i = 0; i < whole.pixels.size(); ++i) {
        const Pixel ours = rows.row(i / whole.width)[i % whole.width];
        for (const int shift : {0, 8, 16}) {
          distance += std::abs(uint8_t(ours >> shift) - uint8_t(whole.pixels[i] >> shift));
        }
        whole.pixels[i] = ours;
      }
      // libjpeg interpolates colour that is sparser along one axis only, where a mean is sharper.
      if (frame->blocks_across == frame->blocks_down) {
        ASSERT_LT(distance / 3 / whole.pixels.size(), 1.5) << round;
      }
    }
    ASSERT_TRUE(match(file, whole, reduction)) << round;
  }
}

TEST(Jpeg, DataThatEndsEarlyIsRefusedDespiteAnEndMarker) {
  Random random(2);
  const std::unique_ptr<Codec> codec = make_jpeg_codec();
  Canvas canvas;
  for (int round = 0; round < 100; ++round) {
    std::string file = random_jpeg(random, /*allow_progressive=*/false);
    const size_t data = file.find("\xff\xda") + 14;
    file = file.substr(0, (data + file.size() - 2) / 2 - 1) + "\xff\xd9";
    const auto read_whole = [&] {
      const ImageInfo info = codec->open(bytes_of(file));
      codec->read({0, 0, static_cast<int>(info.width), static_cast<int>(info.height)}, 1, canvas);
    };
    EXPECT_FAILS(read_whole(), kInvalidData, "JPEG") << round;
  }
}

TEST(Jpeg, AFileWithoutTablesGetsNoneFromTheOneBefore) {
  Random random(4);
  const Transform transform{.height = 16, .width = 16};
  Decoder decoder(transform);
  std::vector<std::byte> output(transform.image_bytes());
  std::string file = random_jpeg(random);
  decoder.decode(bytes_of(file), 1, output.data());
  file[file.find("\xff\xdb") + 1] = '\xfe';  // Turns a quantization table into a comment.
  EXPECT_FAILS(decoder.decode(bytes_of(file), 1, output.data()), kInvalidData, "not defined");
}

TEST(Jpeg, ADamagedFileIsDecodedOrRefusedAndLeavesNothingBehind) {
  Random random(3);
  const Transform transform{.height = 16, .width = 16, .max_pixels = 1 << 18};
  Decoder decoder(transform);
  const auto decode = [&](const std::string& file) {
    std::vector<std::byte> output(transform.image_bytes());
    decoder.decode(bytes_of(file), 1, output.data());
    return output;
  };
  int refused = 0;
  for (int round = 0; round < 200; ++round) {
    const std::string file = random_jpeg(random);
    const std::vector<std::byte> expected = decode(file);
    for (int attempt = 0; attempt < 10; ++attempt) {
      std::string damaged = file;
      for (int i = 0; i < 3; ++i)
        damaged[random.below(file.size())] = static_cast<char>(random.next());
      try {
        decode(damaged);
      } catch (const Error& error) {
        ASSERT_EQ(error.kind(), ErrorKind::kInvalidData);
        ++refused;
      }
    }
    ASSERT_TRUE(decode(file) == expected) << round;
  }
  EXPECT_GT(refused, 100);
}

TEST(Jpeg, ABaselineFileTakesNoMemoryOnceTheDecoderIsWarm) {
  Random random(4);
  std::vector<std::string> files;
  const std::string exif = std::string(
                               "\xff\xe1\0\x48"
                               "Exif\0\0",
                               10) +
                           std::string(64, 'x');
  while (files.size() < 30) {
    std::string file = random_jpeg(random).insert(2, exif);
    if (jpeg::parse_baseline(file)) files.push_back(std::move(file));
  }
  const Transform transform{.height = 16, .width = 16, .exif_orientation = true};
  Decoder decoder(transform);
  std::vector<std::byte> output(transform.image_bytes());
  const auto count_allocations = [&] {
    const size_t before = test::allocations_of_this_thread();
    for (const std::string& file : files) decoder.decode(bytes_of(file), 1, output.data());
    return test::allocations_of_this_thread() - before;
  };
  EXPECT_GT(count_allocations(), 0);
  EXPECT_EQ(count_allocations(), 0);
}

}  // namespace
}  // namespace headrace::image
