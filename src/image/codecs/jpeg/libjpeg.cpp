#include "image/codecs/jpeg/libjpeg.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

// libjpeg's headers need <cstdio> first, and then this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "base/error.h"
#include "image/codecs/jpeg/markers.h"

namespace headrace::image::jpeg {
namespace {

/// Each scan of a progressive file is a pass over the image, however few bytes it has.
constexpr int kMaxScans = 256;

/// Unwinds through libjpeg's frames, which hold nothing that `jpeg_destroy` does not free.
[[noreturn]] void throw_error(j_common_ptr info) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  info->err->format_message(info, message.data());
  fail(ErrorKind::kInvalidData, "not a valid JPEG file: {}", message.data());
}

/// After these warnings libjpeg would make pixels up. The rest, such as stray bytes, are harmless.
void check_warning(j_common_ptr info, int /*level*/) {
  const int code = info->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
      code == JWRN_MUST_RESYNC) {
    throw_error(info);
  }
}

void check_scans(j_common_ptr info) {
  if (reinterpret_cast<j_decompress_ptr>(info)->input_scan_number > kMaxScans) {
    fail(ErrorKind::kInvalidData, "a JPEG file with more than the limit of {} scans", kMaxScans);
  }
}

/// Inks are stored inverted, as Adobe's programs write them.
void cmyk_to_rgb(Pixel* pixels, size_t count) {
  auto* ink = reinterpret_cast<uint8_t*>(pixels);
  for (size_t i = 0; i < count; ++i, ink += sizeof(Pixel)) {
    for (int c = 0; c < 3; ++c) ink[c] = (ink[c] * ink[3] + 127) / 255;
  }
}

class LibjpegCodec final : public Codec {
 public:
  LibjpegCodec() {
    info_.err = jpeg_std_error(&errors_);
    errors_.error_exit = throw_error;
    errors_.emit_message = check_warning;
    // Once, and on the caller's thread, since it reads the live environment.
    jpeg_create_decompress(&info_);
    info_.client_data = this;
    info_.progress = &progress_;
    jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(""), 1);
    jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xffff);
    // From here on, tables too are freed with their image.
    allocate_ = std::exchange(info_.mem->alloc_small, [](j_common_ptr info, int, size_t size) {
      return static_cast<LibjpegCodec*>(info->client_data)->allocate_(info, JPOOL_IMAGE, size);
    });
    unused_ = info_;
  }
  ~LibjpegCodec() override { jpeg_destroy_decompress(&info_); }

  ImageInfo open(Bytes file) override {
    jpeg_abort_decompress(&info_);
    info_ = unused_;  // Or one file would lend its tables to the next that lacks them.
    jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_read_header(&info_, TRUE);
    require_end_marker(unread());
    // When it both scales and crops, libjpeg gets sparser colour than 4:2:0 wrong.
    const bool scalable = info_.max_h_samp_factor <= 2 && info_.max_v_samp_factor <= 2;
    return {info_.image_width, info_.image_height, scalable ? DCTSIZE : 1};
  }

  void read_metadata(Metadata& found) override {
    for (auto* marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      add_metadata(text_of(std::as_bytes(std::span(marker->data, marker->data_length))), found);
    }
  }

  PixelRows read(const Rect& region, int reduction, Canvas& canvas) override {
    const bool inks = info_.jpeg_color_space == JCS_CMYK || info_.jpeg_color_space == JCS_YCCK;
    info_.out_color_space = inks ? JCS_CMYK : JCS_EXT_RGBX;
    info_.scale_denom = reduction;
    jpeg_start_decompress(&info_);

    // Subsampled colour is interpolated from its neighbours, which must be decoded too.
    const int margin = info_.max_h_samp_factor > 1 ? 2 * info_.max_h_samp_factor : 0;
    JDIMENSION left = std::max(region.x - margin, 0);
    JDIMENSION width =
        std::min<JDIMENSION>(region.x + region.width + margin, info_.output_width) - left;
    jpeg_crop_scanline(&info_, &left, &width);
    jpeg_skip_scanlines(&info_, region.y);

    const PixelRows rows = canvas.reset(round_up<size_t>(width, kMaxLanes), region.height);
    read_rows(rows, region.height);
    if (inks) cmyk_to_rgb(rows.data, rows.stride * region.height);
    return rows.from(region.x - left, 0);
  }

 private:
  std::string_view unread() const {
    return {reinterpret_cast<const char*>(info_.src->next_input_byte), info_.src->bytes_in_buffer};
  }

  void read_rows(PixelRows rows, size_t height) {
    std::array<JSAMPROW, 2 * DCTSIZE> pointers{};
    for (size_t y = 0; y < height;) {
      const size_t count = std::min(pointers.size(), height - y);
      for (size_t i = 0; i < count; ++i) pointers[i] = reinterpret_cast<JSAMPROW>(rows.row(y + i));
      const size_t done = jpeg_read_scanlines(&info_, pointers.data(), count);
      if (done == 0) fail(ErrorKind::kInvalidData, "the JPEG file lacks rows; is it cut off?");
      y += done;
    }
  }

  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = check_scans};
  jpeg_decompress_struct info_{};
  jpeg_decompress_struct unused_{};  ///< `info_` before any file.
  decltype(jpeg_memory_mgr::alloc_small) allocate_ = nullptr;
};

}  // namespace

// Setting up for any image makes libjpeg choose the thread's SIMD functions.
void prepare_thread_for_libjpeg() {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{.err = jpeg_std_error(&errors)};
  errors.error_exit = throw_error;
  jpeg_create_compress(&info);
  std::array<unsigned char, 1024> headers{};
  unsigned char* start = headers.data();
  unsigned long size = headers.size();
  jpeg_mem_dest(&info, &start, &size);
  info.image_width = info.image_height = info.input_components = 1;
  info.in_color_space = JCS_GRAYSCALE;
  jpeg_set_defaults(&info);
  jpeg_start_compress(&info, TRUE);
  jpeg_destroy_compress(&info);
}

std::unique_ptr<Codec> make_libjpeg_codec() { return std::make_unique<LibjpegCodec>(); }

}  // namespace headrace::image::jpeg
