#pragma once

#include "image/sources/shards.h"

namespace headrace::image {

inline constexpr std::string_view kTarKind = "tar";

/// Scans WebDataset shards for their samples: KEY.jpg (or another image) with labels and fields
/// in other members or in KEY.json.
/// Knowing every shard's count is what lets all ranks take equal steps.
std::shared_ptr<const Dataset> open_tar(std::vector<Shard> shards, const SourceOptions& options,
                                        const IoContext& io);
std::shared_ptr<const Dataset> parse_tar_manifest(ManifestReader& manifest,
                                                  const SourceOptions& options);

}  // namespace headrace::image
