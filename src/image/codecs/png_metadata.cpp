#include "image/codecs/png_metadata.h"

#include <libdeflate.h>

#include <charconv>
#include <memory>
#include <new>

#include "base/buffer.h"

namespace headrace::image {
namespace {

/// Pillow's limit for one compressed text.
constexpr size_t kMaxInflatedText = kMiB;

/// Removes and returns what comes before `separator`, and drops that too.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

struct PngText {
  std::string_view stored;
  bool compressed = false;

  /// `rest` follows the keyword of a chunk of this type.
  static PngText of(std::string_view type, std::string_view rest) {
    if (type == "tEXt" || rest.size() < 2) return {rest};
    if (type == "zTXt") return {rest.substr(1), true};
    const bool compressed = rest[0] != 0;
    rest.remove_prefix(2);
    take_until(rest, '\0');  // The language.
    take_until(rest, '\0');  // The keyword in that language.
    return {rest, compressed};
  }

  /// Empty if it is damaged or too long.
  std::string content() const {
    if (!compressed) return std::string(stored);
    const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)>
        inflater(libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
    if (!inflater) throw std::bad_alloc();
    const Buffer text(kMaxInflatedText);
    size_t length = 0;
    const auto result = libdeflate_zlib_decompress(inflater.get(), stored.data(), stored.size(),
                                                   text.data(), text.size(), &length);
    return std::string(text_of(text.bytes().first(result == LIBDEFLATE_SUCCESS ? length : 0)));
  }
};

/// ImageMagick's form: an empty line, a name, a length, and then lines of hexadecimal.
std::string bytes_of_profile(std::string_view profile) {
  for (int line = 0; line < 3; ++line) take_until(profile, '\n');
  std::string digits(profile);
  std::erase_if(digits, [](char c) { return c <= ' '; });
  std::string bytes;
  for (size_t at = 0; at + 2 <= digits.size(); at += 2) {
    uint8_t byte = 0;
    std::from_chars(&digits[at], &digits[at + 2], byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace

Metadata png_metadata(std::string_view file) {
  constexpr size_t kSignatureBytes = 8;
  constexpr size_t kFrameBytes = 12;  // A chunk's length, type and CRC.
  PngText exif;
  PngText profile;
  PngText xmp;
  for (size_t at = kSignatureBytes; at + kFrameBytes <= file.size();) {
    size_t length = 0;
    for (const char byte : file.substr(at, 4)) length = length << 8 | static_cast<uint8_t>(byte);
    const std::string_view type = file.substr(at + 4, 4);
    std::string_view content = file.substr(at + 8, length);
    at += kFrameBytes + length;
    if (type == "IEND") break;
    if (type == "eXIf") exif = {content};
    if (type != "tEXt" && type != "zTXt" && type != "iTXt") continue;
    const std::string_view keyword = take_until(content, '\0');
    if (keyword == "exif") exif = PngText::of(type, content);
    if (keyword == "Raw profile type exif") profile = PngText::of(type, content);
    if (keyword == "XML:com.adobe.xmp") xmp = PngText::of(type, content);
  }
  return {exif.stored.empty() ? bytes_of_profile(profile.content()) : exif.content(),
          xmp.content()};
}

}  // namespace headrace::image
