#pragma once

#include <memory>

#include "store/hub/hub_url.h"
#include "store/settings.h"
#include "store/store.h"

namespace headrace::hub {

/// One commit of a repository on the Hugging Face Hub.
std::shared_ptr<Store> make_store(const Repository& repository, const StoreSettings& settings);

}  // namespace headrace::hub
