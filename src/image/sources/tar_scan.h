#pragma once

#include <nlohmann/json_fwd.hpp>

#include "image/sources/labels.h"
#include "image/sources/names.h"
#include "image/sources/tar_reader.h"

namespace headrace::image {

/// The most that is parsed of a sample's JSON or label.
inline constexpr uint64_t kMaxTarTextBytes = 16 * kMiB;

/// Where one shard's samples have a field.
struct FieldScan {
  /// Of the member that the field names or, in a sample without it, of the JSON.
  std::vector<Extent> extents;
  bool is_member = false;    ///< In some sample.
  bool is_json_key = false;  ///< Likewise.
  std::optional<uint64_t> first_without_member;
};

struct TarScan {
  NameList keys;
  std::vector<Extent> images;
  LabelCollector labels;
  std::vector<FieldScan> fields;
  /// What the first sample has, for messages.
  std::vector<std::string> offered;
};

/// Finds the samples of a shard. Neighbouring members are one sample if their paths agree up to the
/// first dot of the file name, and the rest is a member's name: "jpg", "seg.png".
TarScan scan_tar(const Shard& shard, const SourceOptions& options, size_t requests,
                 const IoContext& io);

/// The value that "caption", "json.caption" or "exif.Model" names in a sample's JSON, or null.
const nlohmann::json* find_json_key(const nlohmann::json& json, std::string_view name);

}  // namespace headrace::image
