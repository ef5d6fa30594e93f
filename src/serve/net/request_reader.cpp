#include "serve/net/request_reader.h"

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <charconv>

#include "base/text.h"
#include "serve/refusal.h"

namespace headrace::serve {
namespace {

namespace beast = boost::beast;

/// Of a request's head, and of any other line.
constexpr size_t kMaxHeadBytes = 64 * kKiB;
constexpr std::string_view kLastChunk = "0\r\n\r\n";

std::string_view view(beast::string_view text) { return {text.data(), text.size()}; }

/// Strips the framing that AWS's clients put inside a body, to sign it or to add a checksum:
/// "SIZE;signature\r\nBYTES\r\n" until a size of zero, and then trailers.
class AwsChunks {
 public:
  void feed(std::string_view bytes, const std::function<void(std::string_view)>& on_body) {
    while (!bytes.empty() && !ended_) {
      if (remaining_ == 0) {
        bytes.remove_prefix(read_line(bytes));
        continue;
      }
      const std::string_view piece = bytes.substr(0, remaining_);
      on_body(piece);
      remaining_ -= piece.size();
      bytes.remove_prefix(piece.size());
    }
    if (trailers_.size() + bytes.size() > kMaxHeadBytes)
      throw Refusal(400, "InvalidRequest", "the trailers are too long");
    trailers_ += bytes;
  }

  bool ended() const { return ended_; }
  const std::string& trailers() const { return trailers_; }

 private:
  size_t read_line(std::string_view bytes) {
    const size_t end = bytes.find('\n');
    line_ += bytes.substr(0, end);
    if (line_.size() > kMaxHeadBytes) throw Refusal(400, "InvalidRequest", "a chunk has no size");
    if (end == std::string_view::npos) return bytes.size();
    if (line_ != "\r") {
      if (std::from_chars(line_.data(), line_.data() + line_.size(), remaining_, 16).ec !=
          std::errc()) {
        throw Refusal(400, "InvalidRequest", "a chunk has no size");
      }
      ended_ = remaining_ == 0;
    }
    line_.clear();
    return end + 1;
  }

  std::string line_;
  std::string trailers_;
  uint64_t remaining_ = 0;
  bool ended_ = false;
};

}  // namespace

class RequestReader::Parser final : public beast::http::basic_parser<true> {
 public:
  explicit Parser(const RequestReader& reader) : reader_(reader) {
    header_limit(kMaxHeadBytes);
    body_limit(UINT64_MAX);
    eager(true);
    request_.headers.reserve(16);
  }

 private:
  using Text = beast::string_view;
  using Code = beast::error_code;

  void on_request_impl(beast::http::verb, Text method, Text target, int, Code&) override {
    request_.method = view(method);
    request_.set_target(view(target));
  }

  void on_field_impl(beast::http::field, Text name, Text value, Code&) override {
    if (!is_header_done()) request_.headers.emplace_back(lowercase(view(name)), view(value));
  }

  void on_header_impl(Code&) override {
    if (request_.header("x-amz-content-sha256").starts_with("STREAMING-") ||
        request_.header("content-encoding").find("aws-chunked") != std::string_view::npos) {
      aws_chunks_.emplace();
      request_.body_size = http::parse_unsigned(request_.header("x-amz-decoded-content-length"));
    } else if (!chunked()) {
      request_.body_size = content_length().value_or(0);
    }
    reader_.on_head_(std::move(request_));
  }

  size_t on_body_impl(Text body, Code&) override {
    if (aws_chunks_) {
      aws_chunks_->feed(view(body), reader_.on_body_);
    } else {
      reader_.on_body_(view(body));
    }
    return body.size();
  }

  size_t on_chunk_body_impl(uint64_t, Text body, Code& code) override {
    return on_body_impl(body, code);
  }

  void on_finish_impl(Code&) override {
    if (!aws_chunks_) return;
    if (!aws_chunks_->ended()) {
      throw Refusal(400, "IncompleteBody", "the body ends before its last chunk");
    }
    for (const std::string& line : split(aws_chunks_->trailers(), '\n')) {
      const size_t colon = line.find(':');
      if (colon == std::string::npos || !reader_.on_trailer_) continue;
      reader_.on_trailer_(lowercase(line.substr(0, colon)),
                          std::string(trim(line.substr(colon + 1))));
    }
  }

  void on_response_impl(int, Text, int, Code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Code&) override {}
  void on_chunk_header_impl(uint64_t, Text, Code&) override {}
  /// Only recent versions of Boost have this to override; earlier ones call `on_field_impl`.
  void on_trailer_field_impl(beast::http::field, Text, Text, Code&) {}

  const RequestReader& reader_;
  Request request_;
  std::optional<AwsChunks> aws_chunks_;
};

RequestReader::RequestReader(std::function<void(Request)> on_head,
                             std::function<void(std::string_view)> on_body,
                             std::function<void(std::string, std::string)> on_trailer)
    : on_head_(std::move(on_head)),
      on_body_(std::move(on_body)),
      on_trailer_(std::move(on_trailer)),
      parser_(std::make_unique<Parser>(*this)) {}

RequestReader::~RequestReader() = default;

bool RequestReader::feed(std::string_view bytes) {
  if (!unread_.empty()) bytes = unread_ += bytes;
  while (!bytes.empty() && !parser_->is_done()) {
    // Beast asserts when it is shown the start of a last chunk twice.
    if (parser_->is_header_done() && parser_->chunked() && bytes.size() < kLastChunk.size()) break;
    beast::error_code code;
    bytes.remove_prefix(parser_->put(boost::asio::buffer(bytes.data(), bytes.size()), code));
    if (code == beast::http::error::need_more && bytes.size() <= kMaxHeadBytes) break;
    if (code) throw Refusal(400, "BadRequest", "not an HTTP/1.1 request: {}", code.message());
  }
  unread_ = std::string(bytes);
  return parser_->is_done();
}

bool RequestReader::next_request() {
  const bool keep_alive = parser_->keep_alive();
  parser_ = std::make_unique<Parser>(*this);
  return keep_alive;
}

}  // namespace headrace::serve
