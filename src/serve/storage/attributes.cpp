#include "serve/storage/attributes.h"

#include <fmt/format.h>
#include <sys/xattr.h>

#include <array>

#include "base/text.h"
#include "store/http/message.h"
#include "store/remote/checksum_text.h"

namespace headrace::serve {
namespace {

/// Holds "GENERATION&CRC32C=VALUE&.NAME=VALUE...", where a dot marks the client's metadata.
constexpr const char* kExtendedAttribute = "user.headrace";
constexpr size_t kMaxExtendedAttributeBytes = 4 * kKiB;

std::string encode_attributes(uint64_t generation, const Attributes& attributes) {
  std::string text = std::to_string(generation);
  const auto add = [&](const Checksum& checksum) {
    text += fmt::format("&{}={}", name_of(checksum.kind), checksum.value);
  };
  if (attributes.checksums) add(attributes.checksums->crc32c);
  if (attributes.checksums && attributes.checksums->other) add(*attributes.checksums->other);
  for (const auto& [name, value] : attributes.metadata) {
    text += fmt::format("&.{}={}", http::percent_encode(name), http::percent_encode(value));
  }
  return text;
}

Attributes decode_attributes(uint64_t generation, std::string_view text) {
  const std::vector<std::string> items = split(text, '&');
  Attributes attributes;
  if (items.empty() || http::parse_unsigned(items.front()) != generation) return attributes;
  for (const std::string_view item : items) {
    const std::string_view name = item.substr(0, item.find('='));
    const std::string_view value = item.substr(item.find('=') + 1);
    if (name.starts_with('.')) {
      attributes.metadata[http::percent_decode(name.substr(1))] = http::percent_decode(value);
    }
    for (const CrcKind kind : remote::kCrcKinds) {
      if (name != name_of(kind)) continue;
      const Checksum checksum{kind, http::parse_unsigned(value).value_or(0)};
      if (kind == CrcKind::kCrc32c) {
        attributes.checksums = {checksum};
      } else if (attributes.checksums) {
        attributes.checksums->other = checksum;
      }
    }
  }
  return attributes;
}

}  // namespace

void Checksums::add(Bytes bytes) {
  crc32c.add(bytes);
  if (other) other->add(bytes);
}

void Checksums::append(const Checksums& next, uint64_t size) {
  crc32c.append(next.crc32c.value, size);
  if (other && next.other && other->kind == next.other->kind) {
    other->append(next.other->value, size);
  } else {
    other.reset();
  }
}

void AttributeKeeper::set(int file, uint64_t generation, const Attributes& attributes) {
  const std::string text = encode_attributes(generation, attributes);
  if (text.size() <= kMaxExtendedAttributeBytes &&
      fsetxattr(file, kExtendedAttribute, text.data(), text.size(), 0) == 0) {
    return;
  }
  const std::lock_guard lock(mutex_);
  in_memory_[generation] = attributes;
}

Attributes AttributeKeeper::get(int file, uint64_t generation) const {
  std::array<char, kMaxExtendedAttributeBytes> text{};
  const ssize_t size = fgetxattr(file, kExtendedAttribute, text.data(), text.size());
  if (size > 0) return decode_attributes(generation, {text.data(), static_cast<size_t>(size)});
  const std::lock_guard lock(mutex_);
  const auto found = in_memory_.find(generation);
  return found == in_memory_.end() ? Attributes() : found->second;
}

void AttributeKeeper::forget(uint64_t generation) {
  const std::lock_guard lock(mutex_);
  in_memory_.erase(generation);
}

}  // namespace headrace::serve
