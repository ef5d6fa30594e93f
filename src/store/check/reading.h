#pragma once

#include <optional>

#include "store/check/finding.h"
#include "store/store.h"

// The checks that only read. Each takes an object that is not empty.
namespace headrace::check {

/// The largest object among the first that a few listings find in `folder` or below it.
std::optional<ObjectInfo> find_sample(const Location& folder, const IoContext& io);

Finding check_ranges(Store& store, const ObjectInfo& object, const IoContext& io);
/// Whether the object has one version, to which a read can be tied.
Finding check_stated_version(Store& store, const ObjectInfo& object, const IoContext& io);
Finding check_stated_checksum(Store& store, const ObjectInfo& object, const IoContext& io);

/// The remedy when a store gives other bytes than it should.
inline constexpr const char* kWrongBytesRemedy =
    "something changes bytes on their way; use https, and try without any proxy or cache";

}  // namespace headrace::check
