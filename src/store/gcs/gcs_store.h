#pragma once

#include <memory>
#include <string>

#include "store/settings.h"
#include "store/store.h"

namespace headrace::gcs {

/// One bucket of Google Cloud Storage, or of an emulator.
std::shared_ptr<Store> make_store(const std::string& bucket, const StoreSettings& settings);

}  // namespace headrace::gcs
