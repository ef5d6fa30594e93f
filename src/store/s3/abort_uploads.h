#pragma once

#include <string>

#include "store/remote/remote_store.h"

namespace headrace::s3 {

/// `Store::abort_uploads` for multipart uploads, on S3 or GCS. `bucket_url` is what the service
/// completes to the bucket's URL, without a final slash.
void abort_multipart_uploads(remote::RemoteStore& store, const std::string& bucket_url,
                             const std::string& folder, const NameFilter& chosen,
                             const IoContext& io);

}  // namespace headrace::s3
