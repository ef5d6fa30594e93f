#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>

namespace headrace::image {

/// Millions of similar names in little memory: each keeps only what follows its common start with
/// the first, and growing never copies.
class NameList {
 public:
  void push_back(std::string_view name);
  size_t size() const { return entries_.size(); }
  std::string operator[](size_t i) const;
  NameList take(std::span<const uint64_t> indices) const;

 private:
  /// A name ends where the next one starts, or with its chunk.
  struct Entry {
    uint32_t chunk;
    uint16_t offset;
    uint16_t shared;
  };

  std::string first_;
  std::deque<std::string> chunks_;
  std::deque<Entry> entries_;
};

/// In lower case, without the dot.
std::string extension_of(std::string_view name);
/// Includes formats that cannot be decoded, which should fail rather than go missing.
bool has_image_extension(std::string_view name);
/// Whether it ends as a compressed file does.
bool is_compressed(std::string_view name);
/// Whether a part of the path is hidden or an archiver's: ".DS_Store", "._x.jpg", "__MACOSX".
bool is_hidden(std::string_view path);
/// Drops the query of a web address, which may be a signature.
std::string_view without_query(std::string_view url);
/// Whether a table's cell says where it starts, unlike a relative path.
bool is_absolute(std::string_view url);
/// Users' text for a message: printable, short, and without a URL's query.
std::string excerpt(std::string_view text);

}  // namespace headrace::image
