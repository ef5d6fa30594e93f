#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <string>

#include "base/error.h"
#include "image/codecs/codec.h"

namespace headrace::image {
namespace {

constexpr size_t kBmpFileHeader = 14;
constexpr size_t kBmpOs2Header = 12;
constexpr size_t kBmpPlainHeader = 40;
constexpr size_t kBmpColors = 256;
constexpr size_t kBmpMaskBytes = 12;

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

using BmpMasks = std::array<uint32_t, 3>;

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
    const size_t tables_end = bits_ <= 8 ? read_palette() : read_masks();
    // Some writers leave the offset out, or forget the palette in it.
    const size_t stated = bmp_number(file_, 10, 4);
    const size_t offset = stated <= kBmpFileHeader + header_ ? tables_end : stated;
    std::string_view pixels = file_.substr(std::min(offset, file_.size()));
    std::string expanded;
    if (has_runs()) {
      expanded = expand_runs(pixels, width_, height_, compression_ == kBmpRuns4);
      pixels = expanded;
    }
    const size_t bits = has_runs() ? 8 : bits_;
    const size_t stride = bmp_row_bytes(width_, bits);
    // The last row may lack its padding.
    pixels = bmp_part(pixels, 0, stride * (height_ - 1) + ceil_div<size_t>(width_ * bits, 8));

    const PixelRows rows = canvas.reset(region.width, region.height);
    for (int y = 0; y < region.height; ++y) {
      const size_t stored = signed_height_ < 0 ? region.y + y : height_ - 1 - region.y - y;
      const auto* row = reinterpret_cast<const uint8_t*>(pixels.data()) + stored * stride;
      for (int x = 0; x < region.width; ++x) rows.row(y)[x] = pixel(row, region.x + x, bits);
    }
    return rows;
  }

 private:
  bool has_runs() const { return compression_ == kBmpRuns8 || compression_ == kBmpRuns4; }

  /// Returns where the palette ends. Colours past it are black.
  size_t read_palette() {
    const size_t start = kBmpFileHeader + header_;
    const size_t entry = header_ == kBmpOs2Header ? 3 : 4;
    const size_t count = std::min<size_t>(colors_ > 0 ? colors_ : 1U << bits_, kBmpColors);
    palette_ = {};
    for (size_t i = 0; i < count; ++i) {
      palette_[i] = __builtin_bswap32(bmp_number(file_, start + i * entry, 3)) >> 8;
    }
    return start + count * entry;
  }

  /// Returns where the masks end.
  size_t read_masks() {
    const size_t header_end = kBmpFileHeader + header_;
    masks_ = bits_ == 16 ? BmpMasks{0x7C00, 0x3E0, 0x1F} : BmpMasks{0xFF0000, 0xFF00, 0xFF};
    if (compression_ != kBmpMasks || bits_ == 24) return header_end;
    BmpMasks stated{};
    const std::string_view table = bmp_part(file_, kBmpFileHeader + kBmpPlainHeader, kBmpMaskBytes);
    std::memcpy(stated.data(), table.data(), kBmpMaskBytes);
    if (stated != BmpMasks{}) masks_ = stated;
    if (std::ranges::count(masks_, 0U) > 0) fail_bmp("a colour has no bits");
    return header_end + (header_ == kBmpPlainHeader ? kBmpMaskBytes : 0);
  }

  Pixel pixel(const uint8_t* row, size_t x, size_t bits) const {
    const uint8_t* at = row + x * bits / 8;
    if (bits <= 8) return palette_[(*at >> (8 - bits - x * bits % 8)) & ((1U << bits) - 1)];
    if (bits == 24) return at[2] | at[1] << 8 | at[0] << 16;
    uint32_t value = 0;
    std::memcpy(&value, at, bits / 8);
    Pixel result = 0;
    for (size_t c = 0; c < masks_.size(); ++c) {
      result |= static_cast<Pixel>(uint64_t{value & masks_[c]} * 255 / masks_[c]) << 8 * c;
    }
    return result;
  }

  std::string_view file_;
  uint32_t header_ = 0;
  uint32_t width_ = 0;
  uint32_t height_ = 0;
  int32_t signed_height_ = 0;  ///< Negative if the top row comes first.
  uint32_t bits_ = 0;
  uint32_t compression_ = 0;
  uint32_t colors_ = 0;
  std::array<Pixel, kBmpColors> palette_{};
  BmpMasks masks_{};  ///< Of red, green and blue.
};

}  // namespace

std::unique_ptr<Codec> make_bmp_codec() { return std::make_unique<BmpCodec>(); }

}  // namespace headrace::image
