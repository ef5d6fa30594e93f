#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/file.h"

namespace headrace::serve {

/// Throws the Refusal that suits the current `errno`.
[[noreturn]] void refuse_errno(std::string_view action);

/// A hidden file that is removed unless it is moved into place. Several threads may write to
/// different parts of it.
class StagedFile {
 public:
  explicit StagedFile(FileDescriptor folder);
  StagedFile(StagedFile&&) noexcept = default;
  ~StagedFile();

  int descriptor() const { return file_.get(); }
  void write(uint64_t offset, std::string_view bytes) const;
  void copy(uint64_t offset, int source, uint64_t source_offset, uint64_t length) const;
  void truncate(uint64_t size) const;
  /// Makes the present its time of modification.
  void stamp() const;
  /// False, with `errno` set, on failure.
  bool move_to(int folder, const std::string& name);

 private:
  FileDescriptor folder_;  ///< None once the file has moved.
  std::string name_;
  FileDescriptor file_;
};

}  // namespace headrace::serve
