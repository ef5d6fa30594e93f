#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "serve/protocol/call.h"

// The parts of the JSON API of GCS.
namespace headrace::serve::gcs {

/// A JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);
/// An object's resource.
std::string object_json(std::string_view bucket, const ObjectStatus& object,
                        const Attributes& attributes);
Response json_reply(std::string text);

/// What a client says of a bucket or an object. What it leaves out is empty.
struct Resource {
  std::string name;
  std::string crc32c;
  Metadata metadata;
};
/// `json` may be empty.
Resource parse_resource(std::string_view json);

struct ComposeSource {
  std::string name;
  std::optional<uint64_t> generation;  ///< That it must have.
};
struct Composition {
  std::vector<ComposeSource> sources;
  Resource destination;
  bool deletes_sources = false;
};
Composition parse_compose(std::string_view json);

/// For the paths below /upload.
Route route_upload(const Request& request);

}  // namespace headrace::serve::gcs
