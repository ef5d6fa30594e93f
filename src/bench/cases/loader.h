#pragma once

#include <memory>
#include <string>

#include "bench/cases/params.h"

namespace headrace::bench {

class NativeWorker;
struct WorkerSetup;

enum class Role {
  kPeer,     ///< Another library's loader, or the user's.
  kOurs,     ///< It takes the keys that tune Headrace.
  kCeiling,  ///< It moves as many bytes as a loader must, and does nothing with them.
};

/// A loader that a workload can measure: a row of the workload's loaders.cpp. The harness goes by
/// these traits, never by the name.
struct Loader {
  std::string name;  ///< Empty for the user's own.
  Role role = Role::kPeer;
  std::unique_ptr<NativeWorker> (*native)(const WorkerSetup& setup) = nullptr;
  std::string driver;    ///< In Python, as "MODULE:CLASS".
  std::string packages;  ///< What to give pip when the driver cannot be imported.
  /// For a loader that has both: whether a case needs the driver.
  bool (*needs_python)(const Params& params) = nullptr;

  /// Each host keeps a copy of the files in memory.
  bool copies_files = false;
  /// It is told how every tensor is sharded, in place of its own rank's slices.
  bool takes_sharding = false;
  /// It is told every image's key and label, in place of listing them.
  bool takes_records = false;
  /// It always runs under Ray Train.
  bool needs_trainer = false;
  /// It continues an epoch after its workers were killed.
  bool resumes = false;
  /// Why it reads more than it needs, if it has a cause of its own.
  std::string over_read_cause;

  bool is_ceiling() const { return role == Role::kCeiling; }
  bool runs_natively(const Params& params) const {
    return native != nullptr && (needs_python == nullptr || !needs_python(params));
  }
};

}  // namespace headrace::bench
