#include "image/sources/columns.h"

#include <algorithm>
#include <functional>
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
  if (!given.empty() && std::ranges::count(names, given) == 1) {
    return {static_cast<size_t>(std::ranges::find(names, given) - names.begin())};
  }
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

/// In a table of URLs, those are the images.
const std::string& given_url_column(const SourceOptions& options) {
  return options.url_column.empty() ? options.image_column : options.url_column;
}

}  // namespace

bool has_url_column(const ColumnNames& names, const SourceOptions& options) {
  return !matches(names, given_url_column(options), kUrlNames).empty();
}

bool has_image_column(const ColumnNames& names, const SourceOptions& options) {
  return !matches(names, options.image_column, kImageNames).empty();
}

bool is_label_name(std::string_view name) {
  return std::ranges::count(kLabelNames, plain(name)) > 0;
}

size_t url_column(const ColumnNames& names, const SourceOptions& options) {
  return find(names, given_url_column(options), kUrlNames, "name the right one with url_column");
}

size_t image_column(const ColumnNames& names, const SourceOptions& options) {
  return find(names, options.image_column, kImageNames,
              "name the column of images with image_column, or that of URLs with url_column");
}

std::optional<size_t> label_column(const ColumnNames& names, const SourceOptions& options) {
  if (options.label_column == "none") return std::nullopt;
  if (options.label_column.empty()) {
    ColumnNames usual = names;
    std::erase_if(usual, std::not_fn(is_label_name));
    const auto named = std::ranges::count_if(names, [](auto& name) { return !name.empty(); });
    if (named == 1 || (usual.empty() && !options.fields.empty())) return std::nullopt;
    if (usual.size() > 1 && matches(usual, "", std::span(kLabelNames).first(2)).empty()) {
      fail(ErrorKind::kInvalidData, "the labels could be any of {}; choose with label_column",
           printable(join(usual, ", ").substr(0, 300)));
    }
  }
  return find(names, options.label_column, kLabelNames,
              "name the right one with label_column, or set that to 'none'");
}

std::vector<std::optional<size_t>> field_columns(const ColumnNames& names,
                                                 const SourceOptions& options) {
  std::vector<std::optional<size_t>> columns;
  for (const std::string& field : options.fields) {
    if (is_key_field(field) && std::ranges::count(names, field) == 0) {
      columns.emplace_back();
    } else {
      columns.emplace_back(find(names, field, {}, "name only those in fields"));
    }
  }
  return columns;
}

}  // namespace headrace::image
