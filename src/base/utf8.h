#pragma once

#include <string_view>

namespace headrace {

bool is_utf8(std::string_view text);

}  // namespace headrace
