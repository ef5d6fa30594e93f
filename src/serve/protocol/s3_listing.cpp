#include "serve/protocol/s3.h"

namespace headrace::serve::s3 {
namespace {

/// The least key that sorts after `key`.
std::string successor(std::string_view key) { return key.empty() ? "" : std::string(key) + '\0'; }

std::string last_entry(const Listing& page) {
  return std::max(page.objects.empty() ? "" : page.objects.back().key,
                  page.prefixes.empty() ? "" : page.prefixes.back());
}

}  // namespace

Response list_buckets(const Call& call) {
  XmlReply xml("ListAllMyBucketsResult");
  xml.open("Buckets");
  for (const std::string& name : call.storage.buckets.names()) {
    xml.open("Bucket").add("Name", name).add("CreationDate", iso_date({})).close("Bucket");
  }
  return xml.close("Buckets").finish();
}

Response list_objects(const Call& call) {
  const Request& request = call.request;
  const bool version2 = request.has("list-type");
  const std::string_view after = request.parameter(version2 ? "start-after" : "marker");
  const std::string_view token = request.parameter("continuation-token");
  const Listing page =
      list_page(call, token.empty() ? successor(after) : http::percent_decode(token), "max-keys");

  const bool url_encoded = request.parameter("encoding-type") == "url";
  XmlReply xml("ListBucketResult");
  const auto add_key = [&](std::string_view name, std::string_view key) {
    xml.add(name, url_encoded ? http::percent_encode(key, "/") : key);
  };
  xml.add("Name", call.bucket).add("MaxKeys", request.number("max-keys").value_or(1000));
  xml.add("IsTruncated", page.next.empty() ? "false" : "true");
  if (url_encoded) xml.add("EncodingType", "url");
  add_key("Prefix", request.parameter("prefix"));
  if (!request.parameter("delimiter").empty()) add_key("Delimiter", request.parameter("delimiter"));
  if (!after.empty()) add_key(version2 ? "StartAfter" : "Marker", after);
  if (!token.empty()) xml.add("ContinuationToken", token);
  if (version2) {
    xml.add("KeyCount", page.objects.size() + page.prefixes.size());
    if (!page.next.empty()) xml.add("NextContinuationToken", http::percent_encode(page.next));
  } else if (!page.next.empty()) {
    add_key("NextMarker", last_entry(page));
  }
  for (const ObjectStatus& object : page.objects) {
    xml.open("Contents");
    add_key("Key", object.key);
    xml.add("LastModified", iso_date(object.modified)).add("ETag", etag_of(object));
    xml.add("Size", object.size).add("StorageClass", "STANDARD").close("Contents");
  }
  for (const std::string& prefix : page.prefixes) {
    xml.open("CommonPrefixes");
    add_key("Prefix", prefix);
    xml.close("CommonPrefixes");
  }
  return xml.finish();
}

}  // namespace headrace::serve::s3
