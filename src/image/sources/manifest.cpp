#include "image/sources/manifest.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"
#include "image/sources/labels.h"

namespace headrace::image {

ManifestWriter::ManifestWriter(std::string_view kind, const Dataset& dataset)
    : content_(fmt::format("{}2\n", kManifestMagic)) {
  const Labels& labels = dataset.labels();
  text(kind);
  array(labels.values);
  texts(labels.classes);
  number(labels.floats ? 1 : 0);
  number(labels.width);
  texts(dataset.field_names());
}

void ManifestWriter::texts(const std::vector<std::string>& values) {
  number(values.size());
  for (const std::string& value : values) text(value);
}

void ManifestWriter::names(const NameList& values, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) text(values[i]);
}

std::string ManifestWriter::finish() && {
  content_ += sha256_hex(bytes_of(content_));
  return std::move(content_);
}

ManifestReader::ManifestReader(std::string_view manifest) : rest_(manifest) {
  check(take(kManifestMagic.size()) == kManifestMagic);
  const std::string_view version = take(rest_.find('\n'));
  if (version != "1" && version != "2") {
    fail(ErrorKind::kInvalidData,
         "a manifest of version '{}', not 1 or 2; upgrade Headrace, or list the dataset again",
         printable(version.substr(0, 16)));
  }
  version_ = version[0] - '0';
  take(1);
  check(rest_.size() >= kDigestLength);
  const size_t body = manifest.size() - kDigestLength;
  check(sha256_hex(bytes_of(manifest.substr(0, body))) == manifest.substr(body));
  kind_ = text();
  labels_.values = array<int64_t>();
  labels_.classes = texts();
  if (version_ >= 2) {
    labels_.floats = number() != 0;
    labels_.width = number();
    field_names_ = texts();
  }
  size_ = labels_.size();
  check(size_ > 0 && size_ * labels_.stride() == labels_.values.size());
}

Labels ManifestReader::take_labels(const SourceOptions& options) {
  if (!options.classes.empty()) renumber(labels_, options.classes);
  keep_first(labels_, options.limit);
  return std::move(labels_);
}

std::vector<std::string> ManifestReader::texts() {
  std::vector<std::string> values;
  for (uint64_t left = number(); left > 0; --left) values.emplace_back(text());
  return values;
}

NameList ManifestReader::names() {
  NameList values;
  while (values.size() < size_) values.push_back(text());
  return values;
}

void ManifestReader::check_end(std::string_view end) {
  check(end.find_first_not_of("0123456789abcdef") == std::string_view::npos);
}

uint64_t ManifestReader::number() {
  uint64_t value = 0;
  std::memcpy(&value, take(sizeof value).data(), sizeof value);
  return value;
}

void ManifestReader::check(bool intact) {
  if (!intact) {
    fail(ErrorKind::kInvalidData, "the manifest is cut off or damaged; list the dataset again");
  }
}

std::string_view ManifestReader::take(uint64_t length) {
  check(length <= rest_.size());
  const std::string_view taken = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return taken;
}

}  // namespace headrace::image
