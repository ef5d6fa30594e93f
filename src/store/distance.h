#pragma once

#include "store/store.h"

namespace headrace {

/// True for local files, and while a server answers as fast as only this machine or its local
/// network can.
bool is_near(const Store& store);

/// How many requests a host keeps in flight to a near server. More would only push each other's
/// bytes out of the cores' caches.
int near_server_requests();

}  // namespace headrace
