#pragma once

#include <set>

#include "image/sources/listing.h"
#include "image/sources/pattern.h"

#include "image/dataset.h"

namespace headrace::image {

/// So many images beside class folders or shards are logos or previews, not a dataset.
inline constexpr uint64_t kMaxStrayImages = 2;

/// The files of a folder that a source or a pattern chooses.
struct FolderFiles {
  std::string url;  ///< Ends in '/'.
  Location location;
  std::vector<ListedRun> runs;
  std::optional<Pattern> pattern;

  template <typename Visit>
  void for_each(Visit visit) const {
    for (const ListedRun& run : runs) {
      for (size_t i = 0; i < run.names.size(); ++i) visit(run.names[i]);
    }
  }
};

/// Lists what matches `pattern`, or everything if that is empty. With `at_any_depth`, a pattern
/// that matches nothing at the top is tried further down. Throws kNotFound if it matches nothing.
FolderFiles choose_files(std::string_view url, std::string_view pattern, bool at_any_depth,
                         const SourceOptions& options, const IoContext& io);

/// The URLs of the folder's shards, or none if it is its images that are meant. Throws if that is
/// unclear, if it mixes splits, or if a shard is missing.
std::vector<std::string> choose_shards(FolderFiles& files, const SourceOptions& options);

/// The dataset of a folder's images, labelled by their class folders if they have any.
std::shared_ptr<const Dataset> open_images(FolderFiles files, const SourceOptions& options,
                                           const IoContext& io);

/// The words of a name such as "seg_train", "val2017" or "myTestSet".
struct SplitName {
  explicit SplitName(std::string_view name);

  std::set<std::string_view> splits;  ///< Those it names, of "train", "test" and "validation".
  std::string other_words;
};

}  // namespace headrace::image
