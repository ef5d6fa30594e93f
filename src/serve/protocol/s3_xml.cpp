#include "serve/protocol/s3.h"

namespace headrace::serve::s3 {

XmlReply::XmlReply(std::string_view root)
    : root_(root),
      text_(fmt::format(
          "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<{}{}>", root,
          root == "Error" ? "" : " xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\"")) {}

XmlReply& XmlReply::open(std::string_view name) {
  text_.append(1, '<').append(name).append(1, '>');
  return *this;
}

XmlReply& XmlReply::close(std::string_view name) {
  text_.append("</").append(name).append(1, '>');
  return *this;
}

XmlReply& XmlReply::add(std::string_view name, std::string_view text) {
  open(name);
  for (const char c : text) {
    if (c == '&') {
      text_ += "&amp;";
    } else if (c == '<') {
      text_ += "&lt;";
    } else if (c == '>') {
      text_ += "&gt;";
    } else if (static_cast<unsigned char>(c) < ' ') {
      text_ += fmt::format("&#{};", static_cast<int>(c));
    } else {
      text_ += c;
    }
  }
  return close(name);
}

Response XmlReply::finish(http::Headers headers) {
  close(root_);
  headers.emplace_back("Content-Type", "application/xml");
  return {.headers = std::move(headers), .text = std::move(text_)};
}

pugi::xml_document parse_body(const Call& call, const char* root) {
  pugi::xml_document document;
  // A key may be nothing but spaces.
  const unsigned options = pugi::parse_default | pugi::parse_ws_pcdata_single;
  if (!document.load_buffer(call.body.data(), call.body.size(), options, pugi::encoding_utf8) ||
      !document.child(root)) {
    throw Refusal(400, "MalformedXML", "the body must be a <{}> document", root);
  }
  return document;
}

}  // namespace headrace::serve::s3
