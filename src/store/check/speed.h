#pragma once

#include "store/check/finding.h"
#include "store/check/scratch.h"

// The checks that measure. Transfers grow up to `max_bytes`, until one takes about two seconds.
namespace headrace::check {

Finding measure_latency(Store& store, const ObjectInfo& object, const IoContext& io);
/// Sets `written` to the largest object.
Finding measure_upload(Scratch& scratch, uint64_t max_bytes, ObjectInfo& written,
                       const IoContext& io);
Finding measure_download(Store& store, const ObjectInfo& object, uint64_t max_bytes,
                         const IoContext& io);

}  // namespace headrace::check
