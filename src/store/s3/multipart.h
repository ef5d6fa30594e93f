#pragma once

#include <atomic>
#include <string>

#include "store/s3/upload_target.h"

namespace headrace::s3 {

/// S3's multipart upload, which GCS speaks too.
class MultipartUpload final : public remote::PartedUpload {
 public:
  explicit MultipartUpload(UploadTarget target) : target_(std::move(target)) {}

  /// False if the store answers with one of the statuses that mean `unsupported`.
  bool begin(const std::vector<int>& unsupported, const IoContext& io);

  remote::Exchange part(int number, const std::shared_ptr<remote::PartBody>& body) override;
  bool learn_from(const Error& failure) override;
  remote::Published complete(std::vector<remote::SentPart> parts,
                             const std::optional<Checksum>& checksum, const IoContext& io) override;
  void clean_up(const IoContext& io) override;

 private:
  void add_checksum(http::Request& request, remote::PartBody& body) const;
  void check_by_md5(remote::Exchange& request, const std::shared_ptr<remote::PartBody>& body);
  /// Asks the store to join the parts. If it `may_object`, its objection is only a reply.
  http::Reply join(const std::vector<remote::SentPart>& parts, const http::Headers& headers,
                   bool may_object, remote::Published& published, const IoContext& io) const;
  remote::Published join_current(std::vector<remote::SentPart>& parts, const http::Headers& headers,
                                 const IoContext& io) const;
  /// Replaces the ETags with those that the store lists. False if it lacks a part.
  bool refresh(std::vector<remote::SentPart>& parts, const IoContext& io) const;

  const UploadTarget target_;
  std::string id_;  ///< Empty unless the upload is open.
  bool etags_repeat_ = false;
  bool sends_checksums_ = false;
  /// What the store has confirmed that it checks: each part, in a header or a trailer; the whole.
  bool checks_parts_ = false;
  bool checks_whole_ = false;
  /// Whether parts left without a checksum, to be compared with the one in the store's reply.
  bool checks_replies_only_ = false;
  /// Whether the ETag of any part has been its MD5.
  std::atomic<bool> has_md5_etags_ = false;
};

}  // namespace headrace::s3
