#pragma once

#include <optional>
#include <string>

#include "store/files/file_list.h"

namespace headrace {

struct CopyOptions {
  FileFilter filter;
  /// Whether to go on from earlier copies to the same place, and leave what later ones need.
  bool resume = true;
  std::optional<bool> progress;  ///< See `ProgressBar`.
};

struct CopySummary {
  uint64_t files = 0;
  uint64_t bytes = 0;
  uint64_t current_files = 0;  ///< Further ones, which an earlier copy had put there.
};

/// Copies a file, or what a folder holds, and replaces files of the same names. A file goes into
/// `destination` if that ends in '/' or is a local folder. Each file is complete or invisible, and
/// a folder holds `kUnfinishedMarker` until all are.
CopySummary copy_files(const Location& source, const Location& destination,
                       const CopyOptions& options, const IoContext& io);

/// Copies into the local `folder`, and returns its path. Without one it takes a folder in the
/// cache, which it also clears of what `source` no longer has; local files then stay where they
/// are.
std::string download(const Location& source, const std::optional<std::string>& folder,
                     const CopyOptions& options, const IoContext& io);

}  // namespace headrace
