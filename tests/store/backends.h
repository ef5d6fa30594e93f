#pragma once

#include <memory>
#include <string>

#include "store/store.h"

namespace headrace::test {

/// A running store with one empty bucket.
struct Backend {
  virtual ~Backend() = default;

  Location root;
  /// Of its server; 0 for local files.
  int port = 0;
  /// Why there is no `root`, if there is none.
  std::string missing;
  /// Whether it refuses a read of a replaced version, and a write that must not overwrite.
  bool preconditions = true;
  /// Whether it splits a long listing into pages.
  bool pages = true;
};

std::unique_ptr<Backend> start_local();
std::unique_ptr<Backend> start_builtin_s3();
std::unique_ptr<Backend> start_builtin_gcs();
/// In a region that the client must discover.
std::unique_ptr<Backend> start_minio();
std::unique_ptr<Backend> start_gcs_emulator();

}  // namespace headrace::test
