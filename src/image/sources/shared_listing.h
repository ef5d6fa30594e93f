#pragma once

#include <functional>

#include "image/sources/shards.h"

namespace headrace::image {

/// Calls `list`, unless a process of this host has listed these versions of these remote shards
/// with the same options, or is doing so now. Listings are manifests in `options.listings_folder`;
/// where that cannot be written, each process lists for itself.
std::shared_ptr<const Dataset> list_once_on_host(
    const std::vector<Shard>& shards, const SourceOptions& options, const IoContext& io,
    const std::function<std::shared_ptr<const Dataset>()>& list);

}  // namespace headrace::image
