#pragma once

#include <memory>
#include <string>

#include "store/settings.h"
#include "store/store.h"

namespace headrace::s3 {

/// One bucket of S3, or of a server that speaks its protocol.
std::shared_ptr<Store> make_store(const std::string& bucket, const StoreSettings& settings);

}  // namespace headrace::s3
