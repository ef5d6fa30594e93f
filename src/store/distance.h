#pragma once

#include "store/store.h"

namespace headrace {

/// True for local files, and once a server has answered as fast as only this machine or its local
/// network can.
bool is_near(const Store& store);

}  // namespace headrace
