#pragma once

#include <string>

#include "tensor/formats/dcp_metadata.h"

namespace headrace {

/// A `.metadata` file as torch writes it.
std::string encode_dcp_metadata(const DcpMetadata& metadata);

}  // namespace headrace
