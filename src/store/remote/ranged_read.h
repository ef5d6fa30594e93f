#pragma once

#include <optional>
#include <string>

#include "store/remote/service.h"
#include "store/store.h"

namespace headrace::remote {

/// Store::read for any service. `whole_object` is the GET for all of the object, at any version.
void start_read(Service& service, http::Request whole_object, ReadRequest request, ReadSink& sink,
                const IoContext& io);

/// Store::stat by reading one byte, for servers where HEAD may be refused or say too little.
std::optional<ObjectInfo> stat_by_reading(Store& store, const std::string& key,
                                          const IoContext& io);

}  // namespace headrace::remote
