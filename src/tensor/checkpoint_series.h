#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tensor/dcp_commit.h"

namespace headrace {

/// The DCP checkpoints of one training run, in the folders `step-N` of `root`. Any number of
/// processes may read them, and one job at a time may save. Thread-safe.
///
/// Before a save writes anything it leaves a claim in `root`, named for its step and a random id,
/// and that id goes into the name of each of its data files. So even after a kill, a listing proves
/// which files are the series' own, and no others are ever removed.
class CheckpointSeries {
 public:
  /// Unless `keep` is unset, `finish` removes all but that many of the series' own checkpoints.
  CheckpointSeries(Location root, std::optional<int64_t> keep);

  Location folder_of(int64_t step) const;

  /// The complete steps, whoever saved them, in rising order. A step is complete when its metadata
  /// opens and every data file that it names is there at its full length.
  std::vector<int64_t> steps(const IoContext& io);
  std::optional<int64_t> latest(const IoContext& io);

  /// One rank, first: clears what failed saves left, and claims `step`. Returns the options with
  /// which every rank must save it.
  SaveOptions begin(int64_t step, SaveOptions options, const IoContext& io);
  /// One rank, after the commit: checks that `step` is complete, and then removes old checkpoints.
  /// What cannot be removed is logged, and tried again after the next save.
  void finish(int64_t step, const IoContext& io);

 private:
  using SaveIds = std::set<std::string>;
  struct Listing;
  struct StepFolder;
  struct KnownMetadata {
    std::string version;
    std::shared_ptr<const DcpFileEnds> files;
  };

  Location claim_of(int64_t step, std::string_view save_id) const;
  Listing list(const IoContext& io) const;
  std::shared_ptr<const DcpFileEnds> files_named_by(int64_t step, const ObjectInfo& metadata,
                                                    const IoContext& io);
  void forget(int64_t step);
  StepFolder inspect(int64_t step, const IoContext& io);
  bool is_complete(int64_t step, const IoContext& io);

  /// The steps that may hold something of a failed save or of a removal that was cut short.
  std::vector<int64_t> unsettled_steps(const Listing& listing, const IoContext& io) const;
  /// Removes the files and uploads of the saves that the folder's checkpoint does not use, and
  /// returns their ids.
  SaveIds clear_unused(const StepFolder& folder, SaveIds ids, const IoContext& io) const;
  /// Removes what `finish` does, given the complete folder of its step.
  void remove_old(const StepFolder& saved, int64_t step, const Listing& listing,
                  const IoContext& io);

  const Location root_;
  const std::optional<int64_t> keep_;
  std::mutex mutex_;
  /// Of the last steps, since the metadata of a large job takes seconds to read.
  std::map<int64_t, KnownMetadata> known_;
};

}  // namespace headrace
