#include "store/distance.h"

#include <algorithm>

#include "base/parallel.h"
#include "store/remote/service.h"

namespace headrace {

bool is_near(const Store& store) {
  const auto* service = dynamic_cast<const remote::Service*>(&store);
  return service != nullptr ? service->traffic().is_near() : !store.capabilities().remote;
}

int near_server_requests() { return std::min(4 * available_cores(), 16); }

}  // namespace headrace
