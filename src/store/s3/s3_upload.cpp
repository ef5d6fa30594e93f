#include "store/s3/s3_upload.h"

#include "base/random.h"
#include "base/text.h"
#include "store/remote/checksum_text.h"
#include "store/remote/md5.h"
#include "store/s3/multipart.h"
#include "store/s3/xml.h"

namespace headrace::s3 {
namespace {

std::string token_header() { return fmt::format("x-amz-meta-{}", remote::kTokenName); }

class Upload final : public remote::UploadProtocol {
 public:
  explicit Upload(UploadTarget target) : target_(std::move(target)) {
    target_.creation_headers.emplace_back(token_header(), token_);
  }

  remote::Published put(const std::vector<Bytes>& body, const std::optional<Checksum>& checksum,
                        const IoContext& io) override {
    remote::Published published = target_.publish(
        checksum ? checksum_headers(body, *checksum) : std::vector<http::Headers>(),
        [&](const http::Headers& headers) { return put_with(headers, body, io); }, io);
    if (published.checksum) target_.dialect.states_checksums = true;
    return published;
  }

  void begin(std::unique_ptr<remote::PartedUpload>& upload, const IoContext& io) override {
    upload = std::make_unique<MultipartUpload>(target_);
    static_cast<MultipartUpload&>(*upload).begin({}, io);
  }

  std::optional<remote::Occupant> occupant(const IoContext& io) override {
    remote::Exchange exchange = target_.exchange("HEAD");
    exchange.expected = {400, 404};
    http::Reply reply = perform(target_.store, exchange, io).reply;
    if (reply.status == 400) {
      // A refused HEAD has no body to say why. The empty object has no first byte.
      exchange.request.method = "GET";
      exchange.request.headers = {{"range", "bytes=0-0"}};
      exchange.expected = {404, 416};
      reply = perform(target_.store, exchange, io).reply;
    }
    if (reply.status == 404) return std::nullopt;
    return remote::Occupant{target_.store.version_of(reply),
                            reply.header(token_header()) == token_};
  }

 private:
  /// The best first. A store that may ignore the CRC gets an MD5 too, though some take only one.
  std::vector<http::Headers> checksum_headers(const std::vector<Bytes>& body,
                                              const Checksum& checksum) const {
    const std::pair crc(remote::amz_checksum_header(checksum.kind), remote::to_base64(checksum));
    if (target_.dialect.checksums && target_.dialect.states_checksums) return {http::Headers{crc}};
    remote::Md5 hash;
    for (const Bytes piece : body) hash.add(piece);
    const std::pair<std::string, std::string> md5("content-md5",
                                                  remote::to_base64(bytes_of(hash.finish())));
    if (md5.second.empty()) return {http::Headers{crc}};
    return {http::Headers{crc, md5}, http::Headers{crc}, http::Headers{md5}};
  }

  remote::Published put_with(const http::Headers& headers, const std::vector<Bytes>& body,
                             const IoContext& io) const {
    remote::Published published;
    remote::Exchange exchange = target_.exchange("PUT");
    exchange.request.headers = target_.creation_headers;
    exchange.request.headers.insert(exchange.request.headers.end(), headers.begin(), headers.end());
    exchange.request.body = body;
    exchange.expected = {412};
    exchange.parse = [&](const http::Reply& reply) {
      if (const ErrorDocument error = parse_error(reply.body); !error.code.empty()) {
        fail(ErrorKind::kUnavailable, "the store reported an error ({})",
             printable(error.summary()));
      }
      published.version = target_.store.version_of(reply);
      published.checksum = target_.store.stated_checksum(reply);
    };
    published.repeated = perform(target_.store, std::move(exchange), io).repeated;
    published.exists = !published.version;
    return published;
  }

  UploadTarget target_;
  const std::string token_ = random_token() + random_token();
};

}  // namespace

std::unique_ptr<remote::UploadProtocol> make_upload(remote::RemoteStore& store, Dialect& dialect,
                                                    const StoreSettings& settings, std::string key,
                                                    const WriteOptions& options) {
  http::Headers headers{{"x-amz-server-side-encryption", settings.server_side_encryption},
                        {"x-amz-server-side-encryption-aws-kms-key-id", settings.kms_key_id},
                        {"x-amz-acl", settings.acl},
                        {"x-amz-storage-class", settings.storage_class}};
  std::erase_if(headers, [](const auto& header) { return header.second.empty(); });
  return std::make_unique<Upload>(
      UploadTarget{store, dialect, "", std::move(key), options, std::move(headers)});
}

}  // namespace headrace::s3
