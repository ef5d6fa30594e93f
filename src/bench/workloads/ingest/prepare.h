#pragma once

#include <optional>
#include <string>

#include "bench/support/progress.h"
#include "bench/workloads/ingest/inventory.h"

namespace headrace::bench {

inline constexpr int kMaxImages = 100'000'000;

/// N if `source` is "images:N". Throws kUsage for a bad N.
std::optional<uint64_t> generated_image_count(std::string_view source);

/// Writes `count` images under `destination`, as class folders or shards. They are generated if
/// `originals` is null; otherwise those, which must be loose files, are repeated or thinned evenly.
/// Returns the bytes of the images.
uint64_t write_images(const Inventory* originals, uint64_t count, Packing packing,
                      const Location& destination, Progress& progress, const IoContext& io);

/// Copies shards as they are, under names that keep their order.
void copy_shards(const Inventory& shards, const Location& destination, Progress& progress,
                 const IoContext& io);

/// Empty and zero mean not given.
struct ImagePreparation {
  int count = 0;
  std::string format;
};

/// `headrace prepare` for images. Unless `overwrite` is set, the destination must be empty.
void prepare_images(const std::string& source, const StorageOptions& source_options,
                    const Location& destination, bool overwrite,
                    const ImagePreparation& preparation, const std::stop_token& stop);

}  // namespace headrace::bench
