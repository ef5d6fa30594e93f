#pragma once

#include <span>

#include "base/buffer.h"
#include "image/transform.h"
#include "store/store.h"

// Fetching and decoding as single steps, for pipelines that another engine runs.
namespace headrace::image {

/// The content of each URL, many requests in flight.
std::vector<std::string> fetch_all(const std::vector<std::string>& urls, const StoreSet& stores,
                                   const IoContext& io);

/// One batch of `images`, each with its augmentation seed. Zero `threads` is one for each core.
std::shared_ptr<Buffer> decode_all(std::span<const std::string_view> images,
                                   std::span<const uint64_t> seeds, const Transform& transform,
                                   int threads, const std::stop_token& stop);

}  // namespace headrace::image
