#include "store/distance.h"

#include "store/remote/service.h"

namespace headrace {

bool is_near(const Store& store) {
  const auto* service = dynamic_cast<const remote::Service*>(&store);
  return service != nullptr ? service->traffic().is_near() : !store.capabilities().remote;
}

}  // namespace headrace
