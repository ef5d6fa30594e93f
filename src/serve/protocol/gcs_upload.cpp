#include <algorithm>
#include <memory>

#include "base/text.h"
#include "serve/protocol/gcs.h"

namespace headrace::serve::gcs {
namespace {

constexpr size_t kMaxPreambleBytes = 256 * kKiB;
constexpr size_t kMaxBoundaryBytes = 70;
constexpr size_t kTailBytes = 256;

Receiver upload_media(const Call& call) {
  return write_object(
      call, [](const Call& call, const ObjectStatus& object, const Attributes& attributes) {
        return json_reply(object_json(call.bucket, object, attributes));
      });
}

/// A multipart/related body: a resource in JSON, then the object. Lines end in CRLF, or, from some
/// clients, in LF alone. The object streams to its file, and the closing line is cut off after.
class RelatedUpload {
 public:
  explicit RelatedUpload(const Call& call) : call_(call), key_(call.key) {}

  void write(std::string_view bytes) {
    if (!file_) {
      const size_t taken = std::min(bytes.size(), kMaxPreambleBytes - preamble_.size());
      preamble_ += bytes.substr(0, taken);
      bytes.remove_prefix(taken);
      if (!read_preamble() && preamble_.size() == kMaxPreambleBytes) throw malformed();
    }
    if (file_) append(bytes);
  }

  Response finish() {
    const size_t end = tail_.rfind(delimiter_ + "--");
    if (!file_ || end == std::string::npos) throw malformed();
    file_->truncate(size_ - (tail_.size() - end));
    checksums_.add(bytes_of(tail_).first(end));
    check_claim(checksums_.crc32c, resource_.crc32c);
    check_claims(checksums_, call_.request);
    const Attributes attributes{checksums_, resource_.metadata};
    const ObjectStatus object = call_.storage.buckets.publish(
        call_.bucket, key_, *file_, precondition_of(call_.request), attributes);
    return json_reply(object_json(call_.bucket, object, attributes));
  }

 private:
  static Refusal malformed() {
    return {400, "InvalidArgument", "the body must be multipart/related: JSON, then the object"};
  }

  /// Opens the file, if all that comes before the object has arrived.
  bool read_preamble() {
    const std::string_view text = preamble_;
    const size_t start = text.find("--");
    const size_t line_end = text.find('\n', start);
    if (line_end == std::string_view::npos) return false;
    const std::string_view boundary = trim(text.substr(start, line_end - start));
    if (boundary.size() > kMaxBoundaryBytes + 2) throw malformed();
    const std::string newline = text[line_end - 1] == '\r' ? "\r\n" : "\n";
    const std::string blank = newline + newline;
    delimiter_ = newline + std::string(boundary);

    const size_t json_begin = text.find(blank, start);
    const size_t json_end = text.find(delimiter_, json_begin);
    const size_t headers_end = text.find(blank, json_end);
    if (headers_end == std::string_view::npos) return false;
    resource_ = parse_resource(trim(text.substr(json_begin, json_end - json_begin)));
    if (key_.empty()) key_ = resource_.name;
    file_.emplace(call_.storage.buckets.stage(call_.bucket, key_));
    append(text.substr(headers_end + blank.size()));
    return true;
  }

  void append(std::string_view bytes) {
    file_->write(size_, bytes);
    size_ += bytes.size();
    // Bytes count towards the checksum once they are too far from the end to be the closing line.
    const size_t kept = std::min(bytes.size(), kTailBytes);
    const size_t leaving = tail_.size() - std::min(tail_.size(), kTailBytes - kept);
    checksums_.add(bytes_of(tail_).first(leaving));
    checksums_.add(bytes_of(bytes).first(bytes.size() - kept));
    tail_.erase(0, leaving);
    tail_ += bytes.substr(bytes.size() - kept);
  }

