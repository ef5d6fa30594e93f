#pragma once

#include <string>

#include "base/file.h"
#include "store/store.h"

namespace headrace {

/// A hidden local file that grows until it replaces the one at `path`. It outlives a failure or a
/// killed process, so that the next copy of the same source goes on from its end.
class PartialFile {
 public:
  /// Removes what was begun for `path` from another `source`, which is a fingerprint.
  PartialFile(std::string path, const std::string& source);

  /// The hidden file as it is now.
  ObjectInfo describe() const;
  void append(Bytes bytes);
  ObjectInfo commit();
  void discard();

 private:
  std::string path_;
  std::string hidden_;
  FileDescriptor file_;
};

}  // namespace headrace
