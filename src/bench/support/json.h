#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/request_log.h"

// The JSON forms of the values that cross the worker protocol. Include it from sources only.

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(nlohmann::json& json, const std::optional<T>& value) {
    json = value ? nlohmann::json(*value) : nlohmann::json();
  }
  static void from_json(const nlohmann::json& json, std::optional<T>& value) {
    value = json.is_null() ? std::nullopt : std::optional<T>(json.get<T>());
  }
};

namespace headrace {

/// [start, first_byte, end, bytes, status].
void to_json(nlohmann::json& json, const RequestRecord& record);
void from_json(const nlohmann::json& json, RequestRecord& record);

}  // namespace headrace

namespace headrace::bench {

using Json = nlohmann::json;

/// One line unless `indent` is given. Bytes that are not UTF-8 are replaced.
std::string dump(const Json& json, int indent = -1);

}  // namespace headrace::bench
