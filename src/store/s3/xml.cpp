#include "store/s3/xml.h"

#include <algorithm>
#include <pugixml.hpp>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "store/http/message.h"
#include "store/remote/service.h"

namespace headrace::s3 {
namespace {

pugi::xml_parse_result load(pugi::xml_document& document, std::string_view body) {
  // A slow reply is kept alive with leading spaces, and a key may be nothing but spaces.
  body = trim(body);
  return document.load_buffer(
      body.data(), body.size(),
      pugi::parse_escapes | pugi::parse_cdata | pugi::parse_ws_pcdata_single, pugi::encoding_utf8);
}

pugi::xml_node load_root(pugi::xml_document& document, std::string_view body, const char* name) {
  if (load(document, body) && document.child(name)) return document.child(name);
  if (const ErrorDocument error = parse_error(body); !error.code.empty()) {
    fail(ErrorKind::kInvalidData, "the store reported an error ({})", printable(error.summary()));
  }
  fail(ErrorKind::kInvalidData, "the reply is no <{}>; is the endpoint an object store?", name);
}

}  // namespace

ErrorDocument parse_error(std::string_view body) {
  pugi::xml_document document;
  load(document, body);
  const pugi::xml_node error = document.child("Error");
  return {error.child_value("Code"), error.child_value("Message"), error.child_value("Region")};
}

ListPage parse_listing(std::string_view body) {
  pugi::xml_document document;
  const pugi::xml_node root = load_root(document, body, "ListBucketResult");
  const bool encoded = std::string_view(root.child_value("EncodingType")) == "url";
  const auto decode = [encoded](std::string text) {
    if (!encoded) return text;
    std::replace(text.begin(), text.end(), '+', ' ');
    return http::percent_decode(text);
  };

  ListPage page;
  for (const pugi::xml_node entry : root.children("Contents")) {
    std::string key = decode(entry.child_value("Key"));
    const auto size = http::parse_unsigned(entry.child_value("Size"));
    if (key.empty() || !size) fail(ErrorKind::kInvalidData, "a listed object lacks a key or size");
    if (key.ends_with('/')) continue;
    page.objects.push_back({std::move(key), *size, remote::bare_etag(entry.child_value("ETag"))});
  }
  for (const pugi::xml_node entry : root.children("CommonPrefixes")) {
    page.folders.push_back(decode(entry.child_value("Prefix")));
  }
  if (root.child("IsTruncated").text().as_bool()) {
    page.next_page_token = root.child_value("NextContinuationToken");
    if (page.next_page_token.empty()) {
      fail(ErrorKind::kInvalidData,
           "the listing goes on but has no continuation token; the store must support "
           "ListObjectsV2");
    }
  }
  return page;
}

std::string parse_field(std::string_view body, const char* root, const char* field) {
  pugi::xml_document document;
  std::string text = load_root(document, body, root).child_value(field);
  if (text.empty()) fail(ErrorKind::kInvalidData, "the reply <{}> lacks <{}>", root, field);
  return text;
}

PartPage parse_parts(std::string_view body) {
  pugi::xml_document document;
  const pugi::xml_node root = load_root(document, body, "ListPartsResult");
  PartPage page;
  for (const pugi::xml_node part : root.children("Part")) {
    page.etags[part.child("PartNumber").text().as_ullong()] = part.child_value("ETag");
  }
  return page;
}

UploadPage parse_uploads(std::string_view body) {
  pugi::xml_document document;
  const pugi::xml_node root = load_root(document, body, "ListMultipartUploadsResult");
  UploadPage page;
  for (const pugi::xml_node entry : root.children("Upload")) {
    OpenUpload upload{entry.child_value("Key"), entry.child_value("UploadId")};
    // Without an id, the request that aborts it could be taken for the object's removal.
    if (upload.key.empty() || upload.id.empty()) {
      fail(ErrorKind::kInvalidData, "a listed upload lacks a key or id");
    }
    page.uploads.push_back(std::move(upload));
  }
  if (root.child("IsTruncated").text().as_bool()) {
    page.next = {root.child_value("NextKeyMarker"), root.child_value("NextUploadIdMarker")};
  }
  return page;
}

std::string completion_document(const std::vector<ListedPart>& parts) {
  pugi::xml_document document;
  pugi::xml_node root = document.append_child("CompleteMultipartUpload");
  for (size_t i = 0; i < parts.size(); ++i) {
    pugi::xml_node part = root.append_child("Part");
    part.append_child("PartNumber").text() = i + 1;
    part.append_child("ETag").text() = parts[i].etag.c_str();
    if (!parts[i].crc32c.empty())
      part.append_child("ChecksumCRC32C").text() = parts[i].crc32c.c_str();
  }
  std::ostringstream text;
  document.save(text, "", pugi::format_raw | pugi::format_no_declaration);
  return text.str();
}

}  // namespace headrace::s3
