#include "serve/protocol/gcs.h"

#include <algorithm>

#include "base/text.h"

namespace headrace::serve {
namespace gcs {
namespace {

constexpr std::string_view kBuckets = "/storage/v1/b";

/// The decoded parts of the path after "/storage/v1/b/": BUCKET, "o", NAME, VERB, ...
std::vector<std::string> segments_of(const Request& request) {
  std::vector<std::string> segments = split(
      std::string_view(request.path).substr(request.path.find(kBuckets) + kBuckets.size()), '/');
  segments.erase(segments.begin());
  if (!segments.empty() && segments.back().empty()) segments.pop_back();
  for (std::string& segment : segments) segment = http::percent_decode(segment);
  return segments;
}

Response describe(const Refusal& refusal) {
  Response response = json_reply(fmt::format(
      R"({{"error":{{"code":{0},"message":{1},"errors":[{{"reason":"{2}","message":{1}}}]}}}})",
      refusal.status, json_string(refusal.what()), refusal.code));
  response.status = refusal.status;
  return response;
}

std::string bucket_json(std::string_view name) {
  return fmt::format(R"({{"kind":"storage#bucket","id":{0},"name":{0},"location":"US",)"
                     R"("metageneration":"1","storageClass":"STANDARD"}})",
                     json_string(name));
}

Response list_buckets(const Call& call) {
  std::vector<std::string> items = call.storage.buckets.names();
  for (std::string& item : items) item = bucket_json(item);
  return json_reply(fmt::format(R"({{"kind":"storage#buckets","items":[{}]}})", join(items, ",")));
}

Response get_bucket(const Call& call) {
  call.storage.buckets.require_bucket(call.bucket);
  return json_reply(bucket_json(call.bucket));
}

Response get_layout(const Call& call) {
  call.storage.buckets.require_bucket(call.bucket);
  return json_reply(fmt::format(R"({{"kind":"storage#storageLayout","bucket":{},"location":"US",)"
                                R"("locationType":"multi-region"}})",
                                json_string(call.bucket)));
}

Response create_bucket(const Call& call) {
  const std::string name = parse_resource(call.body).name;
  call.storage.buckets.create_bucket(name);
  return json_reply(bucket_json(name));
}

Response list_objects(const Call& call) {
  const Request& request = call.request;
  if (!request.parameter("matchGlob").empty()) throw not_implemented(request);
  Listing page = list_page(call,
                           std::max(std::string(request.parameter("startOffset")),
                                    http::percent_decode(request.parameter("pageToken"))),
                           "maxResults");
  // Only this selection is honoured, and any other gets every field. Checksums and metadata are
  // left out, since they would mean opening each file.
  const bool brief = request.parameter("fields").starts_with("items(name,size,generation");
  std::vector<std::string> items;
  items.reserve(page.objects.size());
  for (const ObjectStatus& object : page.objects) {
    items.push_back(brief ? fmt::format(R"({{"name":{},"size":"{}","generation":"{}"}})",
                                        json_string(object.key), object.size, object.generation)
                          : object_json(call.bucket, object, {}));
  }
  for (std::string& prefix : page.prefixes) prefix = json_string(prefix);

  std::string text = R"({"kind":"storage#objects")";
  if (!items.empty()) text += R"(,"items":[)" + join(items, ",") + ']';
  if (!page.prefixes.empty()) text += R"(,"prefixes":[)" + join(page.prefixes, ",") + ']';
  if (!page.next.empty()) {
    text += R"(,"nextPageToken":)" + json_string(http::percent_encode(page.next));
  }
  return json_reply(std::move(text += '}'));
}

Response get_object(const Call& call) {
  const OpenObject object = open_checked(call);
  return json_reply(
      object_json(call.bucket, object.status, call.storage.buckets.attributes_of(object)));
}

Response delete_object(const Call& call) {
  open_checked(call);
  call.storage.buckets.remove(call.bucket, call.key, precondition_of(call.request));
  return {.status = 204};
}

OpenObject open_source(const Call& call, const std::string& bucket, const ComposeSource& source) {
  OpenObject object = call.storage.buckets.open(bucket, source.name);
  if (source.generation && *source.generation != object.status.generation) {
    throw Refusal(412, "PreconditionFailed", "{} is not at that generation", source.name);
  }
  return object;
}

Response compose(const Call& call) {
  const Composition composition = parse_compose(call.body);
  std::vector<OpenObject> sources;
  sources.reserve(composition.sources.size());
  for (const ComposeSource& source : composition.sources) {
    sources.push_back(open_source(call, call.bucket, source));
  }
  const Attributes attributes{joined_checksums(call, sources), composition.destination.metadata};
  if (attributes.checksums)
    check_claim(attributes.checksums->crc32c, composition.destination.crc32c);
  const ObjectStatus object = concatenate(call, sources, attributes);
  for (const ComposeSource& source : composition.sources) {
    if (composition.deletes_sources && source.name != call.key) {
      call.storage.buckets.remove(call.bucket, source.name, [](const auto&) {});
    }
  }
  return json_reply(object_json(call.bucket, object, attributes));
}

/// rewriteTo, copyTo and moveTo. The call's object is the destination.
Response copy_object(const Call& call) {
  const std::vector<std::string> path = segments_of(call.request);
  const std::string& verb = path[3];
  const OpenObject source =
      open_source(call, path[0], {path[2], call.request.number("sourceGeneration")});
  const Attributes attributes = call.storage.buckets.attributes_of(source);
  const std::string object =
      object_json(call.bucket, concatenate(call, {&source, 1}, attributes), attributes);
  if (verb == "moveTo" && path[2] != call.key) {
    call.storage.buckets.remove(path[0], path[2], [](const auto&) {});
  }
  if (verb != "rewriteTo") return json_reply(object);
  return json_reply(
      fmt::format(R"({{"kind":"storage#rewriteResponse","done":true,)"
                  R"("totalBytesRewritten":"{0}","objectSize":"{0}","resource":{1}}})",
                  source.status.size, object));
}

Route route_verb(Call& call, const std::vector<std::string>& path) {
  const std::string& verb = path[3];
  if (verb == "compose" && path.size() == 4) return {Operation::kWrite, compose};
  const bool copies = (verb == "rewriteTo" || verb == "copyTo") && path.size() == 8;
  if (!copies && !(verb == "moveTo" && path.size() == 6)) throw not_implemented(call.request);
  if (copies) call.bucket = path[5];
  call.key = path.back();
  return {Operation::kWrite, copy_object};
}

Route route(Call& call) {
  const Request& request = call.request;
  const std::string& method = request.method;
  if (request.path.starts_with("/batch/")) throw not_implemented(request);
  const std::vector<std::string> path = segments_of(request);
  if (!path.empty()) call.bucket = path[0];
  if (method == "GET" && path.size() == 2 && path[1] == "storageLayout")
    return {Operation::kOther, get_layout};
  if (path.size() > 1 && path[1] != "o") throw not_implemented(request);
  if (path.size() > 2) call.key = path[2];

  if (request.path.starts_with("/upload/")) {
    call.key = request.parameter("name");
    if (path.size() == 2) return route_upload(request);
  } else if (path.empty()) {
    if (method == "GET") return {Operation::kList, list_buckets};
    if (method == "POST") return {Operation::kWrite, create_bucket};
  } else if (path.size() == 1) {
    if (method == "GET") return {Operation::kOther, get_bucket};
    if (method == "DELETE") return {Operation::kOther, delete_bucket};
  } else if (path.size() == 2) {
    if (method == "GET") return {Operation::kList, list_objects};
  } else if (path.size() == 3) {
    const bool media = request.parameter("alt") == "media";
    if (method == "GET" && media) return {Operation::kRead, read_object};
    if (method == "GET" || method == "HEAD")
      return {Operation::kOther, media ? read_object : get_object};
    if (method == "DELETE") return {Operation::kOther, delete_object};
  } else if (method == "POST") {
    return route_verb(call, path);
  }
  throw not_implemented(request);
}

}  // namespace
}  // namespace gcs

const Protocol kGcsProtocol{gcs::route, gcs::describe};

bool is_gcs_path(std::string_view path) {
  if (path == "/batch/storage/v1") return true;
  for (const std::string_view host : {"/download", "/upload"}) {
    if (!path.starts_with(host)) continue;
    path.remove_prefix(host.size());
    break;
  }
  return path.starts_with(gcs::kBuckets) &&
         (path.size() == gcs::kBuckets.size() || path[gcs::kBuckets.size()] == '/');
}

}  // namespace headrace::serve
