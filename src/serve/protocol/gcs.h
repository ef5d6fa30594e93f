#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "serve/protocol/call.h"

// The parts of the JSON API of GCS.
namespace headrace::serve::gcs {

/// A JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);
/// An object's resource. `crc32c` is left out if it is empty.
std::string object_json(std::string_view bucket, const ObjectStatus& object,
                        std::string_view crc32c = "");
Response json_reply(std::string text);

/// The "name" of a resource; empty if it has none, or if `json` is empty.
std::string parse_name(std::string_view json);
struct ComposeSource {
  std::string name;
  std::optional<uint64_t> generation;  ///< That it must have.
};
std::vector<ComposeSource> parse_compose(std::string_view json);

/// For the paths below /upload.
Route route_upload(const Request& request);

}  // namespace headrace::serve::gcs
