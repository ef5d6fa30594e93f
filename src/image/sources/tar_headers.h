#pragma once

#include <map>

#include "image/sources/shards.h"

namespace headrace::image {

/// Members up to this size are fetched with the headers, since they may be labels.
inline constexpr uint64_t kSmallMemberBytes = 8 * kKiB;

/// Runs of a shard's bytes, by their offset.
using ShardPieces = std::map<uint64_t, std::string>;

/// Fetches the headers and small members of a remote tar shard and leaves out the images between
/// them, with up to `requests` in flight. Unset if members are so small that reading everything is
/// better. The pieces only save a reader requests: it does not matter to its result if some are
/// lacking, or are not what they seemed.
std::optional<ShardPieces> fetch_tar_headers(const Shard& shard, size_t requests,
                                             const IoContext& io);

}  // namespace headrace::image
