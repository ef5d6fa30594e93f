#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "store/remote/upload.h"

namespace headrace::s3 {

/// What a store has not yet shown that it lacks.
struct Dialect {
  std::atomic<bool> conditions = true;
  std::atomic<bool> checksums = true;
  /// Whether the ETag of a part is its MD5.
  std::atomic<bool> md5_etags = true;
  /// On R2, a second copy of a part that is cancelled takes the first with it.
  std::atomic<bool> part_hedges = true;

  /// The exception: whether it has shown that it knows CRCs. Older servers ignore their headers.
  std::atomic<bool> states_checksums = false;
};

/// One object that is written with S3's protocol, which is also the XML API of GCS. The store's
/// `diagnose` must call a request that it does not implement kUsage.
struct UploadTarget {
  remote::RemoteStore& store;
  Dialect& dialect;
  /// What the service completes to the bucket's URL, without a final slash.
  std::string bucket_url;
  std::string key;
  WriteOptions options;
  /// For the request that creates the object or its upload: the token, encryption and so on.
  http::Headers creation_headers;
  bool on_gcs = false;

  remote::Exchange exchange(const char* method, http::Query query = {}) const;

  /// Calls `send` with the headers that a request to publish the object should add: the first of
  /// `checksums` that the store takes, if any, and the condition that the key is free, if it has
  /// that.
  remote::Published publish(std::vector<http::Headers> checksums,
                            const std::function<remote::Published(const http::Headers&)>& send,
                            const IoContext& io) const;
};

}  // namespace headrace::s3
