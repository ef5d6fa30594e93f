#include <stb_image.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <string>

#include "base/error.h"
#include "image/codecs/codec.h"

// stb_image takes a cut file for a whole one, misreads short palettes and gaps before the pixels,
// and knows no run lengths. So each file is checked here, and handed over in the plainest form.
namespace headrace::image {
namespace {

constexpr size_t kBmpFileHeader = 14;
constexpr size_t kBmpOs2Header = 12;
constexpr size_t kBmpPlainHeader = 40;
constexpr size_t kBmpColors = 256;

enum BmpCompression : uint8_t { kBmpRaw, kBmpRuns8, kBmpRuns4, kBmpMasks };

[[noreturn]] void fail_bmp(std::string_view cause) {
  fail(ErrorKind::kInvalidData, "not a valid BMP file: {}", cause);
}

std::string_view bmp_part(std::string_view file, size_t at, size_t length) {
  if (at > file.size() || length > file.size() - at) fail_bmp("it ends early; is it cut off?");
  return file.substr(at, length);
}

uint32_t bmp_number(std::string_view file, size_t at, size_t length) {
  uint32_t value = 0;
  std::memcpy(&value, bmp_part(file, at, length).data(), length);
  return value;
}

size_t bmp_row_bytes(size_t width, size_t bits) { return ceil_div<size_t>(width * bits, 32) * 4; }

/// Rows of one byte for each pixel. Pixels that the runs skip have the first colour.
std::string expand_runs(std::string_view runs, size_t width, size_t height, bool nibbles) {
  const size_t stride = bmp_row_bytes(width, 8);
  std::string pixels(stride * height, 0);
  size_t at = 0;
  size_t x = 0;
  size_t y = 0;
  const auto next = [&] { return bmp_number(runs, at++, 1); };
  const auto put = [&](uint32_t byte, size_t i) {
    if (nibbles) byte = i % 2 == 0 ? byte >> 4 : byte & 15;
    if (x < width) pixels[y * stride + x++] = static_cast<char>(byte);
  };
  while (y < height && (y + 1 < height || x < width)) {
    const uint32_t count = next();
    const uint32_t code = next();
    if (count > 0) {
      for (size_t i = 0; i < count && x < width; ++i) put(code, i);
    } else if (code == 0) {  // The end of a row.
      x = 0;
      ++y;
    } else if (code == 1) {  // The end of the image.
      break;
    } else if (code == 2) {  // A jump.
      x += next();
      y += next();
    } else {  // That many literal pixels.
      const size_t in_byte = nibbles ? 2 : 1;
      for (size_t i = 0; i < code; ++i) put(bmp_number(runs, at + i / in_byte, 1), i);
      at += round_up<size_t>(ceil_div<size_t>(code, in_byte), 2);
    }
  }
  return pixels;
}

class BmpCodec final : public Codec {
 public:
  ImageInfo open(Bytes file) override {
    file_ = text_of(file);
    header_ = bmp_number(file_, kBmpFileHeader, 4);
    const bool os2 = header_ == kBmpOs2Header;
    if (!os2 && header_ < kBmpPlainHeader) fail_bmp("its header is of an unknown kind");
    width_ = bmp_number(file_, 18, os2 ? 2 : 4);
    signed_height_ =
        static_cast<int32_t>(os2 ? bmp_number(file_, 20, 2) : bmp_number(file_, 22, 4));
    height_ = static_cast<uint32_t>(std::abs(int64_t{signed_height_}));
    bits_ = bmp_number(file_, os2 ? 24 : 28, 2);
    compression_ = os2 ? 0 : bmp_number(file_, 30, 4);
    colors_ = os2 ? 0 : bmp_number(file_, 46, 4);
    const bool known = bits_ == 1 || bits_ == 4 || (bits_ % 8 == 0 && bits_ >= 8 && bits_ <= 32);
    if (!known || compression_ > kBmpMasks || (has_runs() && bits_ > 8)) {
      fail_bmp("its depth or compression is of an unknown kind; convert it");
    }
    return {width_, height_};
  }

