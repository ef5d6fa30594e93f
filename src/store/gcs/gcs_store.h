#pragma once

#include <memory>
#include <string>

#include "store/settings.h"
#include "store/store.h"

namespace headrace::gcs {

/// One bucket of Google Cloud Storage, or of an emulator. It must never be destroyed.
std::shared_ptr<Store> make_store(const std::string& bucket, const StoreSettings& settings);

}  // namespace headrace::gcs
