#pragma once

#include <string>
#include <string_view>

#include "base/bytes.h"

namespace headrace {

/// Lower-case hexadecimal.
std::string to_hex(Bytes bytes);
std::string sha256_hex(Bytes bytes);

}  // namespace headrace
