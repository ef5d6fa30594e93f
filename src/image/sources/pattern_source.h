#pragma once

#include "image/sources/folder.h"

namespace headrace::image {

/// A source with wildcards or braces.
struct PatternSource {
  /// Unset if `source` has neither, or has them only in the names of files and folders that exist.
  static std::optional<PatternSource> parse(std::string_view source, const SourceOptions& options,
                                            const IoContext& io);

  FolderFiles list(const SourceOptions& options, const IoContext& io) const;

  std::string folder;
  std::string pattern;
  bool can_list = false;
  std::vector<std::string> shards;  ///< If braces name them all, without a listing.
};

}  // namespace headrace::image
