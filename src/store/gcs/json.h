#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/store.h"

// The documents of GCS's JSON API. Unless stated, a parser throws kInvalidData for anything else.
namespace headrace::gcs {

/// The version is the generation.
ObjectInfo parse_object(std::string_view body);
/// In key order, without folder markers.
ListPage parse_listing(std::string_view body);
/// The explanation in an error of the JSON or the XML API; empty if there is none. Never throws.
std::string parse_error(std::string_view body);

/// A multipart/related body, with the boundary "headrace", that creates an empty object.
std::string empty_object_document(const std::string& name);
std::string compose_document(const std::vector<std::string>& sources);

}  // namespace headrace::gcs