  const Call& call_;
  std::string key_;
  std::string preamble_;
  std::string delimiter_;
  std::optional<StagedFile> file_;
  uint64_t size_ = 0;
  std::string tail_;
  Resource resource_;
  Checksums checksums_;
};

Receiver upload_related(const Call& call) {
  const auto upload = std::make_shared<RelatedUpload>(call);
  return {[upload](std::string_view bytes) { upload->write(bytes); },
          [upload] { return upload->finish(); }};
}

Response start_resumable(const Call& call) {
  const Request& request = call.request;
  const Resource resource = parse_resource(call.body);
  const std::string key = call.key.empty() ? resource.name : call.key;
  precondition_of(request)(status_of(call.storage.buckets.find(call.bucket, key)));
  const std::string id = call.storage.resumable_uploads.add(std::make_shared<ResumableUpload>(
      call.storage.buckets, call.bucket, key,
      [request](const auto& current) { precondition_of(request)(current); }, resource.metadata));
  const std::string location = fmt::format(
      "{}://{}/upload/storage/v1/b/{}/o?uploadType=resumable&upload_id={}", call.storage.scheme,
      request.header("host"), http::percent_encode(call.bucket), id);
  return {.headers = {{"Location", location}}};
}

/// "bytes FIRST-LAST/TOTAL". "*" stands for an absent range or an unknown total.
struct ChunkRange {
  uint64_t first = 0;
  std::optional<uint64_t> total;
  bool is_last = false;  ///< The upload ends with this body, whatever its length.
};

ChunkRange parse_chunk_range(std::string_view text) {
  if (text.empty()) return {.is_last = true};
  const std::vector<std::string> halves = split(text.substr(text.find(' ') + 1), '/');
  const std::optional<uint64_t> first = http::parse_unsigned(split(halves.front(), '-').front());
  const std::optional<uint64_t> total = http::parse_unsigned(halves.back());
  if (halves.size() != 2 || (!first && halves[0] != "*") || (!total && halves[1] != "*")) {
    throw Refusal(400, "InvalidArgument", "Content-Range must be 'bytes FIRST-LAST/TOTAL'");
  }
  return {first.value_or(0), total, !total && halves[0].ends_with("-*")};
}

Receiver upload_chunk(const Call& call) {
  const auto upload = call.storage.resumable_uploads.at(call.request.parameter("upload_id"));
  const ChunkRange range = parse_chunk_range(call.request.header("content-range"));
  const auto offset = std::make_shared<uint64_t>(range.first);
  const auto write = [upload, offset](std::string_view bytes) {
    upload->write(*offset, bytes);
    *offset += bytes.size();
  };
  const auto finish = [upload, offset, range, &call] {
    const auto [size, attributes, object] =
        upload->settle(range.is_last ? *offset : range.total,
                       [&](const Checksums& whole) { check_claims(whole, call.request); });
    if (object) {
      call.storage.resumable_uploads.retire(call.request.parameter("upload_id"));
      return json_reply(object_json(upload->bucket(), *object, attributes));
    }
    Response send_more{.status = 308};
    if (size > 0) send_more.headers.emplace_back("Range", fmt::format("bytes=0-{}", size - 1));
    return send_more;
  };
  return {write, finish};
}

Response cancel_resumable(const Call& call) {
  const std::string_view id = call.request.parameter("upload_id");
  call.storage.resumable_uploads.at(id);
  call.storage.resumable_uploads.remove(id);
  return {.status = 499};
}

}  // namespace

Route route_upload(const Request& request) {
  const std::string_view type = request.parameter("uploadType");
  if (request.method == "DELETE") return {Operation::kOther, cancel_resumable};
  if (request.method != "POST" && request.method != "PUT") throw not_implemented(request);
  if (request.has("upload_id")) return {.operation = Operation::kWrite, .receive = upload_chunk};
  if (type == "resumable") return {Operation::kStartUpload, start_resumable};
  if (type == "multipart") return {.operation = Operation::kWrite, .receive = upload_related};
  if (type == "media") return {.operation = Operation::kWrite, .receive = upload_media};
  throw Refusal(400, "InvalidArgument", "uploadType must be media, multipart or resumable");
}

}  // namespace headrace::serve::gcs
