#pragma once

#include <exception>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tensor/checkpoint.h"

namespace headrace {

inline constexpr std::string_view kDcpMetadataName = ".metadata";
/// With use_collectives=False, each rank writes metadata of its own.
inline constexpr std::string_view kDcpRankMetadataName = "__0.metadata";
inline constexpr std::string_view kDcpDataSuffix = ".distcp";
inline constexpr std::string_view kIndexSuffix = ".index.json";
inline constexpr std::string_view kSafetensorsName = "model.safetensors";
inline constexpr std::string_view kTorchSaveName = "pytorch_model.bin";

/// The format whose files usually end as `name` does, if any.
std::optional<Format> format_of_file_name(std::string_view name);
inline bool has_checkpoint_suffix(std::string_view name) {
  return format_of_file_name(name).has_value();
}

/// The first few, for a message.
std::string some_of(std::vector<std::string> names);

/// Throws kInvalidData unless `name` is a relative path that stays inside its folder.
void check_relative_path(std::string_view name);

/// The files directly inside a folder, by name.
class Folder {
 public:
  /// Lists the folder. Where the store cannot or may not, it looks up the well-known names.
  Folder(const Location& location, const IoContext& io);

  const Location& location() const { return location_; }
  const std::map<std::string, ObjectInfo, std::less<>>& files() const { return files_; }

  /// If not, `files` holds only those that were looked up by name.
  bool is_listed() const { return listed_; }

  /// The names that opening starts from: DCP metadata, an index of shards, or the checkpoint's
  /// files themselves. Empty if the folder holds no checkpoint.
  std::vector<std::string> entry_points() const;

  /// The most preferred of the names that only a checkpoint goes by, such as `kDcpMetadataName`.
  std::optional<std::string> well_known_entry_point() const;

  /// The shards that the index called `index_name` most likely names, going by their names alone.
  std::vector<std::string> likely_shards(std::string_view index_name) const;

  /// The files that `referrer` names, in the same order. Throws if one is missing or lies outside.
  std::vector<ObjectInfo> require(const std::vector<std::string>& names, std::string_view referrer,
                                  const IoContext& io) const;

  /// Throws the best explanation of why there are no entry points.
  [[noreturn]] void fail_no_checkpoint() const;

 private:
  std::vector<std::string> names_ending(std::string_view suffix) const;

  Location location_;
  std::map<std::string, ObjectInfo, std::less<>> files_;
  std::vector<std::string> subfolders_;
  bool listed_ = false;
  std::exception_ptr listing_denied_;
};

}  // namespace headrace