  PixelRows read(const Rect& region, int /*reduction*/, Canvas& canvas) override {
    const std::string plain = plain_file();
    if (plain.size() > INT_MAX) fail_bmp("it is past the limit of 2 GiB");
    int width = 0;
    int height = 0;
    const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> decoded(
        stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(plain.data()),
                              static_cast<int>(plain.size()), &width, &height, nullptr,
                              sizeof(Pixel)),
        stbi_image_free);
    if (!decoded) fail_bmp(stbi_failure_reason());
    const PixelRows whole{reinterpret_cast<Pixel*>(decoded.get()), width_};
    const PixelRows rows = canvas.reset(region.width, region.height);
    for (int y = 0; y < region.height; ++y) {
      std::copy_n(whole.row(region.y + y) + region.x, region.width, rows.row(y));
    }
    return rows;
  }

 private:
  bool has_runs() const { return compression_ == kBmpRuns8 || compression_ == kBmpRuns4; }

  std::string plain_file() const {
    const size_t header_end = kBmpFileHeader + header_;
    size_t tables_end = header_end;
    std::string tables;
    constexpr size_t kMaskBytes = 12;
    if (bits_ <= 8) {
      const size_t entry = header_ == kBmpOs2Header ? 3 : 4;
      const size_t count = std::min<size_t>(colors_ > 0 ? colors_ : 1U << bits_, kBmpColors);
      tables.resize(4 * kBmpColors);
      for (size_t i = 0; i < count; ++i) {
        bmp_part(file_, header_end + i * entry, 3).copy(&tables[4 * i], 3);
      }
      tables_end += count * entry;
    } else if (compression_ == kBmpMasks && bits_ != 24) {
      tables = bmp_part(file_, kBmpFileHeader + kBmpPlainHeader, kMaskBytes);
      if (tables == std::string(kMaskBytes, 0)) tables.clear();
      if (header_ == kBmpPlainHeader) tables_end += kMaskBytes;
    }
    // Some writers leave the offset out, or forget the palette in it.
    const size_t stated = bmp_number(file_, 10, 4);
    const size_t offset = stated <= header_end ? tables_end : stated;
    const std::string_view rest = file_.substr(std::min(offset, file_.size()));

    const size_t bits = has_runs() ? 8 : bits_;
    std::string plain = "BM";
    const auto add = [&](size_t value, size_t length) {
      plain.append(reinterpret_cast<const char*>(&value), length);
    };
    add(0, 8);
    add(kBmpFileHeader + kBmpPlainHeader + tables.size(), 4);
    add(kBmpPlainHeader, 4);
    add(width_, 4);
    add(static_cast<uint32_t>(signed_height_), 4);
    add(1, 2);
    add(bits, 2);
    add(tables.size() == kMaskBytes ? kBmpMasks : kBmpRaw, 4);
    plain.resize(kBmpFileHeader + kBmpPlainHeader);
    plain += tables;
    if (has_runs()) return plain += expand_runs(rest, width_, height_, compression_ == kBmpRuns4);
    // The last row may lack its padding.
    const size_t above = bmp_row_bytes(width_, bits) * (height_ - 1);
    return plain += bmp_part(rest, 0, above + ceil_div<size_t>(width_ * bits, 8));
  }

  std::string_view file_;
  uint32_t header_ = 0;
  uint32_t width_ = 0;
  uint32_t height_ = 0;
  int32_t signed_height_ = 0;  ///< Negative if the top row comes first.
  uint32_t bits_ = 0;
  uint32_t compression_ = 0;
  uint32_t colors_ = 0;
};

}  // namespace

std::unique_ptr<Codec> make_bmp_codec() { return std::make_unique<BmpCodec>(); }

}  // namespace headrace::image
