#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "image/dataset.h"

// A manifest is the line "headrace-manifest VERSION", the dataset's kind, labels and fields, and
// the SHA-256 of all that in hexadecimal. Numbers are little-endian; texts and arrays follow their
// length.
namespace headrace::image {

inline constexpr std::string_view kManifestMagic = "headrace-manifest ";

class ManifestWriter {
 public:
  ManifestWriter(std::string_view kind, const Labels& labels);

  void number(uint64_t value) { content_ += text_of(std::as_bytes(std::span(&value, 1))); }
  void text(std::string_view value) {
    number(value.size());
    content_ += value;
  }
  template <typename T>
    requires std::has_unique_object_representations_v<T>
  void array(const std::vector<T>& values) {
    text(text_of(std::as_bytes(std::span(values))));
  }

  std::string finish() &&;

 private:
  std::string content_;
};

/// Throws kInvalidData for another version and for any damage.
class ManifestReader {
 public:
  explicit ManifestReader(std::string_view manifest);

  std::string_view kind() const { return kind_; }
  Labels take_labels() { return std::move(labels_); }

  uint64_t number();
  std::string_view text() { return take(number()); }
  template <typename T>
  std::vector<T> array() {
    const std::string_view bytes = text();
    std::vector<T> values(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }

  static void check(bool intact);

 private:
  std::string_view take(uint64_t length);

  std::string_view rest_;
  std::string_view kind_;
  Labels labels_;
};

}  // namespace headrace::image
