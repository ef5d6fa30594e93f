#pragma once

#include <vector>

#include "image/sources/names.h"
#include "store/store.h"

namespace headrace::image {

/// Consecutive files of a listing, named relative to its folder.
struct ListedRun {
  NameList names;
  std::vector<uint64_t> sizes;
};

/// Every file below `folder` that is not hidden, in key order. Ranges of keys are listed in
/// parallel, so that a million keys take seconds even in one flat folder.
std::vector<ListedRun> list_files(const Location& folder, const IoContext& io);

}  // namespace headrace::image
