#include "image/sources/manifest.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"

namespace headrace::image {
namespace {

constexpr std::string_view kVersion = "1";
constexpr size_t kDigestLength = 64;

}  // namespace

ManifestWriter::ManifestWriter(std::string_view kind, const Labels& labels)
    : content_(fmt::format("{}{}\n", kManifestMagic, kVersion)) {
  text(kind);
  array(labels.values);
  number(labels.classes.size());
  for (const std::string& name : labels.classes) text(name);
}

std::string ManifestWriter::finish() && {
  content_ += sha256_hex(bytes_of(content_));
  return std::move(content_);
}

ManifestReader::ManifestReader(std::string_view manifest) : rest_(manifest) {
  check(take(kManifestMagic.size()) == kManifestMagic);
  const std::string_view version = take(rest_.find('\n'));
  if (version != kVersion) {
    fail(ErrorKind::kInvalidData, "a manifest of version '{}', not {}; list the dataset again",
         printable(version.substr(0, 16)), kVersion);
  }
  take(1);
  check(rest_.size() >= kDigestLength);
  const size_t body = manifest.size() - kDigestLength;
  check(sha256_hex(bytes_of(manifest.substr(0, body))) == manifest.substr(body));
  kind_ = text();
  labels_.values = array<int64_t>();
  for (uint64_t left = number(); left > 0; --left) labels_.classes.emplace_back(text());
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
