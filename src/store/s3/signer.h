#pragma once

#include <ctime>
#include <string_view>

#include "store/credentials/credentials.h"
#include "store/http/message.h"

namespace headrace::s3 {

/// Adds the headers of AWS Signature Version 4. The URL is signed as it stands, so its path must be
/// encoded and its query made by `http::query_string`. A body is left unsigned.
void sign(http::Request& request, const credentials::Credentials& keys, std::string_view region,
          std::time_t now);

}  // namespace headrace::s3
