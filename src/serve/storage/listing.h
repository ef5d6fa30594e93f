#pragma once

#include <string>
#include <vector>

#include "serve/storage/buckets.h"
#include "serve/storage/folder_index.h"

namespace headrace::serve {

struct ListQuery {
  std::string prefix;
  std::string delimiter;
  std::string first;  ///< Nothing that sorts before this is listed.
  std::string end;    ///< Unless empty, nothing from this on is listed.
  size_t limit = 0;   ///< Of objects and prefixes together.
};

struct Listing {
  std::vector<ObjectStatus> objects;
  std::vector<std::string> prefixes;
  std::string next;  ///< The `first` of the next page; empty on the last.
};

/// One page, in key order, at a cost that does not depend on how many pages come before it.
Listing list_objects(const Buckets& buckets, FolderIndex& index, const std::string& bucket,
                     const ListQuery& query);

}  // namespace headrace::serve
