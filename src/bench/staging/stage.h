#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "bench/cases/case.h"
#include "bench/staging/builtin_store.h"
#include "bench/staging/fixtures.h"
#include "bench/support/progress.h"

namespace headrace::bench {

/// Where a case's data lies while it is measured.
enum class Placement {
  kInPlace,  ///< In the source's own bucket or web server.
  kBuiltin,  ///< On the built-in store.
  kLocal,    ///< In plain files.
  kBucket,   ///< Copied under a fresh prefix of the `store` URL.
};

/// Throws kUsage for a bad `store`, or for settings that do not apply to the placement.
Placement placement_of(const Case& point);

/// Sets up the place where a case's data lies, and removes all that was written there.
class Stage {
 public:
  Stage(const Case& point, Progress& progress, std::stop_token stop);
  ~Stage();

  Placement placement() const { return placement_; }
  /// Such as "built-in store, s3 profile".
  std::string description() const;

  /// Makes `files`, which are relative to the local `folder`, readable by the workers. Returns the
  /// URL of the folder that holds them, with a final '/'. Not for kInPlace.
  std::string publish(const std::string& folder, const std::vector<std::string>& files);

  /// The URL, with a final '/', of a fresh folder that workers may write to. Not for kInPlace.
  std::string make_scratch();
  /// Removes what was written to a scratch folder; destruction does that for all of them.
  void clear_scratch(const std::string& url);

  /// The harness's own way to a URL on this stage. Its traffic counts for no rank.
  Location open(const std::string& url) const;

  // The rest is for the launcher and the runner.
  StorageOptions storage_options(int rank) const;
  /// Points the vendors' libraries at the rank's listener, and away from any real service.
  EnvironmentChanges environment(int rank) const;
  /// A fresh local folder for the workers of one arm to meet in.
  std::string make_workdir();
  /// One for each rank; unset unless the store is the built-in one.
  std::optional<std::vector<serve::Meter>> meters();
  /// What the built-in store has used so far; 0 without one.
  double store_cpu_seconds() { return builtin_ ? builtin_->cpu_seconds() : 0; }
  /// For kBuiltin. `take_requests` gives those of each rank since `record_requests`.
  void record_requests() { builtin_->record_requests(); }
  std::vector<std::vector<RequestRecord>> take_requests();
  /// With `page_cache: cold`, evicts every local file that was published or written.
  void prepare_page_cache() const;

 private:
  std::string scheme() const;
  StorageOptions listener_options(int listener) const;
  std::string fresh_name() { return std::to_string(folders_made_++); }

  const Case& point_;
  Progress& progress_;
  std::stop_token stop_;
  Placement placement_;
  WorkFolder work_;
  std::optional<BuiltinStore> builtin_;
  std::string scratch_root_;
  std::vector<std::string> local_files_;
  int folders_made_ = 0;
};

}  // namespace headrace::bench
