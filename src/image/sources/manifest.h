#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "image/dataset.h"
#include "image/sources/names.h"

// A manifest is the line "headrace-manifest VERSION", the dataset's kind, labels and samples, and
// the SHA-256 of all that in hexadecimal. Version 2 adds fields, subsets, and labels that are
// floats or rows. Numbers are little-endian; texts and arrays follow their length.
namespace headrace::image {

inline constexpr std::string_view kManifestMagic = "headrace-manifest ";

class ManifestWriter {
 public:
  ManifestWriter(std::string_view kind, const Dataset& dataset);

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

  void texts(const std::vector<std::string>& values);
  /// The first `count` of them.
  void names(const NameList& values, uint64_t count);

  std::string finish() &&;

 private:
  std::string content_;
};

/// Throws kInvalidData for another version and for any damage.
class ManifestReader {
 public:
  explicit ManifestReader(std::string_view manifest);

  std::string_view kind() const { return kind_; }
  uint64_t version() const { return version_; }
  /// How many samples were saved.
  uint64_t size() const { return size_; }
  const std::vector<std::string>& field_names() const { return field_names_; }
  /// Under the options' limit and classes.
  Labels take_labels(const SourceOptions& options);

  uint64_t number();
  std::string_view text() { return take(number()); }
  template <typename T>
  std::vector<T> array() {
    const std::string_view bytes = text();
    std::vector<T> values(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }

  std::vector<std::string> texts();
  /// One for each sample.
  NameList names();

  static void check(bool intact);
  /// A quick test of a manifest's last `kDigestLength` bytes, before all of it is read.
  static void check_end(std::string_view end);
  static constexpr size_t kDigestLength = 64;

 private:
  std::string_view take(uint64_t length);

  std::string_view rest_;
  std::string_view kind_;
  uint64_t version_ = 0;
  uint64_t size_ = 0;
  Labels labels_;
  std::vector<std::string> field_names_;
};

}  // namespace headrace::image
