#include <gtest/gtest.h>

#include <cstdio>

// libjpeg's headers need <cstdio> first, and then this order.
// clang-format off
#include <jpeglib.h>
// clang-format on

#include "base/random.h"
#include "image/codecs/codec.h"
#include "image/decoder.h"
#include "support/errors.h"

namespace headrace::image {
namespace {

/// Noise of some strength, under random settings of libjpeg's encoder.
std::string random_jpeg(Random& random, bool allow_progressive = true) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&info);
  unsigned char* data = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &data, &size);
  info.image_width = 1 + random.below(150);
  info.image_height = 1 + random.below(100);
  info.input_components = 3;
  info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  if (random.below(6) == 0) jpeg_set_colorspace(&info, JCS_GRAYSCALE);
  jpeg_set_quality(&info, std::min(10 + static_cast<int>(random.below(120)), 100), TRUE);
  info.comp_info[0].h_samp_factor = 1 << random.below(3);
  info.comp_info[0].v_samp_factor = 1 << random.below(2);
  info.optimize_coding = static_cast<boolean>(random.below(2));
  info.restart_interval = random.below(3) == 0 ? 1 + random.below(9) : 0;
  if (allow_progressive && random.below(10) == 0) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  const uint64_t strength = 2 << random.below(8);
  std::vector<JSAMPLE> row(3 * size_t{info.image_width});
  while (info.next_scanline < info.image_height) {
    for (size_t i = 0; i < row.size(); ++i) row[i] = i / 4 + i % 3 * 50 + random.below(strength);
    JSAMPROW rows = row.data();
    jpeg_write_scanlines(&info, &rows, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(reinterpret_cast<char*>(data), size);
  std::free(data);
  return file;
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

TEST(Jpeg, AnyRegionHasThePixelsThatLibjpegGivesForTheWholeFile) {
  Random random(1);
  const std::unique_ptr<Codec> codec = make_jpeg_codec();
  Canvas canvas;
  for (int round = 0; round < 1000; ++round) {
    const std::string file = random_jpeg(random);
    const ImageInfo info = codec->open(bytes_of(file));
    const int reduction = std::min(round % 4 == 0 ? 1 << random.below(4) : 1, info.max_reduction);
    const WholeImage whole = decode_with_libjpeg(file, reduction);
    Rect region;
    region.width = 1 + static_cast<int>(random.below(whole.width));
    region.height = 1 + static_cast<int>(random.below(whole.height));
    region.x = static_cast<int>(random.below(whole.width - region.width + 1));
    region.y = static_cast<int>(random.below(whole.height - region.height + 1));
    const PixelRows rows = codec->read(region, reduction, canvas);
    for (int y = 0; y < region.height; ++y) {
      const Pixel* expected = &whole.pixels[(region.y + y) * whole.width + region.x];
      ASSERT_TRUE(std::equal(expected, expected + region.width, rows.row(y)))
          << "round " << round << ", row " << y;
    }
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

}  // namespace
}  // namespace headrace::image
