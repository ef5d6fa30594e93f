#include "store/gcs/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "store/http/message.h"
#include "store/remote/checksum_text.h"
#include "store/remote/upload.h"
#include "store/s3/xml.h"

namespace headrace::gcs {
namespace {

using Json = nlohmann::json;

/// Google sends 64-bit numbers as text, and some emulators as numbers.
std::string digits(const Json& value) {
  return value.is_number() ? value.dump() : value.get<std::string>();
}

/// Null, which is also an empty list, if the member is absent.
const Json& member(const Json& document, const char* name) {
  static const Json none;
  return document.contains(name) ? document[name] : none;
}

StoredObject object_from(const Json& item) {
  const auto size = http::parse_unsigned(digits(item.at("size")));
  if (!size) fail(ErrorKind::kInvalidData, "an object's size is not a number");
  StoredObject object{{item.at("name").get<std::string>(), *size, digits(item.at("generation"))}};
  if (const Json& crc = member(item, "crc32c"); crc.is_string()) {
    object.checksum = remote::parse_checksum(CrcKind::kCrc32c, crc.get<std::string>());
  }
  if (const Json& token = member(member(item, "metadata"), remote::kTokenName); token.is_string()) {
    token.get_to(object.token);
  }
  return object;
}

Json resource_of(const NewObject& object) {
  Json resource{{"name", object.name}, {"contentType", "application/octet-stream"}};
  if (!object.token.empty()) resource["metadata"][remote::kTokenName] = object.token;
  if (!object.storage_class.empty()) resource["storageClass"] = object.storage_class;
  if (object.checksum) resource["crc32c"] = remote::to_base64(*object.checksum);
  return resource;
}

std::string to_text(const Json& document) {
  return document.dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <typename Convert>
auto parse(std::string_view body, Convert&& convert) {
  try {
    const Json document = Json::parse(body);
    if (document.is_object() && !document.contains("error")) return convert(document);
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): reported below.
  }
  if (const std::string error = parse_error(body); !error.empty()) {
    fail(ErrorKind::kInvalidData, "the store reported an error ({})", printable(error));
  }
  fail(ErrorKind::kInvalidData, "the reply is not what GCS sends; check the endpoint");
}

}  // namespace

StoredObject parse_object(std::string_view body) { return parse(body, object_from); }

ListPage parse_listing(std::string_view body,
                       const std::function<void(const StoredObject&)>& on_object) {
  return parse(body, [&](const Json& document) {
    ListPage page;
    for (const Json& item : member(document, "items")) {
      StoredObject object = object_from(item);
      if (object.info.key.ends_with('/')) continue;
      if (on_object) on_object(object);
      page.objects.push_back(std::move(object.info));
    }
    for (const Json& prefix : member(document, "prefixes")) {
      page.folders.push_back(prefix.get<std::string>());
    }
    if (const Json& token = member(document, "nextPageToken"); !token.is_null())
      token.get_to(page.next_page_token);
    std::ranges::sort(page.objects, {}, &ObjectInfo::key);
    std::ranges::sort(page.folders);
    return page;
  });
}

std::string parse_error(std::string_view body) {
  try {
    return Json::parse(body).at("error").at("message").get<std::string>();
  } catch (const Json::exception&) {
    // A refused download is explained in plain text.
    return trim(body).starts_with('<') || trim(body).starts_with('{')
               ? s3::parse_error(body).summary()
               : std::string(trim(body).substr(0, 400));
  }
}

bool describes_zonal_bucket(std::string_view body) {
  const Json document = Json::parse(body, nullptr, /*allow_exceptions=*/false);
  return member(document, "locationType") == "zone" || member(document, "storageClass") == "RAPID";
}

std::string resource_document(const NewObject& object) { return to_text(resource_of(object)); }

std::string compose_document(const NewObject& object, const std::vector<std::string>& sources) {
  Json document{{"destination", resource_of(object)}, {"deleteSourceObjects", true}};
  for (const std::string& name : sources) document["sourceObjects"].push_back({{"name", name}});
  return to_text(document);
}

}  // namespace headrace::gcs
