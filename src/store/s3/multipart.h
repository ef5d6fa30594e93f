#pragma once

#include <string>

#include "store/remote/upload.h"

namespace headrace::s3 {

/// S3's multipart upload, which GCS speaks too.
class MultipartUpload final : public remote::PartedUpload {
 public:
  /// `bucket_url` is what the service completes to the bucket's URL, without a final slash.
  MultipartUpload(remote::RemoteStore& store, std::string bucket_url, std::string key,
                  bool overwrite);

  /// False if the store answers with one of the statuses that mean `unsupported`.
  bool begin(const std::vector<int>& unsupported, const IoContext& io);

  remote::Exchange part(int number) override;
  remote::Published complete(const std::vector<http::Reply>& replies, const IoContext& io) override;
  void clean_up(const IoContext& io) override;

 private:
  remote::Exchange exchange(const char* method, http::Query query) const;
  /// Asks the store to join the parts. Before the `last_try`, a refusal of them is only a reply.
  http::Reply join(const std::vector<std::string>& etags, bool last_try,
                   remote::Published& published, const IoContext& io) const;
  /// Replaces the ETags with those that the store lists.
  void refresh(std::vector<std::string>& etags, const IoContext& io) const;
  void abort(const std::string& id, const IoContext& io) const;
  void abort_orphans(const IoContext& io) const;

  remote::RemoteStore& store_;
  const std::string bucket_url_;
  const std::string key_;
  const bool overwrite_;
  std::string id_;  ///< Empty unless the upload is open.
  bool may_have_orphans_ = false;
  bool etags_repeat_ = false;
};

}  // namespace headrace::s3
