#include <memory>

#include "serve/protocol/s3.h"

namespace headrace::serve::s3 {
namespace {

std::shared_ptr<MultipartUpload> find_upload(const Call& call) {
  auto upload = call.storage.multipart_uploads.at(call.request.parameter("uploadId"));
  if (upload->bucket() != call.bucket || upload->key() != call.key) throw no_such_upload();
  return upload;
}

int part_number(std::optional<uint64_t> number) {
  if (!number || *number < 1 || *number > MultipartUpload::kMaxParts) {
    throw Refusal(400, "InvalidArgument", "parts are numbered 1 to {}", MultipartUpload::kMaxParts);
  }
  return static_cast<int>(*number);
}

}  // namespace

Response start_upload(const Call& call) {
  const std::string id = call.storage.multipart_uploads.add(std::make_shared<MultipartUpload>(
      call.storage.buckets, call.bucket, call.key, metadata_of(call.request)));
  http::Headers agreed;
  for (const char* name : {"x-amz-checksum-algorithm", "x-amz-checksum-type"}) {
    if (!call.request.header(name).empty()) agreed.emplace_back(name, call.request.header(name));
  }
  XmlReply xml("InitiateMultipartUploadResult");
  return xml.add("Bucket", call.bucket)
      .add("Key", call.key)
      .add("UploadId", id)
      .finish(std::move(agreed));
}

Receiver upload_part(const Call& call) {
  if (!call.request.body_size) throw Refusal(411, "MissingContentLength", "a part needs a length");
  const auto writer = std::make_shared<MultipartUpload::PartWriter>(
      find_upload(call), part_number(call.request.number("partNumber")), *call.request.body_size);
  const auto check = std::make_shared<BodyCheck>(call.request);
  const auto write = [writer, check](std::string_view bytes) {
    check->add(bytes);
    writer->write(bytes);
  };
  const auto finish = [writer, check] {
    const Checksums& checksums = check->finish();
    Response response{.headers = {{"ETag", writer->commit(checksums)}}};
    state_checksums(checksums, response.headers);
    return response;
  };
  return {write, finish};
}

Response complete_upload(const Call& call) {
  const pugi::xml_document body = parse_body(call, "CompleteMultipartUpload");
  std::vector<PartStatus> chosen;
  for (const pugi::xml_node part : body.document_element().children("Part")) {
    chosen.push_back({part_number(http::parse_unsigned(part.child_value("PartNumber"))),
                      part.child_value("ETag")});
  }
  Checksums whole;
  const ObjectStatus object = find_upload(call)->complete(
      chosen, precondition_of(call.request), [&](const Checksums& joined) {
        // Any other type is a CRC of the parts' CRCs, each of which has been checked.
        if (call.request.header("x-amz-checksum-type") == "FULL_OBJECT")
          check_claims(joined, call.request);
        whole = joined;
      });
  call.storage.multipart_uploads.remove(call.request.parameter("uploadId"));
  XmlReply xml("CompleteMultipartUploadResult");
  xml.add("Bucket", call.bucket).add("Key", call.key).add("ETag", etag_of(object));
  http::Headers headers = version_headers(object);
  state_checksums(whole, headers);
  return xml.finish(std::move(headers));
}

Response abort_upload(const Call& call) {
  find_upload(call)->abort();
  call.storage.multipart_uploads.remove(call.request.parameter("uploadId"));
  return {.status = 204};
}

Response list_uploads(const Call& call) {
  call.storage.buckets.require_bucket(call.bucket);
  XmlReply xml("ListMultipartUploadsResult");
  xml.add("Bucket", call.bucket).add("IsTruncated", "false");
  for (const auto& [id, upload] : call.storage.multipart_uploads.all()) {
    if (upload->bucket() != call.bucket) continue;
    if (!upload->key().starts_with(call.request.parameter("prefix"))) continue;
    xml.open("Upload").add("Key", upload->key()).add("UploadId", id);
    xml.add("Initiated", iso_date(upload->started())).close("Upload");
  }
  return xml.finish();
}

Response list_parts(const Call& call) {
  XmlReply xml("ListPartsResult");
  xml.add("Bucket", call.bucket).add("Key", call.key).add("IsTruncated", "false");
  for (const PartStatus& part : find_upload(call)->parts()) {
    xml.open("Part").add("PartNumber", part.number).add("ETag", part.etag);
    xml.add("Size", part.size).close("Part");
  }
  return xml.finish();
}

}  // namespace headrace::serve::s3
