#include "serve/protocol/call.h"

#include <algorithm>
#include <memory>

#include "base/text.h"
#include "store/remote/checksum_text.h"

namespace headrace::serve {
namespace {

constexpr uint64_t kMaxPageEntries = 1000;

bool matches(std::string_view condition, const std::optional<ObjectStatus>& object) {
  if (!object) return false;
  // Some clients leave the quotes out.
  const std::string etag = etag_of(*object);
  return condition == "*" || condition.find(etag.substr(1, etag.size() - 2)) != std::string::npos;
}

void check_conditions(const Request& request, const std::optional<ObjectStatus>& object) {
  const uint64_t generation = object ? object->generation : 0;
  std::optional<uint64_t> required = request.number("ifGenerationMatch");
  if (!required) required = http::parse_unsigned(request.header("x-goog-if-generation-match"));
  const std::string_view if_match = request.header("if-match");
  if ((!if_match.empty() && !matches(if_match, object)) || (required && *required != generation)) {
    throw Refusal(412, "PreconditionFailed", "the object is not the version that was asked for");
  }
  const std::string_view if_none_match = request.header("if-none-match");
  if ((!if_none_match.empty() && matches(if_none_match, object)) ||
      request.number("ifGenerationNotMatch") == generation) {
    if (request.method == "GET" || request.method == "HEAD") throw Refusal(304, "NotModified", "");
    throw Refusal(412, "PreconditionFailed", "the object exists");
  }
}

struct ByteRange {
  uint64_t begin = 0;
  uint64_t end = 0;
};

/// Unset for anything but one well-formed range, which HTTP says to ignore.
std::optional<ByteRange> parse_range(std::string_view text, uint64_t size) {
  constexpr std::string_view kUnit = "bytes=";
  const size_t dash = text.find('-');
  if (!text.starts_with(kUnit) || dash == std::string_view::npos) return std::nullopt;
  const std::string_view first_text = text.substr(kUnit.size(), dash - kUnit.size());
  const std::optional<uint64_t> first = http::parse_unsigned(first_text);
  const std::optional<uint64_t> last = http::parse_unsigned(text.substr(dash + 1));
  if (first_text.empty() && last) return ByteRange{size - std::min(*last, size), size};
  if (first && dash + 1 == text.size()) return ByteRange{*first, size};
  if (first && last && *first <= *last) return ByteRange{*first, *last < size ? *last + 1 : size};
  return std::nullopt;
}

/// S3 states a checksum only on request, and only with all of the object; GCS always does.
void state_attributes(const Call& call, const Attributes& attributes, bool whole,
                      http::Headers& headers) {
  for (const auto& [name, value] : attributes.metadata) {
    // JSON can give what a header cannot hold.
    headers.emplace_back("x-amz-meta-" + http::percent_encode(name), printable(value));
  }
  if (!attributes.checksums) return;
  if (whole && !call.request.header("x-amz-checksum-mode").empty()) {
    state_checksums(*attributes.checksums, headers);
  } else {
    headers.emplace_back("x-goog-hash",
                         "crc32c=" + remote::to_base64(attributes.checksums->crc32c));
  }
}

}  // namespace

Refusal not_implemented(const Request& request) {
  return {501, "NotImplemented", "the built-in store does not implement this {} request for {}",
          request.method, request.path};
}

Response delete_bucket(const Call& call) {
  call.storage.buckets.remove_bucket(call.bucket);
  return {.status = 204};
}

std::string etag_of(const ObjectStatus& object) {
  return fmt::format("\"{:032x}-1\"", object.generation);
}

http::Headers version_headers(const ObjectStatus& object) {
  return {{"ETag", etag_of(object)}, {"x-goog-generation", std::to_string(object.generation)}};
}

Precondition precondition_of(const Request& request) {
  return
      [&request](const std::optional<ObjectStatus>& object) { check_conditions(request, object); };
}

OpenObject open_checked(const Call& call) {
  OpenObject object = call.storage.buckets.open(call.bucket, call.key);
  const std::optional<uint64_t> generation = call.request.number("generation");
  if (generation && *generation != object.status.generation) {
    throw Refusal(404, "NoSuchKey", "No such object: {}/{} at generation {}", call.bucket, call.key,
                  *generation);
  }
  check_conditions(call.request, object.status);
  return object;
}

Response read_object(const Call& call) {
  if (call.fault.kind == FaultKind::kReplace) call.storage.buckets.renew(call.bucket, call.key);
  OpenObject object = open_checked(call);
  const uint64_t size = object.status.size;
  const Attributes attributes = call.storage.buckets.attributes_of(object);
  Response response{.headers = version_headers(object.status),
                    .file = std::move(object.file),
                    .file_length = size};
  response.headers.reserve(6);
  response.headers.emplace_back("Last-Modified", http_date(object.status.modified.tv_sec));
  response.headers.emplace_back("Content-Type", "application/octet-stream");
  response.headers.emplace_back("Accept-Ranges", "bytes");

  const std::optional<ByteRange> range = parse_range(call.request.header("range"), size);
  state_attributes(call, attributes, !range, response.headers);
  if (!range || call.fault.kind == FaultKind::kIgnoreRange) return response;
  if (range->begin >= size) {
    Response refused = call.protocol.describe(
        {416, "InvalidRange", "the range starts past the object's {} bytes", size});
    refused.headers.emplace_back("Content-Range", fmt::format("bytes */{}", size));
    return refused;
  }
  response.status = 206;
  response.headers.emplace_back("Content-Range",
                                fmt::format("bytes {}-{}/{}", range->begin, range->end - 1, size));
  response.file_offset = range->begin;
  response.file_length = range->end - range->begin;
  return response;
}

Receiver write_object(const Call& call,
                      Response (*describe)(const Call&, const ObjectStatus&, const Attributes&)) {
  const auto file = std::make_shared<StagedFile>(call.storage.buckets.stage(call.bucket, call.key));
  const auto check = std::make_shared<BodyCheck>(call.request);
  return {[file, check, offset = uint64_t{0}](std::string_view bytes) mutable {
            check->add(bytes);
            file->write(offset, bytes);
            offset += bytes.size();
          },
          [file, check, &call, describe] {
            const Attributes attributes{check->finish(), metadata_of(call.request)};
            const ObjectStatus object = call.storage.buckets.publish(
                call.bucket, call.key, *file, precondition_of(call.request), attributes);
            return describe(call, object, attributes);
          }};
}

std::optional<Checksums> joined_checksums(const Call& call, std::span<const OpenObject> sources) {
  Checksums whole;
  for (const OpenObject& source : sources) {
    const std::optional<Checksums> next = call.storage.buckets.attributes_of(source).checksums;
    if (!next) return std::nullopt;
    whole.append(*next, source.status.size);
  }
  return whole;
}

ObjectStatus concatenate(const Call& call, std::span<const OpenObject> sources,
                         const Attributes& attributes) {
  StagedFile file = call.storage.buckets.stage(call.bucket, call.key);
  uint64_t offset = 0;
  for (const OpenObject& source : sources) {
    file.copy(offset, source.file.get(), 0, source.status.size);
    offset += source.status.size;
  }
  return call.storage.buckets.publish(call.bucket, call.key, file, precondition_of(call.request),
                                      attributes);
}

Listing list_page(const Call& call, std::string first, std::string_view limit_name) {
  const Request& request = call.request;
  ListQuery query{std::string(request.parameter("prefix")),
                  std::string(request.parameter("delimiter")), std::move(first),
                  std::string(request.parameter("endOffset")),
                  std::min(request.number(limit_name).value_or(kMaxPageEntries), kMaxPageEntries)};
  const auto list = [&] {
    return list_objects(call.storage.buckets, call.storage.folders, call.bucket, query);
  };
  Listing page = list();
  if (call.fault.kind != FaultKind::kShortPage) return page;
  const size_t entries = page.objects.size() + page.prefixes.size();
  query.limit = std::min(entries, 1 + static_cast<size_t>(call.fault.fraction * (entries - 1.0)));
  return list();
}

}  // namespace headrace::serve
