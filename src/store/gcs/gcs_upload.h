#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "store/s3/upload_target.h"

namespace headrace::gcs {

/// Ends the name of every temporary object of an upload, so that a lifecycle rule can match it.
/// Listings leave those out.
inline constexpr std::string_view kPartSuffix = ".headrace-part";

/// The name of the object that a temporary one was meant for. Unset for any other name.
std::optional<std::string_view> whole_of_part(std::string_view name);

/// An object's path in the JSON API.
std::string object_path(const std::string& bucket, const std::string& key);

/// Large objects go up in XML multipart uploads. Those take no precondition, and emulators lack
/// them, so in these two cases the parts are temporary objects that are then composed.
std::unique_ptr<remote::UploadProtocol> make_upload(remote::RemoteStore& store,
                                                    s3::Dialect& dialect,
                                                    const StoreSettings& settings,
                                                    std::string bucket, std::string key,
                                                    const WriteOptions& options);

}  // namespace headrace::gcs
