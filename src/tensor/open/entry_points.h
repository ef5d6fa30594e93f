#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensor/formats/folder.h"

// Which of a folder's files are its checkpoint. docs/formats.md gives the order.
namespace headrace {

struct EntryPoint {
  enum class Kind { kDcp, kIndex, kFile, kLooseFiles };

  Kind kind = Kind::kFile;
  /// One name, except for kLooseFiles.
  std::vector<std::string> names;
  /// For kIndex, the shards that it most likely names. For kLooseFiles, files that also belong
  /// unless they repeat a tensor, as another variant does.
  std::vector<std::string> others;
  /// Whether a framework gives this name only to a whole model's weights.
  bool is_well_known = false;
};

/// Lists a folder or, where that cannot be done, looks up the well-known names of `variant`.
Folder list_checkpoint_folder(const Location& location, std::string_view variant,
                              const IoContext& io);

/// The best first. The others only count if those before them are indexes of no use.
std::vector<EntryPoint> entry_points(const Folder& folder, std::string_view variant,
                                     const IoContext& io);

/// For an index that the user named.
EntryPoint entry_point_of_index(const Folder& folder, const std::string& name);

/// Throws the best explanation of why there are no entry points.
[[noreturn]] void fail_no_checkpoint(const Folder& folder, std::string_view variant);

}  // namespace headrace
