#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/store.h"

// The documents of GCS's JSON API. Unless stated, a parser throws kInvalidData for anything else.
namespace headrace::gcs {

struct StoredObject {
  ObjectInfo info;  ///< The version is the generation.
  std::optional<Checksum> checksum;
  std::string token;  ///< Of the upload that made it, if that was one of Headrace's.
};
StoredObject parse_object(std::string_view body);
/// In key order, without folder markers. `on_object` sees each of them.
ListPage parse_listing(std::string_view body,
                       const std::function<void(const StoredObject&)>& on_object = {});
/// Whether the body describes a zonal bucket, or its storage layout. Never throws.
bool describes_zonal_bucket(std::string_view body);
/// The explanation in an error of the JSON or the XML API; empty if there is none. Never throws.
std::string parse_error(std::string_view body);

/// What a request says of the object that it creates. Empty fields are left out.
struct NewObject {
  std::string name;
  std::string token;
  std::string storage_class;
  std::optional<Checksum> checksum;
};
std::string resource_document(const NewObject& object);
/// Also asks for the sources to be removed, which spares their charges under soft delete.
std::string compose_document(const NewObject& object, const std::vector<std::string>& sources);

}  // namespace headrace::gcs
