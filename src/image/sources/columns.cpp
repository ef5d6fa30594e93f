#include "image/sources/columns.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace headrace::image {
namespace {

// In order of preference, as `plain` spells them.
constexpr std::string_view kUrlNames[] = {"url",   "imageurl", "s3url",     "uri",
                                          "s3uri", "path",     "imagepath", "filepath",
                                          "link",  "file",     "filename",  "image"};
constexpr std::string_view kImageNames[] = {"image", "img", "jpg", "jpeg", "png", "webp", "bytes"};
constexpr std::string_view kLabelNames[] = {"label",   "labels", "class",    "classname",
                                            "classid", "cls",    "category", "target"};

std::string plain(std::string_view name) {
  std::string result = lowercase(trim(name));
  std::erase_if(result, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return result;
}

std::vector<size_t> matches(const ColumnNames& names, const std::string& given,
                            std::span<const std::string_view> usual) {
  const std::string wanted = plain(given);
  const std::string_view only[] = {wanted};
  std::vector<size_t> found;
  for (const std::string_view candidate : given.empty() ? usual : only) {
    for (size_t i = 0; i < names.size(); ++i) {
      if (plain(names[i]) == candidate) found.push_back(i);
    }
    if (!found.empty()) break;
  }
  return found;
}

size_t find(const ColumnNames& names, const std::string& given,
            std::span<const std::string_view> usual, std::string_view remedy) {
  const std::vector<size_t> found = matches(names, given, usual);
  if (found.size() == 1) return found.front();
  if (!found.empty()) {
    fail(ErrorKind::kInvalidData, "several columns are named '{}'; rename all but one",
         printable(names[found.front()]));
  }
  fail(ErrorKind::kInvalidData, "no column '{}' among {}; {}",
       printable(given.empty() ? usual.front() : given),
       printable(join(names, ", ").substr(0, 300)), remedy);
}

}  // namespace

bool has_url_column(const ColumnNames& names, const SourceOptions& options) {
  return !matches(names, options.url_column, kUrlNames).empty();
}

size_t url_column(const ColumnNames& names, const SourceOptions& options) {
  return find(names, options.url_column, kUrlNames, "name the right one with url_column");
}

size_t image_column(const ColumnNames& names, const SourceOptions& options) {
  return find(names, options.image_column, kImageNames,
              "name the right one with image_column, or pass a table of URLs as an Arrow table");
}

std::optional<size_t> label_column(const ColumnNames& names, const SourceOptions& options) {
  const auto named = std::ranges::count_if(names, [](auto& name) { return !name.empty(); });
  if (options.label_column == "none" || (options.label_column.empty() && named == 1)) {
    return std::nullopt;
  }
  return find(names, options.label_column, kLabelNames,
              "name the right one with label_column, or set that to 'none'");
}

}  // namespace headrace::image
