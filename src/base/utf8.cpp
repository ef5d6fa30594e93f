#include "base/utf8.h"

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>

namespace headrace {

bool is_utf8(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return static_cast<uint8_t>(c) < 0x80; })) return true;
  try {
    nlohmann::json(text).dump();
    return true;
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

}  // namespace headrace
