#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "store/credentials/credentials.h"
#include "store/settings.h"

namespace headrace::s3 {

struct S3Settings : StoreSettings {
  // Which of AWS's own endpoints to use.
  bool use_fips = false;
  bool use_dualstack = false;
};

/// Fills in the endpoint, addressing style, region and CA bundle from the environment and AWS's
/// files, and spells the settings for new objects as S3 does. An empty endpoint is AWS itself.
S3Settings with_aws_defaults(const StoreSettings& given);

/// Keys from the options or the environment, else whatever AWS's own tools find.
std::unique_ptr<credentials::Identity> choose_identity(const StoreSettings& settings);

/// The bucket's URL, without a final slash.
std::string bucket_url(const S3Settings& settings, const std::string& bucket,
                       std::string_view region);

/// Whether `name` is safe to put into a host name and a signature.
bool is_region_name(std::string_view name);

}  // namespace headrace::s3
