#pragma once

#include <exception>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "store/store.h"

namespace headrace {

inline constexpr std::string_view kDcpMetadataName = ".metadata";
/// With use_collectives=False, each rank writes metadata of its own.
inline constexpr std::string_view kDcpRankMetadataName = "__0.metadata";
inline constexpr std::string_view kDcpDataSuffix = ".distcp";

/// Throws kInvalidData unless `name` is a relative path that stays inside its folder.
void check_relative_path(std::string_view name);

/// The files directly inside a folder, by name.
class Folder {
 public:
  /// Lists the folder. Where the store cannot or may not, it looks up `likely_names`.
  Folder(const Location& location, const IoContext& io,
         const std::vector<std::string>& likely_names = {});

  const Location& location() const { return location_; }
  const std::map<std::string, ObjectInfo, std::less<>>& files() const { return files_; }

  /// Each ends in '/'.
  const std::vector<std::string>& subfolders() const { return subfolders_; }

  /// If not, `files` holds only those that were looked up by name.
  bool is_listed() const { return listed_; }
  void throw_if_listing_was_denied() const;

  /// The files that `referrer` names, in the same order. Throws if one lies outside the folder.
  /// Soon after the first that is missing, it stops asking the store for those not listed.
  std::vector<std::optional<ObjectInfo>> find(const std::vector<std::string>& names,
                                              std::string_view referrer, const IoContext& io) const;
  /// As `find`, but throws if one is missing.
  std::vector<ObjectInfo> require(const std::vector<std::string>& names, std::string_view referrer,
                                  const IoContext& io) const;

 private:
  Location location_;
  std::map<std::string, ObjectInfo, std::less<>> files_;
  std::vector<std::string> subfolders_;
  bool listed_ = false;
  std::exception_ptr listing_denied_;
};

}  // namespace headrace
