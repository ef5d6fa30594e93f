#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "store/credentials/credentials.h"
#include "store/settings.h"

namespace headrace::s3 {

/// Fills in the endpoint, addressing style, region and CA bundle from the environment and the AWS
/// config file. An empty endpoint is AWS itself.
StoreSettings with_aws_defaults(StoreSettings settings);

/// Keys from the options or the environment, else whatever AWS's own tools find.
std::unique_ptr<credentials::Identity> choose_identity(const StoreSettings& settings);

/// The bucket's URL, without a final slash.
std::string bucket_url(const StoreSettings& settings, const std::string& bucket,
                       std::string_view region);

/// Whether `name` is safe to put into a host name and a signature.
bool is_region_name(std::string_view name);

}  // namespace headrace::s3
