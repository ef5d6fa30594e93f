#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/store.h"

namespace headrace {

/// Chooses files by their names below a folder. In a pattern '*' also matches '/', and a final '/'
/// takes a whole folder.
struct FileFilter {
  std::vector<std::string> include;  ///< Empty takes all.
  std::vector<std::string> exclude;

  bool takes(const std::string& name) const;
};

struct FileList {
  Location folder;
  /// Whether the URL named one file, which `folder` then holds.
  bool is_file = false;
  std::vector<ObjectInfo> files;  ///< In the order of their keys.

  std::string name_of(const ObjectInfo& file) const { return file.key.substr(folder.key.size()); }
};

/// The file at `location`, or all those below it. Throws kNotFound if there is none to take.
/// Nothing is listed if `filter` includes only plain names, so those work on any store.
FileList find_files(const Location& location, const FileFilter& filter, const IoContext& io);

}  // namespace headrace
