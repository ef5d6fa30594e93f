#include "image/sources/names.h"

#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "base/text.h"

namespace headrace::image {

void NameList::push_back(std::string_view name) {
  constexpr size_t kChunkBytes = 16 * kKiB;
  if (entries_.empty()) first_ = name;
  const size_t shared =
      std::mismatch(name.begin(), name.end(), first_.begin(), first_.end()).first - name.begin();
  name.remove_prefix(shared);
  if (chunks_.empty() || chunks_.back().size() + name.size() > kChunkBytes) {
    chunks_.emplace_back().reserve(kChunkBytes);
  }
  entries_.push_back({static_cast<uint32_t>(chunks_.size() - 1),
                      static_cast<uint32_t>(chunks_.back().size()),
                      static_cast<uint32_t>(name.size()), static_cast<uint32_t>(shared)});
  chunks_.back() += name;
}

std::string NameList::operator[](size_t i) const {
  const Entry& entry = entries_[i];
  std::string name;
  name.reserve(entry.shared + entry.length);
  name.append(first_, 0, entry.shared).append(chunks_[entry.chunk], entry.offset, entry.length);
  return name;
}

std::string extension_of(std::string_view name) {
  const size_t dot = name.find_last_of("./");
  return dot == std::string_view::npos || name[dot] == '/' ? "" : lowercase(name.substr(dot + 1));
}

bool has_image_extension(std::string_view name) {
  static constexpr auto kKnown =
      std::to_array<std::string_view>({"jpg", "jpeg", "png", "webp", "jpe", "jfif", "avif", "bmp",
                                       "gif", "heic", "jxl", "pgm", "ppm", "tif", "tiff"});
  return std::ranges::find(kKnown, extension_of(name)) != kKnown.end();
}

bool is_hidden(std::string_view path) {
  while (true) {
    const std::string_view part = path.substr(0, path.find('/'));
    if ((part.starts_with('.') && part != "." && part != "..") || part == "__MACOSX") return true;
    if (part.size() == path.size()) return false;
    path.remove_prefix(part.size() + 1);
  }
}

std::string_view without_query(std::string_view url) {
  const bool web = url.starts_with("http://") || url.starts_with("https://");
  return web ? url.substr(0, url.find('?')) : url;
}

}  // namespace headrace::image
