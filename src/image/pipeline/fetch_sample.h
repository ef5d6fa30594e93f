#pragma once

#include "image/pipeline/feed.h"

// Reading one sample with one request: an object of its own, or its range of a shard.
namespace headrace::image {

/// The bytes that `fetch_sample` will read, if the listing tells.
std::optional<uint64_t> stored_size(const Collection::Member& member);

/// Starts to fill `sample`, which is `member`. Every outcome arrives at `done`.
void fetch_sample(const Collection::Member& member, Sample sample, const FeedContext& context,
                  std::function<void(Sample)> done);

}  // namespace headrace::image
