#include <algorithm>
#include <nlohmann/json.hpp>

#include "serve/protocol/gcs.h"
#include "store/remote/checksum_text.h"

namespace headrace::serve::gcs {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxComposeSources = 32;

Json parse_object(std::string_view text) {
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) throw Refusal(400, "ParseError", "the body must be a JSON object");
  return json;
}

/// Null unless `json` is an object with that member.
const Json& member(const Json& json, const char* name) {
  static const Json kNull;
  const auto found = json.find(name);
  return found == json.end() ? kNull : *found;
}

/// Numbers may come as strings, and the other way round.
std::string text_of(const Json& json) {
  if (json.is_string()) return json.get<std::string>();
  return json.is_number() ? json.dump() : "";
}

Resource resource_from(const Json& json) {
  Resource resource{text_of(member(json, "name")), text_of(member(json, "crc32c"))};
  if (const Json& metadata = member(json, "metadata"); metadata.is_object()) {
    for (const auto& item : metadata.items()) resource.metadata[item.key()] = text_of(item.value());
  }
  return resource;
}

}  // namespace

std::string json_string(std::string_view text) {
  const bool plain = std::all_of(text.begin(), text.end(), [](unsigned char c) {
    return c >= ' ' && c < 0x80 && c != '"' && c != '\\';
  });
  return plain ? fmt::format("\"{}\"", text)
               : Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string object_json(std::string_view bucket, const ObjectStatus& object,
                        const Attributes& attributes) {
  std::string more;
  if (attributes.checksums) {
    more = R"(,"crc32c":)" + json_string(remote::to_base64(attributes.checksums->crc32c));
  }
  if (!attributes.metadata.empty()) {
    more += R"(,"metadata":)" +
            Json(attributes.metadata).dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  return fmt::format(
      R"({{"kind":"storage#object","bucket":{0},"name":{1},"size":"{2}","generation":"{3}",)"
      R"("metageneration":"1","etag":{4},"contentType":"application/octet-stream",)"
      R"("storageClass":"STANDARD","timeCreated":"{5}","updated":"{5}"{6}}})",
      json_string(bucket), json_string(object.key), object.size, object.generation, etag_of(object),
      iso_date(object.modified), more);
}

Response json_reply(std::string text) {
  return {.headers = {{"Content-Type", "application/json; charset=UTF-8"}},
          .text = std::move(text)};
}

Resource parse_resource(std::string_view json) {
  return json.empty() ? Resource() : resource_from(parse_object(json));
}

Composition parse_compose(std::string_view json) {
  const Json request = parse_object(json);
  const Json& listed = member(request, "sourceObjects");
  if (!listed.is_array() || listed.empty() || listed.size() > kMaxComposeSources) {
    throw Refusal(400, "InvalidArgument", "list 1 to {} sourceObjects", kMaxComposeSources);
  }
  std::vector<ComposeSource> sources;
  for (const Json& source : listed) {
    const Json& required = member(member(source, "objectPreconditions"), "ifGenerationMatch");
    sources.push_back({text_of(member(source, "name")),
                       http::parse_unsigned(
                           text_of(required.is_null() ? member(source, "generation") : required))});
  }
  return {std::move(sources), resource_from(member(request, "destination")),
          member(request, "deleteSourceObjects") == true};
}

}  // namespace headrace::serve::gcs
