#include "image/sources/names.h"

#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "base/text.h"

namespace headrace::image {

void NameList::push_back(std::string_view name) {
  constexpr size_t kChunkBytes = 16 * kKiB;
  if (entries_.empty()) first_ = name;
  const size_t shared = std::min<size_t>(
      std::mismatch(name.begin(), name.end(), first_.begin(), first_.end()).first - name.begin(),
      UINT16_MAX);
  name.remove_prefix(shared);
  if (chunks_.empty() || chunks_.back().size() + name.size() > kChunkBytes) {
    if (!chunks_.empty() && chunks_.back().size() < kChunkBytes * 7 / 8) {
      chunks_.back().shrink_to_fit();
    }
    chunks_.emplace_back().reserve(std::max(kChunkBytes, name.size()));
  }
  entries_.push_back({static_cast<uint32_t>(chunks_.size() - 1),
                      static_cast<uint16_t>(chunks_.back().size()), static_cast<uint16_t>(shared)});
  chunks_.back() += name;
}

std::string NameList::operator[](size_t i) const {
  const Entry& entry = entries_[i];
  const std::string& chunk = chunks_[entry.chunk];
  const bool followed = i + 1 < size() && entries_[i + 1].chunk == entry.chunk;
  const size_t length = (followed ? entries_[i + 1].offset : chunk.size()) - entry.offset;
  std::string name;
  name.reserve(entry.shared + length);
  name.append(first_, 0, entry.shared).append(chunk, entry.offset, length);
  return name;
}

NameList NameList::take(std::span<const uint64_t> indices) const {
  NameList taken;
  for (const uint64_t index : indices) taken.push_back((*this)[index]);
  return taken;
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

bool is_compressed(std::string_view name) {
  static constexpr auto kKnown =
      std::to_array<std::string_view>({"gz", "tgz", "zst", "zip", "bz2", "xz", "lz4", "7z"});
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

bool is_absolute(std::string_view url) {
  return url.starts_with('/') || url.find("://") != std::string_view::npos;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 120;
  text = text.substr(0, text.find('?', text.find("://")));
  return printable(text.substr(0, kLongest)) + (text.size() > kLongest ? "..." : "");
}

}  // namespace headrace::image
