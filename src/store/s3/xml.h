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

  /// "Code: message", or empty.
  std::string summary() const { return code.empty() ? "" : code + ": " + message; }
};
/// Never throws; all is empty if `body` is no <Error>.
ErrorDocument parse_error(std::string_view body);

ListPage parse_listing(std::string_view body);

/// The text of `<root><field>`, which must not be empty.
std::string parse_field(std::string_view body, const char* root, const char* field);

/// The ids of the unfinished uploads of exactly this key.
std::vector<std::string> parse_upload_ids(std::string_view body, std::string_view key);

struct PartPage {
  std::map<uint64_t, std::string> etags;  ///< By part number.
  bool truncated = false;
};
PartPage parse_parts(std::string_view body);

/// The request that joins parts 1, 2, ... with these ETags.
std::string completion_document(const std::vector<std::string>& etags);

}  // namespace headrace::s3
