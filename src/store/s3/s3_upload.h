#pragma once

#include <memory>
#include <string>

#include "store/s3/upload_target.h"

namespace headrace::s3 {

std::unique_ptr<remote::UploadProtocol> make_upload(remote::RemoteStore& store, Dialect& dialect,
                                                    const StoreSettings& settings, std::string key,
                                                    const WriteOptions& options);

}  // namespace headrace::s3
