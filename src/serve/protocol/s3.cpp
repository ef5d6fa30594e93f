#include "serve/protocol/s3.h"

#include <algorithm>
#include <array>

namespace headrace::serve {
namespace s3 {
namespace {

constexpr size_t kMaxKeysToDelete = 1000;

/// Parameters that make a request mean something else, which must not pass for a plain one.
constexpr std::array<std::string_view, 24> kUnsupported{
    "accelerate",  "acl",       "attributes",        "cors",        "encryption",
    "legal-hold",  "lifecycle", "logging",           "metrics",     "notification",
    "object-lock", "policy",    "policyStatus",      "replication", "requestPayment",
    "restore",     "retention", "publicAccessBlock", "select",      "tagging",
    "versioning",  "versions",  "ownershipControls", "website"};

Response describe(const Refusal& refusal) {
  XmlReply xml("Error");
  Response response = xml.add("Code", refusal.code).add("Message", refusal.what()).finish();
  response.status = refusal.status;
  return response;
}

/// "/bucket/key", percent-encoded, with or without the first slash.
std::pair<std::string, std::string> split_path(std::string_view path) {
  const std::string text = http::percent_decode(path.substr(path.starts_with('/') ? 1 : 0));
  const size_t slash = text.find('/');
  return {text.substr(0, slash), slash == std::string::npos ? "" : text.substr(slash + 1)};
}

Response head_bucket(const Call& call) {
  call.storage.buckets.require_bucket(call.bucket);
  return {.headers = {{"x-amz-bucket-region", "us-east-1"}}};
}

Response locate_bucket(const Call& call) {
  call.storage.buckets.require_bucket(call.bucket);
  return XmlReply("LocationConstraint").finish();
}

Response create_bucket(const Call& call) {
  call.storage.buckets.create_bucket(call.bucket);
  return {};
}

Receiver put_object(const Call& call) {
  return write_object(call,
                      [](const Call&, const ObjectStatus& object, const Attributes& attributes) {
                        Response response{.headers = version_headers(object)};
                        if (attributes.checksums)
                          state_checksums(*attributes.checksums, response.headers);
                        return response;
                      });
}

Response copy_object(const Call& call) {
  const std::string_view header = call.request.header("x-amz-copy-source");
  const auto [bucket, key] = split_path(header.substr(0, header.find('?')));
  const OpenObject source = call.storage.buckets.open(bucket, key);
  Attributes attributes = call.storage.buckets.attributes_of(source);
  if (call.request.header("x-amz-metadata-directive") == "REPLACE") {
    attributes.metadata = metadata_of(call.request);
  }
  const ObjectStatus object = concatenate(call, {&source, 1}, attributes);
  XmlReply xml("CopyObjectResult");
  return xml.add("ETag", etag_of(object)).add("LastModified", iso_date(object.modified)).finish();
}

Response delete_object(const Call& call) {
  call.storage.buckets.remove(call.bucket, call.key, precondition_of(call.request));
  return {.status = 204};
}

Response delete_objects(const Call& call) {
  const pugi::xml_document body = parse_body(call, "Delete");
  const auto objects = body.document_element().children("Object");
  if (static_cast<size_t>(std::distance(objects.begin(), objects.end())) > kMaxKeysToDelete) {
    throw Refusal(400, "MalformedXML", "one request deletes at most {} keys", kMaxKeysToDelete);
  }
  const bool quiet = body.document_element().child("Quiet").text().as_bool();
  XmlReply xml("DeleteResult");
  for (const pugi::xml_node object : objects) {
    const std::string key = object.child_value("Key");
    call.storage.buckets.remove(call.bucket, key, precondition_of(call.request));
    if (!quiet) xml.open("Deleted").add("Key", key).close("Deleted");
  }
  return xml.finish();
}

Route route_bucket(const Request& request) {
  if (request.method == "GET") {
    if (request.has("location")) return {Operation::kOther, locate_bucket};
    return {Operation::kList, request.has("uploads") ? list_uploads : list_objects};
  }
  if (request.method == "HEAD") return {Operation::kOther, head_bucket};
  if (request.method == "PUT") return {Operation::kWrite, create_bucket};
  if (request.method == "DELETE") return {Operation::kOther, delete_bucket};
  if (request.method == "POST" && request.has("delete")) return {Operation::kWrite, delete_objects};
  throw not_implemented(request);
}

Route route_upload(const Request& request) {
  if (request.method == "PUT" && request.header("x-amz-copy-source").empty()) {
    return {.operation = Operation::kWrite, .receive = upload_part};
  }
  if (request.method == "POST") return {Operation::kCompleteUpload, complete_upload};
  if (request.method == "DELETE") return {Operation::kOther, abort_upload};
  if (request.method == "GET") return {Operation::kList, list_parts};
  throw not_implemented(request);
}

Route route_object(const Request& request) {
  // Every object is one part.
  if (request.number("partNumber").value_or(1) != 1) {
    throw Refusal(416, "InvalidPartNumber", "the object has one part");
  }
  if (request.method == "GET") return {Operation::kRead, read_object};
  if (request.method == "HEAD") return {Operation::kOther, read_object};
  if (request.method == "PUT") {
    if (!request.header("x-amz-copy-source").empty()) return {Operation::kWrite, copy_object};
    return {.operation = Operation::kWrite, .receive = put_object};
  }
  if (request.method == "DELETE") return {Operation::kOther, delete_object};
  if (request.method == "POST" && request.has("uploads")) {
    return {Operation::kStartUpload, start_upload};
  }
  throw not_implemented(request);
}

Route route(Call& call) {
  const Request& request = call.request;
  std::tie(call.bucket, call.key) = split_path(request.path);
  for (const auto& [name, value] : request.query) {
    if (std::find(kUnsupported.begin(), kUnsupported.end(), name) != kUnsupported.end()) {
      throw not_implemented(request);
    }
  }
  if (request.path == "/" && request.method == "GET") return {Operation::kList, list_buckets};
  if (call.key.empty()) return route_bucket(request);
  return request.has("uploadId") ? route_upload(request) : route_object(request);
}

}  // namespace
}  // namespace s3

const Protocol kS3Protocol{s3::route, s3::describe};

}  // namespace headrace::serve
