#pragma once

#include <memory>

#include "store/store.h"

namespace headrace {

/// The file system as a store whose keys are absolute paths.
std::shared_ptr<Store> local_store();

}  // namespace headrace
