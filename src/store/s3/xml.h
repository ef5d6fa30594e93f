#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "store/store.h"

// The documents of the S3 protocol, which GCS shares for multipart uploads. Unless stated, a parser
// throws kInvalidData for broken XML, an <Error> or another kind of document.
namespace headrace::s3 {

struct ErrorDocument {
  std::string code;
  std::string message;
  std::string region;

  /// "Code: message", the code alone, or empty.
  std::string summary() const {
    return code.empty() || message.empty() ? code : code + ": " + message;
  }
  bool is_checksum_mismatch() const {
    return code == "BadDigest" || code == "XAmzContentChecksumMismatch" || code == "CrcMismatch";
  }
};
/// Never throws; all is empty if `body` is no <Error>.
ErrorDocument parse_error(std::string_view body);

ListPage parse_listing(std::string_view body);

/// The text of `<root><field>`, which must not be empty.
std::string parse_field(std::string_view body, const char* root, const char* field);

struct PartPage {
  std::map<uint64_t, std::string> etags;  ///< By part number.
};
PartPage parse_parts(std::string_view body);

struct OpenUpload {
  std::string key;
  std::string id;

  bool operator==(const OpenUpload&) const = default;
};
struct UploadPage {
  std::vector<OpenUpload> uploads;
  OpenUpload next;  ///< Where the listing goes on. Empty at its end.
};
UploadPage parse_uploads(std::string_view body);

struct ListedPart {
  std::string etag;
  std::string crc32c;  ///< In base64; left out if it is empty.
};
/// The request that joins parts 1, 2, and so on.
std::string completion_document(const std::vector<ListedPart>& parts);

}  // namespace headrace::s3
