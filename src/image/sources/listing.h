#pragma once

#include <vector>

#include "image/sources/names.h"
#include "store/store.h"

namespace headrace::image {

/// Consecutive files of a listing, named relative to its folder.
struct ListedRun {
  NameList names;
  std::vector<uint64_t> sizes;
  std::vector<uint64_t> versions;  ///< `hash_text` of each.
  std::vector<std::string> broken_links;
};

/// Every file below `folder` that is not hidden and whose name there begins with `start`, in key
/// order. Ranges of keys are listed in
/// parallel, so that a million keys take seconds even in one flat folder.
std::vector<ListedRun> list_files(const Location& folder, std::string_view start,
                                  const IoContext& io);

}  // namespace headrace::image
