#include "bench/support/json.h"

#include <cmath>

namespace headrace {

void to_json(nlohmann::json& json, const RequestRecord& record) {
  const auto microseconds = [](double seconds) { return std::round(seconds * 1e6) / 1e6; };
  json = {microseconds(record.start), microseconds(record.first_byte), microseconds(record.end),
          record.bytes, record.status};
}

void from_json(const nlohmann::json& json, RequestRecord& record) {
  record = {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4)};
}

}  // namespace headrace

namespace headrace::bench {

std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace headrace::bench
