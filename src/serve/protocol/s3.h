#pragma once

#include <pugixml.hpp>
#include <string>
#include <string_view>

#include "serve/protocol/call.h"

// The parts of the S3 protocol.
namespace headrace::serve::s3 {

/// Builds a reply as text. Listings are hot, and a tree of nodes would double their cost.
class XmlReply {
 public:
  explicit XmlReply(std::string_view root);

  XmlReply& open(std::string_view name);
  XmlReply& close(std::string_view name);
  XmlReply& add(std::string_view name, std::string_view text);
  XmlReply& add(std::string_view name, uint64_t number) {
    return add(name, std::to_string(number));
  }
  Response finish(http::Headers headers = {});

 private:
  std::string_view root_;
  std::string text_;
};

/// The body of `call`, whose root must be named `root`.
pugi::xml_document parse_body(const Call& call, const char* root);

Response list_buckets(const Call& call);
Response list_objects(const Call& call);

Response start_upload(const Call& call);
Receiver upload_part(const Call& call);
Response complete_upload(const Call& call);
Response abort_upload(const Call& call);
Response list_uploads(const Call& call);
Response list_parts(const Call& call);

}  // namespace headrace::serve::s3
